from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F

import tegula as tg
from workload import Mark, Size, Workload, against, normal


def square(name: str, device: str, mark: Mark, dtype: torch.dtype, n: int) -> Workload:
    peers: dict[str, Callable[..., object]]
    peers = {"cuBLAS": torch.matmul} if device != "cpu" else {"PyTorch": torch.matmul, "NumPy": by_numpy}
    operands = normal(dtype, (n, n), (n, n))
    return Workload(
        name, device, mark, operands, tg.matmul, peers, against(torch.matmul), flops=2 * n**3, onnx=torch.matmul
    )


def by_numpy(a: torch.Tensor, b: torch.Tensor) -> object:
    return a.numpy() @ b.numpy()


def one_row(device: str, mark: Mark, rows: int, columns: int) -> Workload:
    def ours(x: tg.Tensor, weight: tg.Tensor) -> tg.Tensor:
        return x @ weight.T

    operands = normal(torch.bfloat16, (1, columns), (rows, columns))
    peers = {"cuBLAS": F.linear}
    return Workload(
        "matvec-bf16", device, mark, operands, ours, peers, against(F.linear), bytes=2 * rows * columns, copies=4
    )


def workloads(size: Size) -> Iterator[Workload]:
    for n in (4096, 8192):
        yield square(f"matmul-bf16-{n}", "cuda", Mark(1), torch.bfloat16, size(n))
    yield square("matmul-f32-4096", "cuda", Mark(0.85), torch.float32, size(4096))
    yield square("matmul-f32-4096", "webgpu", Mark(36, "TFLOP/s"), torch.float32, size(4096))
    yield square("matmul-f32-1024", "cpu", Mark(0.8), torch.float32, size(1024))
    yield one_row("cuda", Mark(1.05), size(14336), size(4096))
    yield one_row("webgpu", Mark(2000, "GB/s"), size(14336), size(4096))
