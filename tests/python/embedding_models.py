"""Tiny seeded models in the folders that sentence-transformers saves."""

import json
import string
import warnings

import torch
import transformers

TEXTS = ["A tile.", "", "tegula " * 40, "Roofs, Of Clay!", *(f"tile {'x ' * size}" for size in range(0, 21, 3))]


def save_encoder(folder, kind="bert"):
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", ".", ","]
    tokens += [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    transformers.BertTokenizer({token: i for i, token in enumerate(tokens)}, model_max_length=40).save_pretrained(
        folder
    )
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokens), pad_token_id=1, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    model.save_pretrained(folder)
    return model


def save_stages(folder, pooling, *later):
    """As the models on the hub list them."""
    stages = [
        ("", "Transformer"),
        ("1_Pooling", "Pooling"),
        *((f"{i}_{name}", name) for i, name in enumerate(later, 2)),
    ]
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{name}"}
        for i, (path, name) in enumerate(stages)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"word_embedding_dimension": 32} | pooling))


def export_onnx(model, folder):
    class Tokens(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, mask, types):
            scores = (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
            return self.model(input_ids=ids, attention_mask=scores, token_type_ids=types).last_hidden_state

    names, ids = ["input_ids", "attention_mask", "token_type_ids"], torch.ones(2, 5, dtype=torch.int64)
    (folder / "onnx").mkdir()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Tokens().eval(),
            (ids, ids.clone(), ids * 0),
            folder / "onnx" / "model.onnx",
            input_names=names,
            output_names=["last_hidden_state"],
            dynamic_axes={name: {0: "batch", 1: "length"} for name in [*names, "last_hidden_state"]},
            dynamo=False,
        )
