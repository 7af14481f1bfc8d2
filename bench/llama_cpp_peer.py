"""llama.cpp as the peer for decoding on the CPU. It needs `llama-bench` on the PATH."""

import importlib
import json
import shutil
import subprocess
from pathlib import Path


def is_installed() -> bool:
    return shutil.which("llama-bench") is not None


def write_gguf(folder: Path, path: Path, kind: str) -> None:
    """The Llama in `folder`, with matrices of type `kind`. Only its speed is used, so its heads are not reordered."""
    import safetensors.torch

    gguf = importlib.import_module("gguf")
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("no_vocab")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in safetensors.torch.load_file(folder / "model.safetensors").items():
        theirs = names.get_name(name, try_suffixes=[".weight"])
        if weight.ndim == 1:
            writer.add_tensor(theirs, weight.float().numpy())
        else:
            stored = gguf.GGMLQuantizationType[kind]
            writer.add_tensor(theirs, gguf.quantize(weight.float().numpy(), stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def decode_rate(path: Path, tokens: int, threads: int, runs: int) -> float:
    options = {"-m": path, "-p": 0, "-n": tokens, "-t": threads, "-r": runs, "-ngl": 0, "-o": "json"}
    command = ["llama-bench", *(str(word) for option in options.items() for word in option)]
    return float(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]["avg_ts"])
