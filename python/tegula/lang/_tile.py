"""Tiles, with Python's operators and subscripts, and the one way from them to the builder."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, SupportsIndex

import numpy as np

from .._core import Dtype, Tensor, _lang
from .._numbers import plain
from . import _linear
from ._recording import Copy, current, pin, refuse, user_line

type Number = float | np.integer[Any] | np.floating[Any] | np.bool_
type TileLike = Tile | Number
type Position = Tile | int
type ShapeLike = SupportsIndex | Sequence[SupportsIndex]

NUMBERS = (int, float, np.integer, np.floating, np.bool_)
INTEGERS = frozenset(dtype for dtype in Dtype if "int" in dtype.name)


def _operator(name: str, *, swap: bool = False) -> Callable[["Tile", TileLike], "Tile"]:
    def method(self: "Tile", other: TileLike, /) -> "Tile":
        return elementwise(name, other, self) if swap else elementwise(name, self, other)

    return method


def _in_place(operation: Callable[[Any, Any], "Tile"]) -> Callable[["Tile", TileLike], "Tile"]:
    return lambda self, other, /: updated(self, lambda: operation(self, other))


class Tile:
    """A value of the kernel: a scalar, or an array of static shape. It never changes; `x += 1` rebinds `x`."""

    __module__ = "tegula.lang"
    __slots__ = ("_copy", "_form", "_region", "_value", "dtype", "shape")
    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours.

    def __init__(self, value: _lang.Value) -> None:
        self._value = value
        self._region = current().regions[-1]
        self._form = _linear.term(object())
        self._copy: Copy | None = None
        self.dtype: Dtype = value.dtype()
        self.shape: tuple[int, ...] = value.shape()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Tile":
        return record(_lang.transpose, handle(self), [])

    def astype(self, dtype: Dtype | str) -> "Tile":
        result = record(_lang.astype, handle(self), dtype)
        result._form = _linear.apply(f"astype {result.dtype}", self._form)
        return result

    def reshape(self, shape: ShapeLike) -> "Tile":
        return record(_lang.reshape, handle(self), static_shape(shape))

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", swap=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", swap=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", swap=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", swap=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", swap=True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", swap=True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __iadd__, __isub__, __imul__ = _in_place(operator.add), _in_place(operator.sub), _in_place(operator.mul)
    __itruediv__, __ifloordiv__ = _in_place(operator.truediv), _in_place(operator.floordiv)
    __iand__, __ior__, __ixor__ = _in_place(operator.and_), _in_place(operator.or_), _in_place(operator.xor)
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)
    __imod__, __ipow__ = _in_place(operator.mod), _in_place(operator.pow)

    def __eq__(self, other: TileLike, /) -> "Tile":  # type: ignore[override]
        return elementwise("equal", self, other)

    def __ne__(self, other: TileLike, /) -> "Tile":  # type: ignore[override]
        return elementwise("not_equal", self, other)

    def __truediv__(self, other: TileLike, /) -> "Tile":
        return _divide(self, other)

    def __rtruediv__(self, other: TileLike, /) -> "Tile":
        return _divide(other, self)

    def __pow__(self, exponent: TileLike, /) -> "Tile":
        if isinstance(exponent, int) and exponent in (1, 2):
            return self if exponent == 1 else self * self
        return _power(self, exponent)

    def __rpow__(self, base: TileLike, /) -> "Tile":
        return _power(base, self)

    def __matmul__(self, other: "Tile", /) -> "Tile":
        if type(other).__name__ == "QuantizedTile":
            return NotImplemented
        return record(_lang.dot, handle(self), handle(other), None)

    def __neg__(self) -> "Tile":
        return elementwise("negative", self)

    def __pos__(self) -> "Tile":
        return self

    def __invert__(self) -> "Tile":
        return elementwise("invert", self)

    def __abs__(self) -> "Tile":
        return elementwise("abs", self)

    def __divmod__(self, other: TileLike, /) -> tuple["Tile", "Tile"]:
        return self // other, self % other

    def __getitem__(self, key: Any, /) -> "Tile":
        return _part_of(self, key)

    def __setitem__(self, key: Any, value: TileLike, /) -> None:
        refuse("a tile never changes, so `t[i] = x` rebinds `t`, which must be a local variable and not a parameter")

    def __len__(self) -> int:
        if not self.shape:
            refuse("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tile"]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> NoReturn:
        _refuse_value("its truth", "Select with where, or with an if statement")

    def __index__(self) -> NoReturn:
        _refuse_value("an integer", "Use astype for a tile, or pass the number to the kernel as a constant")

    def __float__(self) -> NoReturn:
        _refuse_value("a float", "Use astype, and the functions of tegula.lang")

    def __hash__(self) -> NoReturn:
        _refuse_value("a key", "Select with if or where")

    def __str__(self) -> NoReturn:
        _refuse_value("text", "Give the tile itself to print")

    def __format__(self, spec: str) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"<tile of {self.dtype}{list(self.shape) or ''}>"


class Provisional(Tile):
    """Stands for a plain number in a loop's first recording, which is made only to learn types.

    Like the number, it takes the dtype that it meets.
    """

    __slots__ = ("initial",)

    def __init__(self, dtype: Dtype, initial: object = None) -> None:
        """`initial` is what the variable holds before the loop."""
        super().__init__(_lang.argument(dtype, [], False if dtype is Dtype.bool else 0 if dtype in INTEGERS else 0.0))
        self.initial = initial


def _refuse_value(what: str, advice: str) -> NoReturn:
    refuse(f"a tile has no value until the kernel runs, so Python cannot take it as {what}. {advice}")


def _divide(x: TileLike, y: TileLike) -> Tile:
    pin()
    if "float" not in _lang.common_dtype(handle(x), handle(y)).name:
        x = elementwise("multiply", x, 1.0)
    return elementwise("divide", x, y)


def _power(x: TileLike, y: TileLike) -> Tile:
    """Integers give integers, which cannot hold the fraction that Python makes of a negative exponent."""
    result = elementwise("pow", x, y if isinstance(y, Tile) or y >= 0 else float(y))
    if isinstance(y, Tile) and result.dtype in INTEGERS and y.dtype.name.startswith("int"):
        check_at_line(y >= 0, "an integer cannot be raised to a negative integer power; make the base a float")
    return result


def check_at_line(condition: Tile, message: str) -> None:
    file, line = user_line()
    _lang.check(handle(condition), f"{file}:{line}: {message}".replace("{}", "{ }"), [])


def handle(x: object) -> Any:
    """What the builder takes for a tile or a number."""
    if isinstance(x, Tile):
        if not x._region.is_open:
            refuse("a tile is used after the end of the kernel, branch or loop that made it")
        if x._copy is not None:
            x._copy.is_used = True
        return x._value
    x = plain(x)
    if isinstance(x, int) and not -(2**63) <= x < 2**64:
        refuse(f"no dtype holds the number {x}")
    if isinstance(x, NUMBERS):
        return x
    if isinstance(x, Tensor | np.ndarray):
        refuse("a kernel cannot capture an array; pass it as an argument")
    advice = "; load a tile from it, with slices of fixed length" if type(x).__name__ == "View" else ""
    refuse(f"expected a tile or a number, not {type(x).__name__}{advice}")


@contextmanager
def not_using(x: object) -> Iterator[None]:
    """What is recorded meanwhile only hands `x` on."""
    copy = x._copy if isinstance(x, Tile) else None
    was_used = copy is not None and copy.is_used
    yield
    if copy is not None:
        copy.is_used = was_used


def updated(tile: Tile, update: Callable[[], Tile]) -> Tile:
    """What replaces `tile` in a statement that NumPy would carry out in place."""
    with not_using(tile):
        result = update()
    if tile._copy is not None:
        result._copy = tile._copy
        current().updated_copies.setdefault(tile._copy, user_line())
    return result


def optional_handle(x: TileLike | None) -> Any:
    return None if x is None else handle(x)


def handles(tiles: Sequence[TileLike]) -> list[Any]:
    if isinstance(tiles, Tile):
        refuse("expected a list of tiles, not one tile")
    return [handle(tile) for tile in tiles]


def record(function: Callable[..., Any], *arguments: object) -> Tile:
    """Calls a function of the builder that gives a tile."""
    pin()
    return Tile(function(*arguments))


def form_of(x: TileLike) -> _linear.Form:
    if isinstance(x, Tile):
        return x._form
    return _linear.number(int(x)) if isinstance(x, int | np.integer) else _linear.term(repr(x))


def elementwise(name: str, *operands: TileLike) -> Tile:
    result = record(getattr(_lang, name), *handles(operands))
    if not result.shape:
        tiles = [operand for operand in operands if isinstance(operand, Tile)]
        if tiles and all(isinstance(tile, Provisional) for tile in tiles):
            result = Provisional(result.dtype)
        forms = [form_of(operand) for operand in operands]
        result._form = _linear.apply(name, *forms) if result.dtype in INTEGERS else _linear.term((name, *forms))
    return result


def static_shape(shape: ShapeLike) -> list[int]:
    return [operator.index(extent) for extent in (shape if isinstance(shape, Sequence) else [shape])]


# What a subscript picks, and the parts of tiles.


class Run(NamedTuple):
    """A slice of one axis."""

    start: Position
    stop: Position | None
    step: Position

    def length(self) -> int | None:
        """If it is known while the kernel is recorded."""
        if self.stop is None or isinstance(self.step, Tile):
            return None
        distance = _linear.constant(_linear.apply("subtract", form_of(self.stop), form_of(self.start)))
        return None if distance is None else len(range(0, distance, self.step))

    def positions(self, length: int) -> Tile:
        return self.start + record(_lang.iota, [length], 0) * self.step


def position(index: object) -> Position:
    if isinstance(index, Tile) and index.dtype in INTEGERS:
        return index
    if isinstance(index, bool) or not isinstance(index, int | np.integer):
        refuse(f"a subscript takes integers, tiles of integers and slices, not {index!r}")
    return operator.index(index)


def run_of(entry: slice) -> Run:
    start, stop, step = (None if part is None else position(part) for part in (entry.start, entry.stop, entry.step))
    if any(isinstance(part, Tile) and part.shape for part in (start, stop, step)):
        refuse("the bounds of a slice must be scalars")
    if isinstance(step, int) and step < 1:
        refuse(f"the step of this slice must be positive, not {step}")
    return Run(0 if start is None else start, stop, 1 if step is None else step)


def entries_of(key: Any, rank: int) -> list[Any]:
    """One for each axis, and None for each new one."""
    entries = list(key) if isinstance(key, tuple) else [key]
    dots = [i for i, entry in enumerate(entries) if entry is ...] or [len(entries)]
    count = sum(entry is not None and entry is not ... for entry in entries)
    if count > rank or len(dots) > 1:
        refuse(f"a subscript with {count} positions and {len(dots)} ellipses does not suit rank {rank}")
    entries[dots[0] : dots[0] + 1] = [slice(None)] * (rank - count)
    return entries


def along(line: Tile, axis: int, rank: int) -> Tile:
    """`line`, of rank 1, as a tile of `rank` that varies along `axis`."""
    return line.reshape([len(line) if i == axis else 1 for i in range(rank)])


def _run_in_tile(entry: Any, extent: int) -> tuple[Run, int]:
    """Plain numbers mean what they do in NumPy."""
    if not isinstance(entry, slice):
        index = position(entry)
        if isinstance(index, Tile):
            if index.shape:
                refuse("a tile's subscript takes scalars and slices; for a tile of positions, use gather")
            return Run(index, None, 1), 1
        if not -extent <= index < extent:
            refuse(f"position {index} is out of range for a tile's axis of {extent}")
        return Run(index % extent, None, 1), 1
    if any(isinstance(part, Tile) for part in (entry.start, entry.stop, entry.step)):
        run = run_of(entry)
        length = run.length()
    else:
        picked = range(extent)[entry]
        run, length = Run(picked.start, picked.stop, picked.step), len(picked)
    if not length:
        refuse("a slice of a tile must have a fixed length, of at least 1")
    return run, length


def _picked_shape(entries: list[Any], lengths: tuple[int, ...]) -> list[int]:
    rest = iter(lengths)
    extents = [1 if entry is None else next(rest) for entry in entries]
    return [extent for entry, extent in zip(entries, extents, strict=True) if entry is None or isinstance(entry, slice)]


def _part_of(tile: Tile, key: Any) -> Tile:
    entries = entries_of(key, tile.ndim)
    for axis, entry in enumerate(entry for entry in entries if entry is not None):
        extent = tile.shape[axis]
        run, length = _run_in_tile(entry, extent)
        if isinstance(run.start, Tile) or isinstance(run.stop, Tile) or run.step != 1:
            at = along(run.positions(length), axis, tile.ndim)
            picked = record(_lang.gather, handle(tile), handle(at), axis)
            tile = elementwise("where", (at >= 0) & (at < extent), picked, False)
        elif length < extent:
            start = [run.start if i == axis else 0 for i in range(tile.ndim)]
            tile = record(_lang.slice, handle(tile), start, [*tile.shape[:axis], length, *tile.shape[axis + 1 :]])
    return tile.reshape(_picked_shape(entries, tile.shape))


def with_part(tile: Tile, key: Any, value: TileLike) -> Tile:
    """`tile`, but for `value` where `key` picks. The value is converted, as by a store."""
    entries = entries_of(key, tile.ndim)
    runs = [_run_in_tile(*pair) for pair in zip((e for e in entries if e is not None), tile.shape, strict=True)]
    lengths = tuple(length for _, length in runs)
    part = record(_lang.full, _picked_shape(entries, lengths), handle(value), tile.dtype).reshape(lengths)
    inside = record(_lang.full, [], True, Dtype.bool)
    for axis, (run, length) in enumerate(runs):
        offset = along(record(_lang.iota, [tile.shape[axis]], 0), axis, tile.ndim) - run.start
        source = offset // run.step
        inside &= (source >= 0) & (source < length) & (source * run.step == offset)
        if length > 1:
            part = record(_lang.gather, handle(part), handle(source), axis)
    return elementwise("where", inside, part, tile)
