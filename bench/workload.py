"""What a row of the benchmark is. Each module of workloads/ gives some, from `workloads(size)`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

type Size = Callable[[int], int]
"""Gives the extent to use for a nominal one: itself, a ragged neighbour, or a tiny one."""

type Operands = Callable[[str], Sequence[torch.Tensor]]
"""Makes the operands on the PyTorch device that it is given."""


@dataclass(frozen=True)
class Mark:
    """The speed to reach: a ratio to the peer or to Tegula's own CUDA, a rate, or a time."""

    value: float
    unit: Literal["x", "x CUDA", "x WebGPU", "x ONNX Runtime", "TFLOP/s", "GB/s", "ms"] = "x"


@dataclass(frozen=True)
class Workload:
    name: str
    device: str
    mark: Mark
    operands: Operands
    ours: Callable[..., Any]
    peers: Mapping[str, Callable[..., object]]  # The fastest counts. Each works on PyTorch's stream.
    error: Callable[..., float]  # Of our result, in float64, given that and the operands.
    tolerance: float | None = None  # By default the one for the first operand's dtype.
    flops: float = 0
    bytes: float = 0  # That must cross the memory bus.
    onnx: Callable[..., torch.Tensor] | None = None  # To export to ONNX Runtime, as a further peer on WebGPU.
    copies: int = 1  # Calls go round this many sets of operands, so that none is found in a cache.
    # `ours` and the peers only prepare, and give what is timed: a function of nothing, which for Tegula is compiled.
    staged: bool = False
    beside: Mapping[str, Callable[..., object]] = field(default_factory=dict)  # Peers that are shown, and do not count.
    shows_memory: bool = False  # The most that each side holds, from its preparation through two calls.
    on_host: bool = False  # Times how long a call takes to return.
    matrix_bytes: int = 0  # Of the elements that its matrix units take, unless its first operand has half precision.


def normal(dtype: torch.dtype, *shapes: tuple[int, ...]) -> Operands:
    return lambda place: [torch.randn(shape, dtype=dtype, device=place) for shape in shapes]


def against(exact: Callable[..., torch.Tensor]) -> Callable[..., float]:
    """The relative error against `exact`, which is given the operands in float64."""

    def error(got: torch.Tensor, *operands: torch.Tensor) -> float:
        want = exact(*(x.double() if x.is_floating_point() else x for x in operands))
        return float((got - want).norm() / want.norm())

    return error
