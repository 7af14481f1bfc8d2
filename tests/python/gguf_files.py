"""GGUF files, written by the gguf package."""

import json

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
# For each type: where a block's float16 scales lie, and a size for them that gives weights of about 0.1.
SCALES = {
    "Q4_0": ([0], 2e-2),
    "Q4_1": ([0, 2], 1e-2),
    "Q5_0": ([0], 1e-2),
    "Q5_1": ([0, 2], 5e-3),
    "Q8_0": ([0], 1e-3),
    "Q2_K": ([80, 82], 5e-3),
    "Q3_K": ([108], 2e-3),
    "Q4_K": ([0, 2], 3e-4),
    "Q5_K": ([0, 2], 2e-4),
    "Q6_K": ([208], 7e-5),
    "IQ4_NL": ([0], 1e-3),
    "IQ4_XS": ([0], 7e-5),
    "MXFP4": ([], None),
}
QUANTISED = list(SCALES)


def random_blocks(kind, shape, seed=0):
    """The bytes of a quantised tensor in which every bit counts. The package cannot quantise to every type."""
    random = np.random.default_rng(seed)
    weights, size = gguf.GGML_QUANT_SIZES[Type[kind]]
    blocks = random.integers(256, size=(np.prod(shape) // weights, size), dtype=np.uint8)
    places, scale = SCALES[kind]
    for place in places:
        blocks[:, place : place + 2] = random.normal(0, scale, (len(blocks), 1)).astype(np.float16).view(np.uint8)
    if kind == "MXFP4":
        blocks[:, 0] = random.integers(119, 124, len(blocks))
    return blocks.reshape(*shape[:-1], shape[-1] // weights * size)


def tokenizer_metadata(tokenizer, pre=None):
    """A Hugging Face tokenizer as llama.cpp's converter stores it: byte-level with `pre`, otherwise with scores."""
    added = tokenizer.get_added_tokens_decoder()
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    types = [(3 if added[i].special else 4) if i in added else 1 for i in range(len(tokens))]
    keys = {"model": "gpt2" if pre else "llama", "tokens": tokens, "token_type": types}
    if pre:
        keys |= {"pre": pre, "merges": [" ".join(pair) for pair in merges] or ["#version"]}
    else:
        keys["scores"] = [-float(i) for i in range(len(tokens))]
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def write(path, tensors, metadata=None, architecture="llama", **options):
    """A tensor is an array, or a type's name and its bytes."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in (metadata or {}).items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        if isinstance(tensor, tuple):
            writer.add_tensor(name, tensor[1], raw_dtype=Type[tensor[0]])
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
