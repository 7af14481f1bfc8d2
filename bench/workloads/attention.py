from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import tegula as tg
from workload import Mark, Size, Workload, against, normal

HEADS, KEY_HEADS, DIM = 32, 8, 128


def ours(q: tg.Tensor, k: tg.Tensor, v: tg.Tensor) -> tg.Tensor:
    return tg.attention(q, k, v, causal=True)


def by_torch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    # PyTorch aligns the first query with the first key, so a lone query takes no mask.
    return F.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)


def by_cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.is_cuda else SDPBackend.MATH):
        return by_torch(q, k, v)


def by_flash_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """It has no use for Hopper's own instructions, so it is the peer of `--baseline`."""
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return by_torch(q, k, v)


def exact(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    # A few heads at a time, since this holds all their scores.
    with sdpa_kernel(SDPBackend.MATH):
        return torch.cat(list(map(by_torch, *(x.chunk(KEY_HEADS, 1) for x in (q, k, v)))), 1)


def row(name: str, device: str, mark: Mark, queries: int, keys: int) -> Workload:
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    operands = normal(dtype, (1, HEADS, queries, DIM), *[(1, KEY_HEADS, keys, DIM)] * 2)
    peers = {"cuDNN": by_cudnn} if device == "cuda" else {}
    common = (name, device, mark, operands, ours, peers, against(exact))
    if queries > 1:
        beside = {"FlashAttention-2": by_flash_attention} if device == "cuda" else {}
        return Workload(*common, flops=2 * HEADS * keys**2 * DIM, beside=beside)
    return Workload(*common, bytes=2 * KEY_HEADS * keys * DIM * dtype.itemsize, copies=3)


def our_backward(d_out: tg.Tensor, *inputs: tg.Tensor) -> Callable[[], object]:
    out, pull_back = tg.vjp(ours, *inputs)
    tg.eval(out)
    compiled = tg.jit(pull_back)
    return lambda: compiled(d_out)


def cudnn_backward(d_out: torch.Tensor, *inputs: torch.Tensor) -> Callable[[], object]:
    leaves = [x.detach().requires_grad_() for x in inputs]
    out = by_cudnn(*leaves)
    return lambda: torch.autograd.grad(out, leaves, d_out, retain_graph=True)


def backward_error(got: tuple[torch.Tensor, ...], *operands: torch.Tensor) -> float:
    parts = []
    for d_out, *inputs in zip(*(x.double().chunk(KEY_HEADS, 1) for x in operands), strict=True):
        with sdpa_kernel(SDPBackend.MATH):
            parts.append(torch.autograd.grad(by_torch(*(x.requires_grad_() for x in inputs)), inputs, d_out))
    wanted = [torch.cat(gradients, 1) for gradients in zip(*parts, strict=True)]
    return max(float((x - want).norm() / want.norm()) for x, want in zip(got, wanted, strict=True))


def backward_row(name: str, length: int) -> Workload:
    """The forward pass is done beforehand. The rate counts five products, which is the least that any method needs."""
    operands = normal(torch.bfloat16, *[(1, HEADS, length, DIM)] * 2, *[(1, KEY_HEADS, length, DIM)] * 2)
    peers = {"cuDNN": cudnn_backward}
    flops = 5 * HEADS * length**2 * DIM
    return Workload(name, "cuda", Mark(0.85), operands, our_backward, peers, backward_error, flops=flops, staged=True)


def workloads(size: Size) -> Iterator[Workload]:
    for length in (2048, 8192):
        for device, mark in (("cuda", Mark(1.05)), ("webgpu", Mark(20, "TFLOP/s"))):
            yield row(f"attention-{length}", device, mark, size(length), size(length))
        yield backward_row(f"attention-backward-{length}", size(length))
    for device, mark in (("cuda", Mark(1.1)), ("webgpu", Mark(2000, "GB/s"))):
        yield row("attention-one-query", device, mark, 1, size(32768))
