"""GGUF models against transformers, which is given the same weights unpacked by the gguf package."""

from dataclasses import dataclass

import gguf
import numpy as np
import pytest
import tokenizers
import torch
from test_model import logits_of, relative_error
from tiny_models import CHAT_TEMPLATE, LINEAR_ROPE, LLAMA3_ROPE, VOCAB, build, greedy, random_ids, save_tokenizer

import tegula as tg
from gguf_files import QUANTISED, Type, random_blocks, tokenizer_metadata, write
from oracle import need_hardware, raises

SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 256,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
HEAD_SIZE = SIZES["hidden_size"] // SIZES["num_attention_heads"]
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": True}
MIXED = {"token_embd": "Q6_K", "attn_v": "Q5_K", "attn_output": "Q8_0", "ffn_down": "Q5_0", "": "Q4_K"}

# For each: GGUF's architecture, transformers' model type and settings, and the types of the modules ("" for the rest).
MODELS = {
    "llama3": ("llama", "llama", SIZES | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}, MIXED),
    "qwen3moe": ("qwen3moe", "qwen3_moe", SIZES | EXPERTS, {"ffn_gate_inp": "F32", "output": "Q5_1", "": "Q4_1"}),
    "biased": (
        "llama",
        "llama",
        SIZES | {"rope_parameters": LINEAR_ROPE, "attention_bias": True, "mlp_bias": True, "num_hidden_layers": 2},
        {"attn_q": "F16", "attn_k": "Q4_0", "": "BF16"},
    ),
    "mixtral": ("llama", "mixtral", SIZES | {"num_local_experts": 4}, {"ffn_gate_exps": "Q6_K", "": "Q8_0"}),
    "qwen2": ("qwen2", "qwen2", SIZES, {"": "F16"}),
    "qwen3": ("qwen3", "qwen3", SIZES | {"head_dim": 16}, {"": "Q4_0"}),
    "gpt2": ("gpt2", "gpt2", {"vocab_size": VOCAB, "n_embd": 64, "n_layer": 2, "n_head": 4}, {"": "Q5_0"}),
}
# Rows of several steps, the last of them ragged, in more rows than the CPU unpacks at once.
LONG_ROWS = SIZES | {"intermediate_size": 8448, "tie_word_embeddings": True}
MODELS |= {kind: ("llama", "llama", LONG_ROWS, {"": kind}) for kind in QUANTISED}


def store(weight, kind, seed):
    """Changes `weight` to values that `kind` holds, and gives its bytes."""
    if kind in QUANTISED:
        data = random_blocks(kind, weight.shape, seed)
    else:
        data = gguf.quantize(weight.contiguous().numpy() / 2, Type[kind])
    weight.copy_(torch.tensor(gguf.dequantize(data, Type[kind])))
    return data.view(np.uint8)


def tensors_of(model, architecture, kinds):
    """As llama.cpp's converter lays them out."""
    number = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}[architecture]
    names = gguf.get_tensor_name_map(number, model.config.num_hidden_layers)
    weights = {}
    for name, weight in model.named_parameters():
        layer = "blk." + "".join(filter(str.isdigit, name))
        if name.endswith("experts.gate_up_proj"):
            weights[f"{layer}.ffn_gate_exps.weight"], weights[f"{layer}.ffn_up_exps.weight"] = weight.chunk(2, 1)
        elif name.endswith("experts.down_proj"):
            weights[f"{layer}.ffn_down_exps.weight"] = weight
        else:
            weights[names.get_name(name, [".weight", ".bias"])] = weight.t() if ".c_" in name else weight
    tensors = {}
    for seed, (name, weight) in enumerate(weights.items()):
        module = name.split(".")[-2]
        kind = kinds.get(module, kinds[""]) if weight.ndim > 1 else "F32"
        data = store(weight, kind, seed)
        if architecture == "llama" and module in ("attn_q", "attn_k"):
            heads = data.reshape(-1, 2, HEAD_SIZE // 2, data.size // len(weight))
            data = heads.swapaxes(1, 2).reshape(data.shape)
        tensors[name] = (kind, data)
    return tensors


@dataclass
class Converted:
    reference: torch.nn.Module
    architecture: str
    tensors: dict
    settings: dict

    def write(self, folder, tensors=None, metadata=None):
        keys = {f"{self.architecture}.{key}": value for key, value in self.settings.items() if value is not None}
        return write(folder / "tiny.gguf", self.tensors | (tensors or {}), keys | (metadata or {}), self.architecture)


def convert(name):
    architecture, model_type, settings, kinds = MODELS[name]
    model = build(model_type, settings)
    config, rope = model.config, getattr(model.config, "rope_parameters", None) or {}
    tensors = tensors_of(model, architecture, kinds)
    if rope.get("rope_type") == "llama3":
        frequencies = model.model.rotary_emb.inv_freq.numpy()
        plain = rope["rope_theta"] ** -(np.arange(len(frequencies)) / len(frequencies))
        tensors["rope_freqs.weight"] = np.float32(plain / frequencies)
    is_linear = rope.get("rope_type") == "linear"
    keys = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "feed_forward_length": settings.get("intermediate_size", 4 * config.hidden_size),
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": settings.get("num_key_value_heads"),
        "attention.key_length": settings.get("head_dim"),
        "attention.layer_norm_rms_epsilon": getattr(config, "rms_norm_eps", None),
        "attention.layer_norm_epsilon": getattr(config, "layer_norm_epsilon", None),
        "rope.freq_base": rope.get("rope_theta"),
        "rope.scaling.type": "linear" if is_linear else None,
        "rope.scaling.factor": rope["factor"] if is_linear else None,
        "expert_count": settings.get("num_experts", settings.get("num_local_experts")),
        "expert_used_count": getattr(config, "num_experts_per_tok", None),
        "expert_feed_forward_length": settings.get("moe_intermediate_size"),
    }
    return Converted(model.double(), architecture, tensors, keys)


@pytest.fixture(scope="module")
def llama():
    return convert("llama3")


def assert_matches(converted, path, device, lengths):
    model = tg.llm.load(path, device=device, dtype=tg.float32)
    for length in lengths:
        ids = random_ids(1, length)
        assert relative_error(logits_of(model, ids), converted.reference(ids).logits.numpy()) < 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_logits(name, device, tmp_path):
    if name not in ("llama3", "qwen3moe"):
        need_hardware(device)
    converted = convert(name)
    # Seven rows are thin, and yet make blocks enough for WebGPU to take the weights in passes.
    assert_matches(converted, converted.write(tmp_path), device, (1, 3, 7, 21) if name in QUANTISED else (1, 21))


@pytest.mark.parametrize("kind", QUANTISED)
def test_narrowest_vectors_of_the_cpu(kind, tmp_path):
    converted = convert(kind)
    assert_matches(converted, converted.write(tmp_path), tg.device("cpu", baseline=True), (1, 5))


def test_weights_stay_packed_and_decode(llama, device, tmp_path):
    need_hardware(device)
    path = llama.write(tmp_path)
    model = tg.llm.load(path, device=device)
    assert model.dtype == (tg.float32 if device.name == "cpu" else tg.bfloat16)
    assert model.nbytes < 1.1 * path.stat().st_size
    ids = random_ids(1, 1)
    assert relative_error(logits_of(model, ids), llama.reference(ids).logits.numpy()) < 2e-2

    prompt = random_ids(11).tolist()
    session = tg.llm.Session(tg.llm.load(path, device=device, dtype=tg.float32))
    assert session.generate(prompt, max_tokens=12).finish().tokens == greedy(llama.reference, prompt, 12)
    assert session.explain().arena_bytes < 256 * 96 * 4  # Less than the smallest matrix of the MLP, unpacked.


def test_chat_with_the_files_own_tokenizer(llama, tmp_path):
    save_tokenizer(tmp_path)
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    metadata = tokenizer_metadata(theirs, "gpt-2")
    metadata |= {"tokenizer.chat_template": CHAT_TEMPLATE, "tokenizer.ggml.eos_token_id": 7}
    model = tg.llm.load(llama.write(tmp_path, metadata=metadata), device="cpu")
    assert set(model.eos_token_ids) == {7, theirs.token_to_id("<|im_end|>")}
    completion = tg.llm.Session(model).chat("Hi", max_tokens=4).finish()
    assert completion.prompt_tokens == theirs.encode("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n").ids
    assert completion.tokens == greedy(llama.reference, completion.prompt_tokens, 4)


def test_sampling_that_the_file_asks_for(llama, tmp_path):
    def generate(settings, **options):
        path = llama.write(tmp_path, metadata={f"general.sampling.{key}": value for key, value in settings.items()})
        session = tg.llm.Session(tg.llm.load(path, device="cpu"))
        return session.generate([1, 2], max_tokens=8, seed=0, **options).finish().tokens

    assert generate({"temp": 4.0, "top_k": 9}) == generate({}, temperature=4.0, top_k=9) != generate({})
    assert generate({"temp": 99.0}) == generate({}, temperature=99.0, top_k=40) != generate({}, temperature=99.0)
    assert generate({"min_p": 0.1, "penalty_last_n": 64}) == generate({"temp": 1.0, "min_p": 0.1}, temperature=0)
    assert generate({"min_p": 0.9}, temperature=1.0) == generate({}, min_p=0.9) != generate({}, temperature=1.0)
    with raises("unsupported", r"general\.sampling\.mirostat is 1.*temperature of 0"):
        generate({"mirostat": 1}, temperature=1.0)
    with raises("unsupported", r"general\.sampling\.penalty_last_n is 64"):
        generate({"penalty_last_n": 64}, repetition_penalty=1.1)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("general.type", "adapter"),
        ("llama.rope.scaling.type", "dynamic"),
        ("llama.rope.dimension_count", 16),
        ("llama.attention.value_length", 16),
        ("llama.attention.causal", False),
        ("llama.attention.sliding_window", 8),
        ("llama.expert_shared_count", 1),
        ("llama.something_new", 1),
    ],
)
def test_settings_that_are_not_implemented(llama, tmp_path, key, value):
    with raises("unsupported", rf"tiny\.gguf: {key} is .*not implemented"):
        tg.llm.load(llama.write(tmp_path, metadata={key: value}), device="cpu")


def test_tensors_that_do_not_fit(llama, tmp_path):
    def load(tensors):
        return tg.llm.load(llama.write(tmp_path, tensors), device="cpu")

    with raises("unsupported", r"blk\.0\.attn_k\.bias, which is not implemented"):
        load({"blk.0.attn_k.bias": np.zeros(64, np.float32)})
    with raises("invalid_file", r"output_norm\.weight has shape \[3\], but the metadata implies \[256\]"):
        load({"output_norm.weight": np.zeros(3, np.float32)})
    with raises("invalid_file", r"rope_freqs\.weight must be 16 positive numbers"):
        load({"rope_freqs.weight": np.zeros(16, np.float32)})
    with raises("unsupported", r'general\.architecture is "gemma"'):
        tg.llm.load(write(tmp_path / "other.gguf", {}, architecture="gemma"), device="cpu")
    with raises("not_found", "has no tokenizer"):
        _ = load({}).tokenizer
