"""Block-scaled and packed operands. include/tegula/quantized.h defines them."""

import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from .._core import _lang
from ._recording import pin, refuse
from ._tile import ShapeLike, Tile, TileLike, handle, handles, optional_handle, record, static_shape
from ._view import View, view_handle

_MATRICES = ("codes", "scales", "zeros", "offsets", "high_bits")


@dataclass(frozen=True, eq=False)
class QuantizedTile:
    """A matrix whose elements are `scale * (code - zero) + offset`, for `dot` or `dequantize`.

    Each element of `codes` holds as many codes of `bits` along `axis` as fit. Each element of `scales`, `zeros` and
    `offsets` serves one block of the matrix.
    """

    codes: Tile
    scales: TileLike | None = None
    _: KW_ONLY
    zeros: TileLike | None = None
    offsets: TileLike | None = None
    bits: int = 8
    encoding: Literal["unsigned", "signed", "e2m1", "e4m3fn", "e5m2"] | None = None
    table: Tile | Sequence[float] | None = None
    interleave: int = 1
    high_bits: Tile | None = None
    axis: int = -1

    @property
    def shape(self) -> tuple[int, ...]:
        pin()
        return tuple(_lang.quantized_shape(_fields(self)))

    @property
    def T(self) -> "QuantizedTile":
        turned: dict[str, Any] = {name: x.T for name in _MATRICES if isinstance(x := getattr(self, name), Tile)}
        return replace(self, **turned, axis={0: 1, 1: 0, -1: 0, -2: 1}.get(self.axis, self.axis))

    def __matmul__(self, other: Tile, /) -> Tile:
        return dot_quantized(self, other, None)

    def __rmatmul__(self, other: Tile, /) -> Tile:
        return dot_quantized(other, self, None)


def _fields(x: QuantizedTile) -> dict[str, Any]:
    if not isinstance(x, QuantizedTile):
        refuse(f"expected a QuantizedTile, not {type(x).__name__}")
    table = x.table if x.table is None or isinstance(x.table, Tile) else record(_lang.lookup_table, list(x.table))
    tiles = {name: optional_handle(getattr(x, name)) for name in _MATRICES}
    numbers = {name: operator.index(getattr(x, name)) for name in ("bits", "interleave", "axis")}
    return tiles | numbers | {"codes": handle(x.codes), "table": optional_handle(table), "encoding": x.encoding}


def load_packed(words: View, type: str, length: int, origin: Sequence[TileLike], shape: ShapeLike) -> QuantizedTile:
    """The tile of `shape` at `origin` of a `PackedTensor` with these `words`, `type` and `length`."""
    view = view_handle("load_packed", words)
    pin()
    fields: dict[str, Any] = _lang.load_packed(view, type, operator.index(length), handles(origin), static_shape(shape))
    tiles: dict[str, Any] = {name: Tile(x) for name, x in fields.items() if isinstance(x, _lang.Value)}
    return QuantizedTile(**fields | tiles)


def dequantize(x: QuantizedTile) -> Tile:
    """The matrix, in float32."""
    return record(_lang.dequantize, _fields(x))


def partial_dots(a: Tile, b: QuantizedTile) -> Tile:
    """The product of `a` [1, k] and `b` [k, n], in the parts that each 16 bytes of codes give: [parts, n]."""
    return record(_lang.partial_dots, handle(a), _fields(b))


def dot_quantized(a: Tile | QuantizedTile, b: Tile | QuantizedTile, sum: TileLike | None) -> Tile:
    plain, quantized = (a, b) if isinstance(b, QuantizedTile) else (b, a)
    if isinstance(plain, QuantizedTile):
        refuse("dot: only one operand may be quantised; give the other as `dequantize(x).astype(dtype)`")
    assert isinstance(quantized, QuantizedTile)
    return record(_lang.dot_quantized, handle(plain), _fields(quantized), quantized is a, optional_handle(sum))
