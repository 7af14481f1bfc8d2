import functools
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F

import tegula as tg
from workload import Mark, Operands, Size, Workload, against, normal


def square(name: str, device: str, mark: Mark, dtype: torch.dtype, n: int) -> Workload:
    peers: dict[str, Callable[..., object]]
    peers = {"PyTorch" if device == "cpu" else "cuBLAS": torch.matmul}
    if device == "cpu" and dtype == torch.float32:
        peers["NumPy"] = by_numpy
    operands = normal(dtype, (n, n), (n, n))
    return Workload(
        name, device, mark, operands, tg.matmul, peers, against(torch.matmul), flops=2 * n**3, onnx=torch.matmul
    )


def by_numpy(a: torch.Tensor, b: torch.Tensor) -> object:
    return a.numpy() @ b.numpy()


def by_weights(name: str, device: str, mark: Mark, operands: Operands, n: int, peer: str, dtype: tg.Dtype) -> Workload:
    """Of 8 bits, by a transposed weight, which is the only layout in which the peers are fast."""

    def ours(x: tg.Tensor, weight: tg.Tensor) -> tg.Tensor:
        return tg.matmul(x, weight.T, dtype=dtype)

    def error(got: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> float:
        return against(F.linear)(got, x.double(), weight.double())

    tolerance = 1e-15 if dtype == tg.int32 else 1e-2
    peers = {peer: {"_int_mm": by_int_mm, "_scaled_mm": by_scaled_mm}[peer]}
    return Workload(name, device, mark, operands, ours, peers, error, tolerance, flops=2 * n**3, matrix_bytes=1)


def by_int_mm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch._int_mm(x, weight.T)


@functools.cache
def unit_scale(device: torch.device) -> torch.Tensor:
    return torch.ones((), device=device)


def by_scaled_mm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch._scaled_mm(x, weight.T, unit_scale(x.device), unit_scale(x.device), out_dtype=torch.bfloat16)


def int8(name: str, device: str, mark: Mark, n: int) -> Workload:
    def operands(place: str) -> list[torch.Tensor]:
        return [torch.randint(-128, 128, (n, n), dtype=torch.int8, device=place) for _ in range(2)]

    return by_weights(name, device, mark, operands, n, "_int_mm", tg.int32)


def float8(name: str, mark: Mark, n: int) -> Workload:
    def operands(place: str) -> list[torch.Tensor]:
        return [x.to(torch.float8_e4m3fn) for x in normal(torch.float32, (n, n), (n, n))(place)]

    return by_weights(name, "cuda", mark, operands, n, "_scaled_mm", tg.bfloat16)


def tf32(name: str, mark: Mark, n: int) -> Workload:
    def ours(a: tg.Tensor, b: tg.Tensor) -> tg.Tensor:
        return tg.matmul(a, b, precision="tf32")

    def peer(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        torch.set_float32_matmul_precision("high")
        product = a @ b
        torch.set_float32_matmul_precision("highest")
        return product

    operands = normal(torch.float32, (n, n), (n, n))
    error = against(torch.matmul)
    return Workload(name, "cuda", mark, operands, ours, {"cuBLAS": peer}, error, 1e-3, flops=2 * n**3, matrix_bytes=4)


def whole_vectors(extent: int) -> int:
    """The peers of 8 bits take no other sizes."""
    return max(extent // 16 * 16, 32)


def one_row(device: str, mark: Mark, rows: int, columns: int) -> Workload:
    def ours(x: tg.Tensor, weight: tg.Tensor) -> tg.Tensor:
        return x @ weight.T

    operands = normal(torch.bfloat16, (1, columns), (rows, columns))
    peers = {"cuBLAS": F.linear}
    return Workload(
        "matvec-bf16", device, mark, operands, ours, peers, against(F.linear), bytes=2 * rows * columns, copies=4
    )


def few_tiles(name: str, dtype: torch.dtype, m: int, n: int, k: int) -> Workload:
    """Its result alone would leave most of a GPU idle, or it only streams its weights."""

    def ours(x: tg.Tensor, weight: tg.Tensor) -> tg.Tensor:
        return x @ weight.T

    operands, peers = normal(dtype, (m, k), (n, k)), {"cuBLAS": F.linear}
    return Workload(name, "cuda", Mark(0.8), operands, ours, peers, against(F.linear), flops=2 * m * n * k, copies=4)


def workloads(size: Size) -> Iterator[Workload]:
    for n in (4096, 8192):
        yield square(f"matmul-bf16-{n}", "cuda", Mark(1), torch.bfloat16, size(n))
    yield square("matmul-f32-4096", "cuda", Mark(0.85), torch.float32, size(4096))
    yield square("matmul-f32-4096", "webgpu", Mark(36, "TFLOP/s"), torch.float32, size(4096))
    yield square("matmul-f32-1024", "cpu", Mark(0.8), torch.float32, size(1024))
    yield int8("matmul-int8-4096", "cuda", Mark(0.9), whole_vectors(size(4096)))
    yield float8("matmul-fp8-4096", Mark(0.9), whole_vectors(size(4096)))
    yield tf32("matmul-tf32-4096", Mark(0.8), size(4096))
    yield int8("matmul-int8-1024", "cpu", Mark(0.7), whole_vectors(size(1024)))
    yield square("matmul-bf16-1024", "cpu", Mark(0.7), torch.bfloat16, size(1024))
    for rows in (8, 32):
        yield few_tiles(f"matmul-bf16-{rows}-rows", torch.bfloat16, rows, size(14336), size(4096))
    yield few_tiles("matmul-bf16-long-sums", torch.bfloat16, size(768), size(768), size(16384))
    yield few_tiles("matmul-f32-long-sums", torch.float32, size(128), size(128), size(262144))
    yield one_row("cuda", Mark(1.05), size(14336), size(4096))
    yield one_row("webgpu", Mark(2000, "GB/s"), size(14336), size(4096))
