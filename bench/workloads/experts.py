from collections.abc import Iterator

import torch

import tegula as tg
from workload import Mark, Size, Workload


def sorted_product(x: torch.Tensor, w: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Sorts the rows by expert, multiplies and puts them back, all without a read by the host."""
    in_order, order = torch.sort(ids)
    experts = torch.arange(len(w), dtype=ids.dtype, device=ids.device)
    ends = torch.searchsorted(in_order, experts, right=True, out_int32=True)
    products = torch._grouped_mm(x[order], w, ends)
    return torch.empty_like(products).index_copy_(0, order, products)


def error(got: torch.Tensor, x: torch.Tensor, w: torch.Tensor, ids: torch.Tensor) -> float:
    want = torch.empty_like(got)
    for expert in set(ids.tolist()):
        want[ids == expert] = x[ids == expert].double() @ w[expert].double()
    return float((got - want).norm() / want.norm())


def grouped(name: str, device: str, mark: Mark, m: int, k: int, n: int, experts: int) -> Workload:
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    few = m < experts

    def operands(place: str) -> list[torch.Tensor]:
        # A few rows get distinct experts, so that the bytes to read are known.
        ids = torch.randperm(experts, device=place)[:m] if few else torch.randint(experts, (m,), device=place)
        x, w = (torch.randn(shape, dtype=dtype, device=place) for shape in [(m, k), (experts, k, n)])
        return [x, w, ids.int()]

    # PyTorch's kernel takes only bf16, and rows of whole vectors.
    peers = {"sort and _grouped_mm": sorted_product} if device == "cuda" and k % 8 == n % 8 == 0 else {}
    if few:
        return Workload(
            name, device, mark, operands, tg.grouped_matmul, peers, error, bytes=m * k * n * dtype.itemsize, copies=4
        )
    return Workload(name, device, mark, operands, tg.grouped_matmul, peers, error, flops=2 * m * k * n)


def workloads(size: Size) -> Iterator[Workload]:
    many = size(32768), size(2048), size(1536), size(128)
    large = size(8192), size(4096), size(14336), 8
    few = 8, size(2048), size(1536), size(128)
    yield grouped("grouped-128-experts", "cuda", Mark(1.3), *many)
    yield grouped("grouped-128-experts", "webgpu", Mark(26, "TFLOP/s"), *many)
    yield grouped("grouped-8-experts", "cuda", Mark(1.1), *large)
    yield grouped("grouped-8-experts", "webgpu", Mark(30, "TFLOP/s"), *large)
    yield grouped("grouped-8-rows", "cuda", Mark(2), *few)
    yield grouped("grouped-8-rows", "webgpu", Mark(1500, "GB/s"), *few)
