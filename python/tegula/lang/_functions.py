"""The functions on tiles. include/tegula/lang.h and lang_library.h define them."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, overload

from .._core import Dtype, Target, _lang
from . import _linear
from ._quantized import QuantizedTile, dot_quantized
from ._recording import Region, current, pin, refuse
from ._runtime import callee
from ._tile import ShapeLike, Tile, TileLike, elementwise, handle, handles, optional_handle, record, static_shape
from ._view import View

type Combiner = Callable[[list[Tile], list[Tile]], Sequence[TileLike]]


def _grid_query(name: str, axis: int) -> Tile:
    result = record(getattr(_lang, name), axis)
    result._form = _linear.term((name, axis))
    return result


def block_id(axis: int) -> Tile:
    return _grid_query("block_id", axis)


def grid_size(axis: int) -> Tile:
    return _grid_query("grid_size", axis)


def target() -> Target:
    """What the device can do, for choosing tile sizes."""
    pin()
    return _lang.target()


def hint(
    *, threads: int = 0, stages: int = 0, persistent: bool = False, prefetch: bool = False, cluster: int = 0
) -> None:
    """Wishes about the schedule, which a back end may ignore. 0 leaves the choice to the compiler."""
    pin()
    _lang.hint(threads, stages, persistent, prefetch, cluster)


def full(shape: ShapeLike, value: TileLike, dtype: Dtype | str) -> Tile:
    return record(_lang.full, static_shape(shape), handle(value), dtype)


def zeros(shape: ShapeLike, dtype: Dtype | str) -> Tile:
    return full(shape, 0, dtype)


def iota(shape: ShapeLike, axis: int = 0) -> Tile:
    """Each element's position along `axis`, as int32."""
    return record(_lang.iota, static_shape(shape), axis)


def broadcast_to(x: TileLike, shape: ShapeLike) -> Tile:
    return record(_lang.broadcast_to, handle(x), static_shape(shape))


def reshape(x: TileLike, shape: ShapeLike) -> Tile:
    return record(_lang.reshape, handle(x), static_shape(shape))


def expand_dims(x: TileLike, axis: int) -> Tile:
    return record(_lang.expand_dims, handle(x), axis)


def transpose(x: Tile, axes: Sequence[int] = ()) -> Tile:
    """Permutes the axes; by default, reverses them."""
    return record(_lang.transpose, handle(x), static_shape(axes))


def slice(x: Tile, start: ShapeLike, shape: ShapeLike) -> Tile:
    return record(_lang.slice, handle(x), static_shape(start), static_shape(shape))


def concat(tiles: Sequence[Tile], axis: int = 0) -> Tile:
    return record(_lang.concat, handles(tiles), axis)


def gather(x: Tile, positions: TileLike, axis: int = 0) -> Tile:
    """As NumPy's `take_along_axis`, with positions clamped to the axis."""
    return record(_lang.gather, handle(x), handle(positions), axis)


def astype(x: TileLike, dtype: Dtype | str) -> Tile:
    return x.astype(dtype) if isinstance(x, Tile) else full((), x, dtype)


def bitcast(x: TileLike, dtype: Dtype | str) -> Tile:
    return record(_lang.bitcast, handle(x), dtype)


def where(condition: TileLike, x: TileLike, y: TileLike) -> Tile:
    return elementwise("where", condition, x, y)


def fma(x: TileLike, y: TileLike, z: TileLike) -> Tile:
    return elementwise("fma", x, y, z)


def _named[Function: Callable[..., Any]](name: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = name
    return function


def _unary(name: str) -> Callable[[TileLike], Tile]:
    return _named(name, lambda x, /: elementwise(name, x))


def _binary(name: str) -> Callable[[TileLike, TileLike], Tile]:
    return _named(name, lambda x, y, /: elementwise(name, x, y))


abs, floor, ceil, round, trunc = map(_unary, ["abs", "floor", "ceil", "round", "trunc"])
sqrt, rsqrt, exp, exp2, fast_exp2, expm1 = map(_unary, ["sqrt", "rsqrt", "exp", "exp2", "fast_exp2", "expm1"])
log, log2, log1p, sin, cos, tanh, erf = map(_unary, ["log", "log2", "log1p", "sin", "cos", "tanh", "erf"])
sigmoid, isnan, isinf, isfinite = map(_unary, ["sigmoid", "isnan", "isinf", "isfinite"])
pow, minimum, maximum, floor_divide, remainder = map(
    _binary, ["pow", "minimum", "maximum", "floor_divide", "remainder"]
)


@overload
def cdiv(x: int, y: int, /) -> int: ...
@overload
def cdiv(x: Tile, y: Tile | int, /) -> Tile: ...
@overload
def cdiv(x: int, y: Tile, /) -> Tile: ...
def cdiv(x: Tile | int, y: Tile | int, /) -> Tile | int:
    """The quotient of two integers, rounded up. Plain numbers give one, also outside a kernel, as for its grid."""
    return elementwise("cdiv", x, y) if isinstance(x, Tile) or isinstance(y, Tile) else x // y + (x % y != 0)


def dot(
    a: Tile | QuantizedTile, b: Tile | QuantizedTile, sum: TileLike | None = None, *, precision: str = "full"
) -> Tile:
    """`sum + a @ b` for `a` [..., m, k] and `b` [..., k, n]. It accumulates in float32 or int32 at least.

    With `precision="tf32"`, matrix units may take float32 operands, and use only their first 11 bits.
    """
    if isinstance(a, QuantizedTile) or isinstance(b, QuantizedTile):
        if precision != "full":
            refuse(f"dot: the precision {precision!r} needs plain tiles; use `dequantize`")
        return dot_quantized(a, b, sum)
    return record(_lang.dot, handle(a), handle(b), optional_handle(sum), precision)


class _Reduction(Protocol):
    def __call__(self, x: Tile, /, axis: int | None = None, keepdims: bool = False) -> Tile: ...


def _reduction(name: str) -> _Reduction:
    def reduction(x: Tile, /, axis: int | None = None, keepdims: bool = False) -> Tile:
        return record(getattr(_lang, name), handle(x), axis, keepdims)

    return _named(name, reduction)


sum, prod, max, min = map(_reduction, ["sum", "prod", "max", "min"])
argmax, argmin = map(_reduction, ["argmax", "argmin"])


def _combining(function: Callable[..., Any], tiles: Sequence[Tile], combine: Combiner, *options: object) -> list[Tile]:
    def combine_values(a: list[_lang.Value], b: list[_lang.Value]) -> list[Any]:
        # The builder opens the region; this one only keeps its tiles from being used afterwards.
        region = Region()
        region.is_open = True
        current().regions.append(region)
        combined = handles(callee(combine)([Tile(x) for x in a], [Tile(x) for x in b]))
        pin().regions.pop().is_open = False
        return combined

    pin()
    return [Tile(value) for value in function(handles(tiles), combine_values, *options)]


def reduce(tiles: Sequence[Tile], combine: Combiner, axis: int | None = None, keepdims: bool = False) -> list[Tile]:
    """`combine` makes one tuple of two, with elementwise maths. It must be associative and commutative."""
    return _combining(_lang.reduce, tiles, combine, axis, keepdims)


def scan(tiles: Sequence[Tile], combine: Combiner, axis: int = -1) -> list[Tile]:
    """The inclusive scan. `combine` must be associative, and gets the earlier tuple first."""
    return _combining(_lang.scan, tiles, combine, axis)


def cumsum(x: Tile, axis: int = -1) -> Tile:
    return record(_lang.cumsum, handle(x), axis)


class _Scatter(Protocol):
    def __call__(self, x: Tile, positions: TileLike, values: TileLike, axis: int = 0) -> Tile: ...


def _scatter(name: str) -> _Scatter:
    def scatter(x: Tile, positions: TileLike, values: TileLike, axis: int = 0) -> Tile:
        """The reverse of `gather`: each of `values` meets `x` at its position, unless that is outside the axis."""
        return record(getattr(_lang, name), *handles([x, positions, values]), axis)

    return _named(name, scatter)


scatter_add, scatter_mul = map(_scatter, ["scatter_add", "scatter_mul"])
scatter_max, scatter_min = map(_scatter, ["scatter_max", "scatter_min"])


def argsort(keys: Tile, axis: int = -1, *, descending: bool = False, bits: int | None = None) -> Tile:
    """The int32 positions that sort `keys`, stably. With `bits`, only that many of an integer's lowest count."""
    return record(_lang.argsort, handle(keys), axis, descending, bits)


def sort(tiles: Sequence[Tile], axis: int = -1, *, descending: bool = False, bits: int | None = None) -> list[Tile]:
    """Sorts the first tile, and moves the elements of the others along with it."""
    pin()
    return [Tile(value) for value in _lang.sort(handles(tiles), axis, descending, bits)]


def _draw(name: str, key: View | TileLike, positions: TileLike, dtype: Dtype | str) -> Tile:
    return record(getattr(_lang, name), key._view if isinstance(key, View) else handle(key), handle(positions), dtype)


def random_bits(key: View | TileLike, positions: TileLike, dtype: Dtype | str = Dtype.uint32) -> Tile:
    """The unsigned integers that `tegula.random.bits` gives at `positions`. `key` is a key, or the seed of one."""
    return _draw("random_bits", key, positions, dtype)


def random_uniform(key: View | TileLike, positions: TileLike, dtype: Dtype | str = Dtype.float32) -> Tile:
    """The floats in [0, 1) that `tegula.random.uniform` gives at `positions`. `key` is a key, or the seed of one."""
    return _draw("random_uniform", key, positions, dtype)


def random_normal(key: View | TileLike, positions: TileLike, dtype: Dtype | str = Dtype.float32) -> Tile:
    """The floats that `tegula.random.normal` gives at `positions`. `key` is a key, or the seed of one."""
    return _draw("random_normal", key, positions, dtype)


def check(condition: TileLike, message: str, *values: TileLike) -> None:
    """Raises `out_of_range` on the host if `condition` is false anywhere. Each "{}" shows one of two integers."""
    pin()
    _lang.check(handle(condition), message, handles(values))


def assume_multiple(x: TileLike, divisor: int) -> Tile:
    """`x`, which the caller promises is a multiple of `divisor`. It lets loads and stores move whole vectors."""
    return record(_lang.assume_multiple, handle(x), divisor)


def print(message: str, *values: TileLike) -> None:
    """Each block that reaches it writes a line. Each "{}" shows the next of `values`, and those left over follow."""
    pin()
    _lang.print(message, handles(values))
