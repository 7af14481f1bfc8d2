"""The table from ATen's operators to ours. The `_aten_*` modules fill it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from .. import _core
from .._core import Device, Dtype, ErrorCode, Tensor
from .._error import Error
from .._transforms import vjp

Function = Callable[..., Any]


class Site(NamedTuple):
    """What a lowering may need beside the operator's arguments."""

    dtype: Dtype  # Of the first result.
    device: Device
    draw_key: Callable[[], Tensor]
    example: Any  # PyTorch's stand-in for the first argument, which has its strides.


class Lowering(NamedTuple):
    """`function` gets all positional arguments, defaults included, and the keywords that are not about memory.

    What it gives is converted to the operator's dtypes. None stands for a result that we do not compute.
    """

    function: Function
    takes_site: bool


# By "add" for all of an operator's overloads, or "add.Tensor" for one. Other namespaces than ATen's are spelt out.
TABLE: dict[str, Lowering] = {}


def define(entries: Mapping[str, Function], *, site: bool = False) -> None:
    """A key holds one name or several."""
    TABLE.update({name: Lowering(function, site) for names, function in entries.items() for name in names.split()})


def lowers[Decorated: Function](names: str, *, site: bool = False) -> Callable[[Decorated], Decorated]:
    def add(function: Decorated) -> Decorated:
        define({names: function}, site=site)
        return function

    return add


def find(operator: OpOverload) -> Lowering | None:
    name = str(operator).removeprefix("aten.")
    return TABLE.get(name) or TABLE.get(name.rpartition(".")[0])


def lowered_overloads() -> list[OpOverload]:
    """Those of ATen that this version of PyTorch has."""
    names = sorted({name.partition(".")[0] for name in TABLE})
    packets = [getattr(torch.ops.aten, name) for name in names if hasattr(torch.ops.aten, name)]
    overloads = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    return [overload for overload in overloads if find(overload)]


def unsupported(what: str) -> Error:
    return Error(ErrorCode.unsupported, f"{what} is not supported")


def is_float(dtype: Dtype) -> bool:
    return "float" in dtype.name


def widened(dtype: Dtype) -> Dtype:
    """The dtype that PyTorch computes `dtype` in."""
    return Dtype.float32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def wide(x: Tensor) -> Tensor:
    return x.astype(widened(x.dtype))


def along(x: Tensor, axis: int, key: slice | int) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), key)]


def pull_back(
    function: Callable[..., Tensor],
    inputs: Sequence[Any],
    wanted: Sequence[bool],
    cotangent: Tensor,
    result: Tensor | None = None,
) -> list[Tensor | None]:
    """The cotangents of the `wanted` inputs. A derivative that needs the result reads `result`, if that was saved."""
    places = [place for place, is_wanted in enumerate(wanted) if is_wanted]

    def of_wanted(*chosen: Tensor) -> Tensor:
        return function(*(dict(enumerate(inputs)) | dict(zip(places, chosen, strict=True))).values())

    if not places:
        return [None] * len(wanted)
    again, pullback = vjp(of_wanted, *(inputs[place] for place in places))
    gradients = list(pullback(cotangent.astype(again.dtype)))
    if result is not None:
        gradients = _core._substitute(gradients, [again], [result])
    found = dict(zip(places, gradients, strict=True))
    return [found.get(place) for place in range(len(wanted))]
