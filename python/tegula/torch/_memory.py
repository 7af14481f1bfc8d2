"""Programs that read and write PyTorch's memory, in order with its current stream."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import dlpack

from .. import _core
from .._arrays import follow_torch, from_dlpack
from .._core import Device, Dtype, ErrorCode, Tensor
from .._error import Error


def our_dtype(caller: str, dtype: torch.dtype) -> Dtype:
    name = str(dtype).removeprefix("torch.")
    if name not in Dtype.__members__:
        raise Error(ErrorCode.unsupported, f"{caller}: no dtype holds elements of {dtype}")
    return Dtype[name]


def torch_dtype(dtype: Dtype) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


@functools.cache
def device_at(caller: str, place: torch.device) -> tuple[Device, int | None]:
    """Ours, with its stream if it has one."""
    if place.type not in ("cpu", "cuda"):
        raise Error(ErrorCode.unsupported, f"{caller}: no back end has the memory of {place}")
    device = _core.device("cpu" if place.type == "cpu" else str(place))
    return device, _core._dlpack_stream(device)


def resolved(x: torch.Tensor) -> torch.Tensor:
    """With its values in memory: PyTorch may only note that a tensor is negated, or zero."""
    return x.detach().clone() if x.is_neg() or x._is_zerotensor() else x


def borrow(caller: str, x: torch.Tensor, device: Device) -> Tensor:
    """For work that is in order with the current stream."""
    try:
        borrowed = _core._borrow(torch._C._to_dlpack(x), device, False)
    except Error:
        our_dtype(caller, x.dtype)  # Which names a dtype that we lack.
        raise
    if borrowed is None:
        raise Error(ErrorCode.invalid_argument, f"{caller}: the tensors are on {device.name} and on {x.device}")
    return borrowed


def copy_into(destination: torch.Tensor, x: Tensor) -> torch.Tensor:
    with torch.cuda.device(destination.get_device()):
        destination.copy_(dlpack.from_dlpack(x))
        from_dlpack(destination)  # Which makes our stream wait for the copy, before it can use the memory of `x` again.
    return destination


def run_into(
    caller: str,
    program: _core._Program,
    values: list[Any],
    outputs: Sequence[torch.Tensor],
    place: torch.device,
    device: Device,
    our_stream: int | None,
) -> None:
    """The memory of each output is dense, and gets the row-major elements of a result."""
    stream = 0 if our_stream is None else follow_torch(caller, place.index, our_stream)
    rest = program.run_into(values, [borrow(caller, x, device) for x in outputs])
    if stream:
        _core._precede(device, stream)
    for x, result in zip(outputs, rest, strict=True):
        if result is not None:
            copy_into(memory_of(x).view(result.shape), result)


def memory_of(x: torch.Tensor) -> torch.Tensor:
    """The elements of dense `x`, as they lie."""
    return x.detach().as_strided((x.numel(),), (1,))


def _example(extent: int | torch.SymInt) -> int:
    """The value with which a symbol was traced. Reading it this way adds no guard."""
    return extent if isinstance(extent, int) else int(extent.node.hint or 0)


def memory_order(x: torch.Tensor) -> list[int]:
    """The axes of `x`, which may be symbolic, from that with the longest stride down."""
    return sorted(range(x.ndim), key=lambda axis: -_example(x.stride(axis)))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_dense(x: torch.Tensor) -> bool:
    """Whether its elements fill a stretch of memory, once each."""
    step = 1
    for axis in reversed(memory_order(x)):
        extent = _example(x.shape[axis])
        if extent != 1 and _example(x.stride(axis)) != step:
            return False
        step *= extent
    return True
