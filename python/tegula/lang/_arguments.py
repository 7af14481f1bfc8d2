"""The arguments of a launch, other libraries' arrays among them."""

import enum
import operator
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, SupportsIndex

from .. import _core
from .._arrays import capsule_of, device_of
from .._core import Device, Dtype, ErrorCode, Tensor, _lang
from .._error import Error
from .._numbers import Number, compute, plain
from ._tile import NUMBERS

type GridLike = SupportsIndex | Sequence[SupportsIndex]

_LEGACY_DEFAULT_STREAM = 1  # DLPack's number for CUDA's stream 0.


class Inout(NamedTuple):
    array: Any


def out(shape: int | Sequence[int], dtype: Dtype | str, fill: float | None = None) -> _lang.Out:
    """A new tensor for a kernel to write. Without `fill`, what the kernel does not write is unspecified."""
    return _lang.Out(shape, dtype, plain(fill))


def inout(array: Any, /) -> Inout:
    """An array for a kernel to read and write.

    A tensor never changes, so the kernel gets a copy, unless the tensor was donated to `jit` or nothing else uses it.
    Another library's array is written in place, in order with that library's current stream.
    """
    if not hasattr(array, "__dlpack__"):
        raise Error(ErrorCode.invalid_argument, f"inout: expected an array, not {type(array).__name__}")
    return Inout(array)


class Role(enum.Enum):
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    NUMBER = enum.auto()
    WEAK_TENSOR = enum.auto()  # A number that only the device knows.


class Constant(NamedTuple):
    value: Any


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


def _is_foreign(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and not isinstance(value, Tensor)


def _is_torch(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


class Arguments:
    def __init__(
        self, name: str, grid: GridLike, given: Sequence[Any], fixed: Collection[int], device: Device | str | None
    ) -> None:
        """Numbers at the positions in `fixed` are constants."""
        self._name = name
        extents = [operator.index(extent) for extent in (grid if isinstance(grid, Sequence) else [grid])]
        if not 1 <= len(extents) <= 3:
            raise Error(ErrorCode.invalid_argument, f"{name}: a grid has one to three axes, not {len(extents)}")
        self.grid = extents + [1] * (3 - len(extents))

        arrays = [value.array if isinstance(value, Inout) else value for value in given]
        self._foreign = [array for array in arrays if _is_foreign(array)]
        self.device = _core.device(device) if isinstance(device, str) else device
        if self._foreign and self.device is None:
            own = (_lang.device_of(array) for array in arrays if isinstance(array, Tensor))
            self.device = next(filter(None, own), None) or device_of(self._foreign[0])
        self._follows_torch = False

        self.roles: list[Role | Constant] = []  # One for each of `given`.
        self.passed: list[Any] = []  # One for each that is no constant.
        self.in_place: list[int] = []  # Positions in `passed`.
        self._written: list[Any] = []  # For each result, the array that is written in place, or None.
        self._traced: dict[int, Number] = {}  # By position in `passed`, which has its value in this call.
        for position, value in enumerate(given):
            self.roles.append(self._sort(value, position, position in fixed))

    def traced_numbers(self) -> TracedNumbers | None:
        if not self._traced:
            return None
        return TracedNumbers(
            [self._traced.get(i, x if isinstance(x, NUMBERS) else 0) for i, x in enumerate(self.passed)]
        )

    def finish(self, results: list[Tensor]) -> tuple[Any, ...]:
        """Makes the owners of the arrays wait for the launch, and gives what it has written."""
        for array in filter(_is_torch, self._written):
            # Autograd then refuses a gradient that needs the old values.
            sys.modules["torch"].autograd.graph.increment_version(array)
        if self._foreign and self.device is not None and self.device.name != "cpu":
            if all(map(_is_torch, self._foreign)):
                stream = sys.modules["torch"].cuda.current_stream(self._foreign[0].device).cuda_stream
                _lang.precede(self.device, stream or _LEGACY_DEFAULT_STREAM)
            else:
                _core.synchronize(self.device)
        return tuple(result if array is None else array for array, result in zip(self._written, results, strict=True))

    def _require(self, condition: bool, position: int, complaint: str) -> None:
        if not condition:
            raise Error(ErrorCode.invalid_argument, f"{self._name}: argument {position} {complaint}")

    def _sort(self, value: Any, position: int, is_fixed: bool) -> Role | Constant:
        role = Role.OUTPUT
        if isinstance(value, Number):
            if is_fixed:
                return Constant(value.item())
            if value.arithmetic is not None:
                self._traced[len(self.passed)] = value
            role, value = Role.NUMBER, value.value
        elif isinstance(value, Tensor):
            role = Role.WEAK_TENSOR if _lang.stands_for_number(value) else Role.INPUT
            self._require(not is_fixed, position, "is a constant, so it cannot be a tensor")
        elif isinstance(value, _lang.Out):
            self._written.append(None)
        elif isinstance(value, Inout) and isinstance(value.array, Tensor):
            self._written.append(None)
            value = _lang.Inout(value.array)
        elif isinstance(value, Inout):
            self._written.append(value.array)
            self.in_place.append(len(self.passed))
            value = _lang.Inout(self._borrow(value.array, position, writes=True))
        elif isinstance(value, NUMBERS) and not is_fixed and not isinstance(value, enum.Enum):
            role = Role.NUMBER
        elif _is_foreign(value):
            role, value = Role.INPUT, self._borrow(value, position, writes=False)
        else:
            return Constant(value)
        self.passed.append(value)
        return role

    def _borrow(self, array: Any, position: int, *, writes: bool) -> Tensor:
        assert self.device is not None
        for api in ("Vulkan", "WebGPU"):
            is_other = not self.device.name.startswith(api.lower())
            self._require(is_other, position, f"cannot be shared with {api}; use asarray")
        stream = _core._dlpack_stream(self.device)
        if _is_torch(array):
            self._require(not array.is_neg(), position, "is a negated view; call its resolve_neg")
            array = array.detach() if array.requires_grad else array
            # Following PyTorch's stream is slow, and once is enough.
            is_ordered = stream is None or self._follows_torch or not array.is_cuda
            self._follows_torch = True
            capsule = sys.modules["torch"].to_dlpack(array) if is_ordered else capsule_of(array, stream)
        else:
            capsule = capsule_of(array, stream if device_of(array).name == self.device.name else None)
        self._require(not writes or _core._is_writable(capsule), position, "is a read-only array")
        borrowed = _core._from_capsule(capsule)
        if borrowed.device == self.device:
            return borrowed
        theirs = borrowed.device.name
        self._require(theirs == self.device.name, position, f"is on {theirs}, not on {self.device.name}")
        return _lang.borrow_again(borrowed, self.device)
