"""The numbers among the arguments of a `jit` function.

Python does the arithmetic among them, on each call, so that it gives just what it would without `jit`. The results that
meet a tensor are further arguments of the program.
"""

import builtins
import math
import numbers
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._core import Dtype, ErrorCode, Tensor
from ._error import Error
from ._snapshot import identity

_PLAIN = (numbers.Number, np.bool_)


class _Operand(NamedTuple):
    place: int | None  # Among the numbers of a call, or None for a constant.
    constant: Any = None


class _Step(NamedTuple):
    """Gives one more number, which must have `dtype`. Without a dtype it is a guard, and must give `outcome`."""

    function: Callable[..., Any]
    operands: list[_Operand]
    dtype: Dtype | None
    outcome: Hashable = None


def _identities(*values: Any) -> Hashable:
    return tuple(map(_exactly, values))


def _exactly(value: Any) -> Hashable:
    return identity(value) if isinstance(value, int | float | complex | np.generic | tuple) else (type(value), value)


class Arithmetic:
    """What one trace did with its numbers."""

    def __init__(self, leaves: int) -> None:
        self.is_open = True
        self.steps: list[_Step] = []
        self.derived: list[Any] = []  # In the call that was traced.
        self._leaves = leaves

    def replay(self, leaves: list[Any]) -> list[Any] | None:
        """`leaves` and the numbers that follow from them, or None if the trace does not hold for these."""
        values = leaves.copy()
        try:
            for function, operands, dtype, outcome in self.steps:
                value = function(*[constant if place is None else values[place] for place, constant in operands])
                if dtype is None:
                    if _exactly(value) != outcome:
                        return None
                elif _core._number_dtype(value) is dtype:
                    values.append(value)
                else:
                    return None
        except Exception:  # Tracing raises it again, where the function can see it.
            return None
        return values

    def derive(self, function: Callable[..., Any], operands: list[_Operand], value: Any, dtype: Dtype) -> "Number":
        self.steps.append(_Step(function, operands, dtype))
        self.derived.append(value)
        return Number(value, self, self._leaves + len(self.derived) - 1)

    def guard(self, function: Callable[..., Any], operands: list[_Operand], value: Any) -> None:
        self.steps.append(_Step(function, operands, None, _exactly(value)))


def compute(function: Callable[..., Any], *given: Any, reads: bool = False) -> Any:
    """`function` of numbers. If it `reads` them, or no dtype holds its result, the trace serves only that result."""
    traces = {x.arithmetic for x in given if isinstance(x, Number) and x.arithmetic is not None}
    if len(traces) > 1 or not all(trace.is_open for trace in traces):
        raise Error(ErrorCode.invalid_argument, "a number has escaped from the jit function that traced it")
    trace = next(iter(traces), None)
    values = [x.value if isinstance(x, Number) else x for x in given]
    operands = [
        _Operand(x.place if isinstance(x, Number) else None, value) for x, value in zip(given, values, strict=True)
    ]
    try:
        value = function(*values)
    except Exception:
        if trace is not None:  # The function may catch it, and go on.
            trace.guard(_identities, operands, _identities(*values))
        raise
    dtype = None if reads else _core._number_dtype(value)
    if trace is None:
        return value if dtype is None else Number(value)
    if dtype is not None:
        return trace.derive(function, operands, value, dtype)
    trace.guard(function, operands, value)
    return value


def _same(value: Any) -> Any:
    return value


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, (Number, *_PLAIN)) for value in values)


class Number(_core._Number):
    """A weak tensor of rank 0 to operators, and a number to Python."""

    def __init__(self, value: Any, arithmetic: Arithmetic | None = None, place: int | None = None) -> None:
        """Without `arithmetic` it is a constant."""
        super().__init__(value, place)
        self.value, self.arithmetic, self.place = value, arithmetic, place
        self._is_type_read = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        if self.arithmetic is not None and self.arithmetic.is_open and not self._is_type_read:
            self._is_type_read = True
            compute(type, self, reads=True)
        return type(self.value)

    def item(self) -> Any:
        return compute(_same, self, reads=True)

    def tolist(self) -> Any:
        return self.item()

    def numpy(self) -> Any:
        return np.asarray(self.item(), self.dtype.name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.item(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        if method == "__call__" and ufunc.nout == 1 and not options and _are_numbers(inputs):
            return compute(ufunc, *inputs)
        return getattr(ufunc, method)(*map(plain, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "value" or not hasattr(self.value, name):
            raise AttributeError(f"a number under jit has no attribute {name!r}")
        return getattr(self.item(), name)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __round__(self, *digits: Any) -> Any:
        return compute(round, self, *digits)

    def __hash__(self) -> int:
        return hash(self.item())

    def __str__(self) -> str:
        return str(self.item())

    def __format__(self, specification: str, /) -> str:
        return format(self.item(), specification)

    def __reduce__(self) -> Any:
        return Number, (self.item(),)

    def __copy__(self) -> "Number":
        return self

    def __deepcopy__(self, memo: object, /) -> "Number":
        return self


def plain(x: Any) -> Any:
    """The value of a number under `jit`, whose trace then serves no other. Anything else is kept as it is."""
    return x.item() if isinstance(x, Number) else x


class _CompensatedSum:
    """Python's `sum` compensates only true floats, and has no hook for others. So this is `sum` while traces run."""

    def __init__(self) -> None:
        self._sum = builtins.sum
        self._traces = 0
        self._lock = threading.Lock()

    def __call__(self, iterable: Iterable[Any], /, start: Any = 0) -> Any:
        terms = [start, *iterable]
        if Number in map(type, terms) and _are_numbers(terms):
            return compute(self._add, *terms)
        return self._add(*terms)

    def _add(self, start: Any, *terms: Any) -> Any:
        return self._sum(terms, start)

    def __enter__(self) -> None:
        with self._lock:
            self._traces += 1
            vars(builtins)["sum"] = self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._traces -= 1
            if not self._traces:
                vars(builtins)["sum"] = self._sum


compensated_sum = _CompensatedSum()


def _define_unary(name: str, function: Callable[[Any], Any], reads: bool) -> None:
    setattr(Number, f"__{name}__", lambda self: compute(function, self, reads=reads))


def _define_binary(name: str, function: Callable[[Any, Any], Any], reflected: bool) -> None:
    of_tensors = getattr(Tensor, name)

    def method(self: Number, other: Any, *modulus: Any) -> Any:
        if not _are_numbers([other]):
            return of_tensors(self, other)
        return compute(function, other, self) if reflected else compute(function, self, other, *modulus)

    setattr(Number, name, method)


for _function in (operator.neg, operator.pos, operator.invert, abs, math.floor, math.ceil, math.trunc):
    _define_unary(_function.__name__, _function, reads=False)
for _reader in (bool, int, float, complex, operator.index):
    _define_unary(_reader.__name__, _reader, reads=True)
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    _operator = pow if _name == "pow" else getattr(operator, f"__{_name}__")
    _define_binary(f"__{_name}__", _operator, reflected=False)
    _define_binary(f"__r{_name}__", _operator, reflected=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _define_binary(f"__{_name}__", getattr(operator, _name), reflected=False)
