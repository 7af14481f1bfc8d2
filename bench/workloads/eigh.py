import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator

import torch

import tegula as tg
from workload import Mark, Size, Workload


def by_cupy(a: torch.Tensor) -> object:
    cupy = importlib.import_module("cupy")
    return cupy.linalg.eigh(cupy.from_dlpack(a))


def by_jax(a: torch.Tensor) -> object:
    """JAX has a stream of its own, so this waits for it."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = importlib.import_module("jax")
    return jax.block_until_ready(jax.numpy.linalg.eigh(jax.dlpack.from_dlpack(a), symmetrize_input=False))


def peers(batch: int) -> dict[str, Callable[..., object]]:
    """Each calls cuSOLVER in its own way. PyTorch takes larger matrices one by one, so it stands in only if need be."""
    others = {"CuPy": by_cupy, "JAX": by_jax} if torch.cuda.is_available() else {}
    found: dict[str, Callable[..., object]] = {
        name: peer for name, peer in others.items() if importlib.util.find_spec(name.lower())
    }
    return found if found and batch > 1 else found | {"PyTorch": torch.linalg.eigh}


def error(got: tuple[torch.Tensor, torch.Tensor], a: torch.Tensor) -> float:
    """The worst residual or loss of orthogonality in the batch."""
    (values, vectors), n = got, a.shape[-1]
    norm = torch.linalg.matrix_norm
    residual = norm(a.double() @ vectors - vectors * values[:, None]) / norm(a.double())
    skew = norm(vectors.mT @ vectors - torch.eye(n, device=a.device)) / n**0.5
    return float(torch.maximum(residual, skew).max())


def row(name: str, device: str, mark: Mark, batch: int, n: int) -> Workload:
    def operands(place: str) -> list[torch.Tensor]:
        x = torch.randn(batch, n, n, device=place)
        return [x + x.mT]

    tolerance = 10 * n**0.5 * torch.finfo(torch.float32).eps
    return Workload(name, device, mark, operands, tg.linalg.eigh, peers(batch), error, tolerance)


def workloads(size: Size) -> Iterator[Workload]:
    for batch, n, ratio in [(4096, 32, 1), (512, 64, 1), (128, 128, 0.6), (1, 256, 0.5), (1, 1024, 0.25)]:
        for device, mark in [("cuda", Mark(ratio)), ("webgpu", Mark(1 / 3, "x CUDA"))]:
            yield row(f"eigh-{batch}x{n}", device, mark, size(batch), size(n))
