"""GGUF files with the shapes of real models, whose weights repeat one run of seeded random numbers."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Shapes = dict[str, tuple[int, ...]]


@dataclass
class Family:
    architecture: str
    settings: dict[str, Any]
    tensors: Shapes
    # For each layer with attention: its window, or 0.
    windows: list[int]

    def active(self, name: str) -> float:
        """The part of a tensor that one token reads."""
        if name == "token_embd.weight" and "output.weight" in self.tensors:
            return 0
        return self.settings["expert_used_count"] / self.settings["expert_count"] if "_exps" in name else 1

    def active_bytes(self, kind: str) -> float:
        return sum(
            self.active(name) * stored_bytes(shape, kind_of(name, shape, kind)) for name, shape in self.tensors.items()
        )

    def prompt_flops(self, length: int) -> float:
        """Of the layers' matrices, and of attention to the keys that each query sees."""
        layers = {name: shape for name, shape in self.tensors.items() if name.startswith("blk.") and len(shape) > 1}
        weights = sum(self.active(name) * math.prod(shape) for name, shape in layers.items())
        pairs = sum(int(np.minimum(np.arange(1, length + 1), window or length).sum()) for window in self.windows)
        heads = int(self.settings["attention.head_count"] * self.settings["attention.key_length"])
        return 2 * weights * length + 4 * pairs * heads

    def write(self, path: Path, kind: str, with_tokenizer: bool = False) -> None:
        gguf = importlib.import_module("gguf")
        writer = gguf.GGUFWriter(path, self.architecture)
        writer.add_tokenizer_model("llama" if with_tokenizer else "no_vocab")
        if with_tokenizer:
            ids = range(self.tensors["token_embd.weight"][0])
            writer.add_token_list([f"<0x{i:02X}>" if i < 256 else f"▁{chr(0x20000 + i)}" for i in ids])
            writer.add_token_scores([0.0] * len(ids))
            writer.add_add_bos_token(False)
        for key, value in self.settings.items():
            stored = gguf.GGUFValueType.UINT32 if isinstance(value, int) else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(f"{self.architecture}.{key}", value, stored)
        kinds = {name: kind_of(name, shape, kind) for name, shape in self.tensors.items()}
        for name, shape in self.tensors.items():
            stored = gguf.GGMLQuantizationType[kinds[name]]
            writer.add_tensor_info(name, shape, np.dtype(np.float32), stored_bytes(shape, kinds[name]), stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()

        runs = {each: random_run(each) for each in (kind, "F32")}
        with path.open("ab") as file:
            for name, shape in self.tensors.items():
                run, size = runs[kinds[name]], stored_bytes(shape, kinds[name])
                if "norm" in name or name.endswith("ssm_a"):
                    run = np.full(shape, 1 if "norm" in name else -1, np.float32).view(np.uint8)
                file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
                for start in range(0, size, run.size):
                    file.write(run[: size - start].data)


def random_run(kind: str) -> npt.NDArray[np.uint8]:
    """Weights with a spread of about 0.02. There is a prime number of blocks, so that the rows differ."""
    gguf, random, blocks = importlib.import_module("gguf"), np.random.default_rng(0), 12_503
    if kind != "Q4_K":
        numbers = 0.02 * random.standard_normal(256 * blocks, np.float32)
        return np.asarray(gguf.quantize(numbers, gguf.GGMLQuantizationType[kind])).view(np.uint8)
    # The gguf package cannot quantise this type. Any codes will do, under a scale and an offset that centre them.
    run = random.integers(256, size=(blocks, stored_bytes((256,), kind)), dtype=np.uint8)
    run[:, :4] = np.array([1e-4, 7.5e-4], np.float16).view(np.uint8)
    run[:, 8:12] = run[:, 4:8]
    run[:, 12:16] = run[:, 12:16] % 16 * 17
    return run.ravel()


def kind_of(name: str, shape: tuple[int, ...], kind: str) -> str:
    """As llama.cpp has it, routers and small tensors are never quantised."""
    is_matrix = len(shape) > 1 and name.endswith("weight") and "conv1d" not in name and "gate_inp" not in name
    return kind if is_matrix else "F32"


def stored_bytes(shape: tuple[int, ...], kind: str) -> int:
    return math.prod(shape) * {"F32": 256, "BF16": 128, "Q4_0": 36, "Q4_K": 36, "MXFP4": 34}[kind] // 64


def describe(
    architecture: str, sizes: dict[str, int], own: dict[str, Any], layers: list[Shapes], windows: list[int]
) -> Family:
    settings = {
        "context_length": 131072,
        "vocab_size": sizes["vocab"],
        "block_count": len(layers),
        "embedding_length": sizes["hidden"],
        "feed_forward_length": sizes["mlp"],
        "attention.head_count": sizes["heads"],
        "attention.head_count_kv": sizes["key_heads"],
        "attention.key_length": sizes["head"],
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    tensors: Shapes = {"token_embd.weight": (sizes["vocab"], sizes["hidden"]), "output_norm.weight": (sizes["hidden"],)}
    for i, layer in enumerate(layers):
        for name, shape in layer.items():
            tensors[f"blk.{i}.{name}" + ("" if name.endswith(("bias", "ssm_a")) else ".weight")] = shape
    return Family(architecture, settings | own, tensors, windows)


def with_own_head(family: Family) -> Family:
    family.tensors["output.weight"] = family.tensors["token_embd.weight"]
    return family


def norms(sizes: dict[str, int], *names: str) -> Shapes:
    return {f"{name}_norm": (sizes["hidden"],) for name in names}


def attention(sizes: dict[str, int]) -> Shapes:
    hidden, queries, keys = sizes["hidden"], sizes["heads"] * sizes["head"], sizes["key_heads"] * sizes["head"]
    return {
        "attn_q": (queries, hidden),
        "attn_k": (keys, hidden),
        "attn_v": (keys, hidden),
        "attn_output": (hidden, queries),
    }


def mlp(sizes: dict[str, int]) -> Shapes:
    hidden, inner = sizes["hidden"], sizes["mlp"]
    return {"ffn_gate": (inner, hidden), "ffn_up": (inner, hidden), "ffn_down": (hidden, inner)}


def experts(sizes: dict[str, int], count: int) -> Shapes:
    stacks = {f"{name}_exps": (count, *shape) for name, shape in mlp(sizes).items()}
    return {"ffn_gate_inp": (count, sizes["hidden"])} | stacks


def head_norms(sizes: dict[str, int]) -> Shapes:
    return {"attn_q_norm": (sizes["head"],), "attn_k_norm": (sizes["head"],)}


def llama(layers: int, **sizes: int) -> Family:
    layer = attention(sizes) | mlp(sizes) | norms(sizes, "attn", "ffn")
    return describe("llama", sizes, {"rope.freq_base": 5e5}, [layer] * layers, [0] * layers)


def smollm2(layers: int = 30) -> Family:
    return llama(layers, vocab=49152, hidden=576, mlp=1536, heads=9, key_heads=3, head=64)


def llama_1b(layers: int = 16) -> Family:
    return llama(layers, vocab=128256, hidden=2048, mlp=8192, heads=32, key_heads=8, head=64)


def llama_8b(layers: int = 32) -> Family:
    return with_own_head(llama(layers, vocab=128256, hidden=4096, mlp=14336, heads=32, key_heads=8, head=128))


def qwen3_moe(layers: int = 12) -> Family:
    """A quarter of Qwen3-30B-A3B's layers."""
    sizes = {"vocab": 151936, "hidden": 2048, "mlp": 768, "heads": 32, "key_heads": 4, "head": 128}
    layer = attention(sizes) | head_norms(sizes) | experts(sizes, 128) | norms(sizes, "attn", "ffn")
    own = {"expert_count": 128, "expert_used_count": 8, "rope.freq_base": 1e6}
    return with_own_head(describe("qwen3moe", sizes, own, [layer] * layers, [0] * layers))


def qwen3_5_4b(layers: int = 32) -> Family:
    sizes = {"vocab": 248320, "hidden": 2560, "mlp": 9216, "heads": 16, "key_heads": 4, "head": 256}
    full = attention(sizes) | head_norms(sizes) | {"attn_q": (8192, 2560)}
    delta_net: Shapes = {
        "attn_qkv": (8192, 2560),
        "attn_gate": (4096, 2560),
        "ssm_beta": (32, 2560),
        "ssm_alpha": (32, 2560),
        "ssm_conv1d": (8192, 4),
        "ssm_a": (32,),
        "ssm_dt.bias": (32,),
        "ssm_norm": (128,),
        "ssm_out": (2560, 4096),
    }
    own = {"rope.dimension_count": 64, "rope.freq_base": 1e7, "ssm.inner_size": 4096}
    rest = mlp(sizes) | norms(sizes, "attn", "post_attention")
    all_layers = [(full if i % 4 == 3 else delta_net) | rest for i in range(layers)]
    return describe("qwen35", sizes, own, all_layers, [0] * (layers // 4))


def gemma3_4b(layers: int = 34) -> Family:
    sizes = {"vocab": 262144, "hidden": 2560, "mlp": 10240, "heads": 8, "key_heads": 4, "head": 256}
    layer = (
        attention(sizes) | head_norms(sizes) | mlp(sizes) | norms(sizes, "attn", "post_attention", "ffn", "post_ffw")
    )
    own = {"attention.sliding_window": 1024, "rope.freq_base": 1e6, "rope.scaling.factor": 8.0}
    return describe("gemma3", sizes, own, [layer] * layers, [0 if i % 6 == 5 else 1024 for i in range(layers)])


def gpt_oss_20b(layers: int = 24) -> Family:
    sizes = {"vocab": 201088, "hidden": 2880, "mlp": 2880, "heads": 64, "key_heads": 8, "head": 64}
    layer = attention(sizes) | experts(sizes, 32)
    layer |= {f"{name}.bias": shape[:-1] for name, shape in layer.items()} | {"attn_sinks": (64,)}
    layer |= norms(sizes, "attn", "post_attention")
    own = {
        "attention.sliding_window": 128,
        "expert_count": 32,
        "expert_used_count": 4,
        "rope.freq_base": 150000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
    }
    windows = [0 if i % 2 else 128 for i in range(layers)]
    return with_own_head(describe("gpt-oss", sizes, own, [layer] * layers, windows))


# Each takes a number of layers, which by default is the real one.
FAMILIES: dict[str, Callable[..., Family]] = {
    "smollm2": smollm2,
    "llama-1b": llama_1b,
    "llama-8b": llama_8b,
    "qwen3-moe": qwen3_moe,
    "qwen3.5-4b": qwen3_5_4b,
    "gemma3-4b": gemma3_4b,
    "gpt-oss-20b": gpt_oss_20b,
}
