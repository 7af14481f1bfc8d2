"""Random cases from the ranges of real models: language, vision, speech and diffusion, forward and backward."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
import torch.nn.functional as F

import tegula as tg
from workload import Size


@dataclass(frozen=True)
class Case:
    name: str
    dtype: torch.dtype
    shapes: list[tuple[int, ...]]
    ours: Callable[..., Any]
    peer: Callable[..., Any]


WIDTHS = [320, 384, 512, 640, 768, 896, 1024, 1152, 1280, 1536, 2048, 2560, 2880, 3072, 3584, 4096, 5120, 7168, 8192]
VOCABULARIES = [30522, 32000, 50257, 128256, 151936]
LENGTHS = [50, 77, 128, 197, 257, 448, 577, 1024, 1370, 1500, 2048, 4096]
# The channels that go with each side.
FEATURE_MAPS = {
    112: [32, 64],
    64: [128, 320, 640],
    56: [64, 96, 128],
    32: [320, 640],
    28: [128, 192, 256],
    14: [256, 384, 512],
    7: [512, 768, 1024],
}


def log_uniform(random: Random, least: int, most: int) -> int:
    return round(math.exp(random.uniform(math.log(least), math.log(most))))


def half(random: Random) -> torch.dtype:
    return random.choice([torch.bfloat16, torch.float16])


def product(random: Random, size: Size) -> Case:
    """A linear layer, or the gradient of its input or of its weights."""
    rows, width = log_uniform(random, 1, 16384), random.choice(WIDTHS)
    other = round(width * random.choice([0.25, 1, 1, 3, 3.5, 4, 8 / 3]) / 64) * 64
    inputs, outputs = random.sample([width, other], 2)
    if rows <= 512 and random.random() < 0.1:
        inputs, outputs = width, random.choice(VOCABULARIES)
    dtype = torch.float32 if random.random() < 0.12 else half(random)
    rows, inputs, outputs = size(rows), size(inputs), size(outputs)
    x, w, g = (rows, inputs), (outputs, inputs), (rows, outputs)
    ways: dict[str, tuple[list[tuple[int, ...]], Callable[..., Any]]] = {
        "forward": ([x, w], lambda x, w: x @ w.T),
        "input gradient": ([g, w], lambda g, w: g @ w),
        "weight gradient": ([g, x], lambda g, x: g.T @ x),
    }
    way = random.choice(["forward", *ways]) if rows >= 128 else "forward"
    shapes, function = ways[way]
    return Case(f"{way}, {rows} rows, {inputs} to {outputs}", dtype, shapes, function, function)


def attention(random: Random, size: Size) -> Case:
    dim = random.choice([32, 40, 64, 64, 72, 80, 96, 128, 128, 160, 192, 256])
    heads, queries = random.choice([8, 12, 16, 24, 32]), random.choice(LENGTHS)
    way = random.choice(["self", "self", "causal", "causal", "cross", "biased", "decoding", "backward"])
    keys = random.choice([77, 256, 1500]) if way == "cross" else queries
    batch = max(1, log_uniform(random, 2048, 16384) // queries)
    if way == "decoding":
        batch, queries, keys = log_uniform(random, 1, 32), 1, log_uniform(random, 512, 8192)
    key_heads = heads // random.choice([1, 4]) if way in ("causal", "decoding") else heads
    batch, queries, keys, causal = size(batch), size(queries), size(keys), way in ("causal", "backward")
    q, k = (batch, heads, queries, dim), (batch, key_heads, keys, dim)

    def ours(q: tg.Tensor, k: tg.Tensor, v: tg.Tensor, bias: tg.Tensor | None = None) -> tg.Tensor:
        return tg.attention(q, k, v, mask=bias, causal=causal)

    def peer(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return F.scaled_dot_product_attention(q, k, v, bias, is_causal=causal, enable_gqa=key_heads < heads)

    shapes: list[tuple[int, ...]] = [q, k, k, *[(1, heads, queries, keys)] * (way == "biased")]
    case = Case(f"{way}, {list(q)}, {keys} keys of {key_heads} heads", half(random), shapes, ours, peer)
    return with_gradients(case, q) if way == "backward" else case


def convolution(random: Random, size: Size) -> Case:
    """With the channels last."""
    side, widths = random.choice(list(FEATURE_MAPS.items()))
    channels, way = size(random.choice(widths)), random.choice(["dense"] * 4 + ["grouped", "depthwise", "backward"])
    filters = channels * random.choice([1, 1, 2]) if way in ("dense", "backward") else channels
    taps = random.choice([3, 5, 7] if way == "depthwise" else [3] if way == "grouped" else [1, 3, 3])
    groups = {"grouped": math.gcd(channels, 32), "depthwise": channels}.get(way, 1)
    options: dict[str, Any] = {"stride": random.choice([1, 1, 1, 2]), "padding": taps // 2, "groups": groups}
    batch, side = size(random.choice([1, 2, 8, 32, 64])), size(side)

    def ours(x: tg.Tensor, w: tg.Tensor) -> tg.Tensor:
        first = (0, 3, 1, 2)
        y = tg.conv2d(tg.permute_dims(x, first), tg.permute_dims(w, first), **options)
        return tg.reshape(tg.permute_dims(y, (0, 2, 3, 1)), (-1,))  # Which puts them last in memory too.

    def peer(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), **options).permute(0, 2, 3, 1).flatten()

    x, w = (batch, side, side, channels), (filters, taps, taps, channels // groups)
    case = Case(f"{way}, {list(x)} by {list(w)}, stride {options['stride']}", half(random), [x, w], ours, peer)
    result = (side - 1) // options["stride"] + 1
    return with_gradients(case, (batch * result * result * filters,)) if way == "backward" else case


def rows(random: Random, size: Size) -> Case:
    """Norms, softmax, scans and sorts."""
    ways: dict[str, tuple[list[int], Callable[..., Any], Callable[..., Any]]] = {
        "layer_norm": (WIDTHS, tg.layer_norm, lambda x: F.layer_norm(x, x.shape[-1:])),
        "rms_norm": (WIDTHS, lambda x: tg.rms_norm(x, eps=1e-5), lambda x: F.rms_norm(x, x.shape[-1:], eps=1e-5)),
        "softmax": (LENGTHS + VOCABULARIES, tg.softmax, lambda x: x.softmax(-1)),
        "cumsum": ([1024, 32000, 1 << 20], lambda x: tg.cumsum(x, axis=-1), lambda x: x.cumsum(-1)),
        "sort": ([128, 4096, 32000], tg.sort, lambda x: x.sort().values),
        "top_k": (VOCABULARIES, lambda x: tg.top_k(x, 8)[0], lambda x: x.topk(8).values),
    }
    way = random.choice(list(ways))
    lengths, ours, peer = ways[way]
    length = random.choice(lengths)
    shape = (size(max(1, log_uniform(random, 1 << 18, 1 << 26) // length)), size(length))
    return Case(f"{way}, {list(shape)}", torch.float32 if way == "cumsum" else half(random), [shape], ours, peer)


def with_gradients(case: Case, result: tuple[int, ...]) -> Case:
    """The forward pass and then the backward one, from a cotangent that comes first."""

    def ours(cotangent: tg.Tensor, *inputs: tg.Tensor) -> list[tg.Tensor]:
        out, pull_back = tg.vjp(case.ours, *inputs)
        return [out, *pull_back(cotangent)]

    def peer(cotangent: torch.Tensor, *inputs: torch.Tensor) -> list[torch.Tensor]:
        leaves = [x.detach().requires_grad_() for x in inputs]
        out = case.peer(*leaves)
        return [out.detach(), *torch.autograd.grad(out, leaves, cotangent)]

    return Case(case.name, case.dtype, [result, *case.shapes], ours, peer)


FAMILIES: dict[str, Callable[[Random, Size], Case]] = {
    "products": product,
    "attention": attention,
    "convolutions": convolution,
    "rows": rows,
}
