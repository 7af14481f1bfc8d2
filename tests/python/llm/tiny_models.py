"""Small language models with seeded random weights, built and saved by transformers."""

import copy
import json
import shutil

import safetensors.torch
import tokenizers
import torch
import transformers

VOCAB = 301
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
GPT2_SIZES = {"vocab_size": VOCAB, "n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 60}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 4.0}
QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 40}

# For each: transformers' model type, and its settings.
MODELS = {
    "llama3": ("llama", SIZES | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}),
    "llama_biased": ("llama", SIZES | {"rope_parameters": LINEAR_ROPE, "attention_bias": True, "mlp_bias": True}),
    "qwen2": ("qwen2", SIZES | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}),
    "qwen3": ("qwen3", SIZES | {"head_dim": 16}),
    "mixtral": ("mixtral", SIZES | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 7}),
    "qwen3_moe": ("qwen3_moe", SIZES | QWEN_EXPERTS | {"head_dim": 16, "mlp_only_layers": [0]}),
    "gpt2": ("gpt2", GPT2_SIZES | {"scale_attn_by_inverse_layer_idx": True}),
}

CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def build(model_type, settings):
    """A model in which every weight matters: transformers starts biases at 0 and norms at 1."""
    config = transformers.AutoConfig.for_model(
        model_type, bos_token_id=None, eos_token_id=None, **copy.deepcopy(settings)
    )
    model = transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation="eager", attn_implementation="eager"
    )
    model.eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    buffers = [named for named in model.named_buffers() if named[0].endswith(("layer_scalar", "correction_bias"))]
    for name, weight in [*model.named_parameters(), *buffers]:
        is_gain = weight.ndim == 1 and name.endswith(("weight", "scale", "scalar"))
        weight.normal_(mean=float(is_gain), std=0.2, generator=generator)
    return model


def build_constant(logits, positions):
    """A GPT-2 that gives the same `logits` after any text."""
    settings = {"vocab_size": len(logits), "n_embd": 8, "n_head": 1, "n_layer": 1, "n_positions": positions}
    model = build("gpt2", settings)
    model.transformer.ln_f.weight.zero_()
    model.transformer.ln_f.bias.copy_(torch.eye(8)[0])
    model.transformer.wte.weight[:, 0] = logits
    return model


def save_tokenizer(folder):
    """One token for each byte, so that a random model's output splits characters."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))


def greedy(model, prompt, count, **settings):
    """The tokens that transformers adds to `prompt`."""
    ids = torch.tensor([prompt])
    mask = torch.ones_like(ids)
    output = model.generate(ids, attention_mask=mask, max_new_tokens=count, do_sample=False, **settings)
    return output[0, len(prompt) :].tolist()


def random_ids(*shape):
    return torch.randint(VOCAB, shape, generator=torch.Generator().manual_seed(1))


def edited_copy(source, target, file="config.json", remove=(), **settings):
    """A copy of a model's folder, with other settings in one file."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    old = json.loads((target / file).read_text())
    (target / file).write_text(json.dumps({key: old[key] for key in old if key not in remove} | settings))
    return target


def with_weights(source, target, change):
    """A copy of a model's folder, after `change` has had its way with the dictionary of weights."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    weights = safetensors.torch.load_file(source / "model.safetensors")
    weights = {name: value.clone() for name, value in weights.items()}
    change(weights)
    safetensors.torch.save_file(weights, target / "model.safetensors")
    return target


class Zoo:
    """Builds each model once."""

    def __init__(self, root):
        self.root = root
        self.built = {}

    def reference(self, name, models=MODELS):
        if name not in self.built:
            self.built[name] = build(*models[name])
            shard_size = "40KB" if name == "qwen2" else "1GB"
            self.built[name].save_pretrained(self.root / name, max_shard_size=shard_size)
            if name == "llama3":
                save_tokenizer(self.root / name)
        return self.built[name]

    def folder(self, name, models=MODELS):
        self.reference(name, models)
        return self.root / name
