"""The arguments of a launch. python/launch_arguments.cpp sorts them."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, SupportsIndex

from .._core import Dtype, ErrorCode, Tensor, _lang
from .._error import Error
from .._numbers import Number, compute, plain

type GridLike = SupportsIndex | Sequence[SupportsIndex]


def out(shape: int | Sequence[int], dtype: Dtype | str, fill: float | None = None) -> _lang.Out:
    """A new tensor for a kernel to write. Without `fill`, what the kernel does not write is unspecified."""
    return _lang.Out(shape, dtype, plain(fill))


def inout(array: Any, /) -> _lang.Inout:
    """An array for a kernel to read and write.

    A tensor never changes, so the kernel gets a copy, unless the tensor was donated to `jit` or nothing else uses it.
    Another library's array is written in place, in order with that library's current stream.
    """
    if not hasattr(array, "__dlpack__"):
        raise Error(ErrorCode.invalid_argument, f"inout: expected an array, not {type(array).__name__}")
    return _lang.Inout(array)


class Role(enum.StrEnum):
    INPUT = "i"
    OUTPUT = "o"
    NUMBER = "n"
    WEAK_TENSOR = "w"  # A number that only the device knows.
    CONSTANT = "c"


class TracedNumbers(NamedTuple):
    """Lets `jit` do the kernel's maths among numbers at each call, as a launch without it does."""

    numbers: list[Any]  # One for each argument that is passed.

    def argument(self, place: int) -> Tensor:
        number = self.numbers[place]
        return number if isinstance(number, Number) else Number(number)

    def derive(self, formula: Callable[..., Any]) -> Any:
        return compute(formula, *self.numbers)

    def guard(self, formula: Callable[..., Any]) -> None:
        compute(formula, *self.numbers, reads=True)
