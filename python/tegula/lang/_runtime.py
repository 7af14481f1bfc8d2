"""What rewritten code calls in place of Python's statements, expressions and built-in functions.

On plain values each does just what Python would.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from .._core import Dtype, _lang
from ._aliases import may_be_one
from ._control import Variables, branch
from ._control import audit as audit
from ._flow import Flow as Flow
from ._flow import Range, truth
from ._recording import Lost, pin, refuse
from ._source import rewritten
from ._tile import NUMBERS, Tile, check_at_line, elementwise, handles, not_using, updated, with_part


def negate(value: object) -> Tile | bool:
    condition = truth(value)
    return ~condition if isinstance(condition, Tile) else not condition


def choose(test: object, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`first() if test else second()`."""
    condition = truth(test)
    if not isinstance(condition, Tile):
        return first() if condition else second()
    result = Variables({"the expression": types.CellType()}, [first, second])
    branch(condition, result, lambda: [first()], lambda: [second()])
    (value,) = result.read()
    if isinstance(value, Lost):
        refuse(f"this expression {value.reason}")
    return value


def both(left: object, right: Callable[[], Any]) -> Any:
    return choose(left, right, lambda: left)


def either(left: object, right: Callable[[], Any]) -> Any:
    return choose(left, lambda: left, right)


def holds(test: object, message: Callable[[], object]) -> bool:
    """For `assert`: a condition of the device becomes a check."""
    if not isinstance(test, Tile):
        return bool(test)
    check_at_line(test.astype(Dtype.bool), str(message()))
    return True


def is_(left: object, right: object) -> bool:
    """A flag or a member of an IntEnum may have become a tile, which would never be the number that it holds."""
    for tile, number in [(left, right), (right, left)]:
        if isinstance(tile, Tile) and isinstance(number, NUMBERS):
            with_identity(tile)
    if left is not right and all(isinstance(side, Tile) and side.dtype is Dtype.bool for side in (left, right)):
        with_identity(left)
    if may_be_one(left, right):
        refuse("whether these two are one object is decided on the device, so `is` cannot test it")
    return left is right


def with_identity[Value](value: Value) -> Value:
    """`value`, of which Python is about to ask whether it, or a part of it, is a certain number."""
    if isinstance(value, Tile) and not value.shape:
        refuse("a tile has no value until the kernel runs, so `is` and `case` cannot test it; compare it with ==")
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ():
        with_identity(part)
    return value


class Subscripted:
    """A local variable while its subscript is assigned to. A tile never changes, so it is replaced."""

    def __init__(self, read: Any) -> None:
        """`read` is a closure of the variable alone."""
        self._value = read()
        (self._cell,) = read.__closure__

    def __getitem__(self, key: Any) -> Any:
        with not_using(self._value):
            return self._value[key]

    def __setitem__(self, key: Any, part: Any) -> None:
        if isinstance(self._value, Tile):
            tile = self._cell.cell_contents
            self._cell.cell_contents = updated(tile, lambda: with_part(tile, key, part))
        else:
            self._value[key] = part


def _range(*bounds: Any) -> Any:
    return Range(*bounds) if any(isinstance(bound, Tile) for bound in bounds) else range(*bounds)


def _extreme(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    def of_two(a: Any, b: Any) -> Any:
        return elementwise(name, a, b) if isinstance(a, Tile) or isinstance(b, Tile) else plain(a, b)

    def extreme(*values: Any, **options: Any) -> Any:
        if len(values) < 2 or options or not any(isinstance(value, Tile) for value in values):
            return plain(*values, **options)
        return functools.reduce(of_two, values)

    return extreme


def _print(*values: object, sep: str = " ", **options: object) -> None:
    if options.keys() - {"flush"}:
        refuse(f"print runs on the device, and takes no {' or '.join(options)}")
    tiles: list[Tile] = []

    def text(value: object, of_plain: Callable[[object], str] = repr) -> str:
        if isinstance(value, Tile):
            tiles.append(value)
            return "{}"
        if isinstance(value, list | tuple) and type(value) in (list, tuple):
            parts = ", ".join(map(text, value))
            return f"[{parts}]" if isinstance(value, list) else f"({parts}{',' * (len(value) == 1)})"
        return of_plain(value).replace("{}", "{ }")

    message = sep.join(text(value, str) for value in values)
    pin()
    _lang.print(message, handles(tiles))


_REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(range): _range,
    id(min): _extreme(min, "minimum"),
    id(max): _extreme(max, "maximum"),
    id(print): _print,
}


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if isinstance(function, types.FunctionType):
        return rewritten(function, sys.modules[__name__])
    if isinstance(function, types.MethodType):
        return types.MethodType(callee(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(call := getattr(type(function), "__call__", None), types.FunctionType):  # noqa: B004
        return types.MethodType(callee(call), function)
    return _REPLACEMENTS.get(id(function), function)
