"""The atomics. `dst` is a view, or a view's subscript: `counts[i]`, `x[i, j : j + 2]`, `x[rows]`."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, get_args

from .._core import _lang
from .._error import Error
from ._recording import pin, refuse
from ._tile import Tile, TileLike, handle, handles, optional_handle
from ._view import Loaded, View

MemoryOrder = Literal["relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst"]
type Elements = View | Tile
type Values = View | TileLike


class UnknownMemoryOrder(Error, KeyError):
    __module__ = "tegula.lang"


def _atomic(
    name: str,
    dst: Elements,
    operands: Sequence[Values],
    memory_order: MemoryOrder,
    mask: TileLike | None,
    return_prev: bool = False,
    use_tma: bool = False,
) -> Any:
    orders = get_args(MemoryOrder)
    if not isinstance(memory_order, str) or memory_order not in orders:
        refuse(f"{name}: memory_order must be one of {orders}, not {memory_order!r}", UnknownMemoryOrder)
    if isinstance(dst, View):
        view, origin, shape = dst, None, []
    elif isinstance(dst, Loaded):
        view, origin, shape = dst.place.view, handles(dst.place.origin), list(dst.place.shape)
    else:
        refuse(f"{name}: works on a view or on its subscript, such as counts[i], not on {dst!r}")
    values = [x._view if isinstance(x, View) and name != "atomic_cas" else handle(x) for x in operands]
    options = optional_handle(mask), orders.index(memory_order), bool(return_prev), bool(use_tma)
    pin()
    previous = _lang.atomic(name, view._view, origin, shape, values, *options)
    return None if previous is None else Tile(previous)


def _neighbours(width: int, dst: Elements, value: Values) -> tuple[Elements, list[Values]]:
    """One element of a view stands for those that start there."""
    if isinstance(dst, Loaded) and not dst.shape:
        dst = Loaded(dst.place._replace(shape=[width]))
    if isinstance(value, Loaded) and not value.shape:
        value = Loaded(value.place._replace(shape=[width]))
    return dst, [value]


def atomic_add(
    dst: Elements,
    value: Values,
    memory_order: MemoryOrder = "relaxed",
    return_prev: bool = False,
    use_tma: bool = False,
    *,
    mask: TileLike | None = None,
) -> Any:
    """Gives the previous values, with `return_prev`. `use_tma` adds by TMA, where it can."""
    return _atomic("atomic_add", dst, [value], memory_order, mask, return_prev, use_tma)


def atomic_max(
    dst: Elements,
    value: Values,
    memory_order: MemoryOrder = "relaxed",
    return_prev: bool = False,
    *,
    mask: TileLike | None = None,
) -> Any:
    """NaN wins, and -0 is below +0."""
    return _atomic("atomic_max", dst, [value], memory_order, mask, return_prev)


def atomic_min(
    dst: Elements,
    value: Values,
    memory_order: MemoryOrder = "relaxed",
    return_prev: bool = False,
    *,
    mask: TileLike | None = None,
) -> Any:
    """NaN wins, and -0 is below +0."""
    return _atomic("atomic_min", dst, [value], memory_order, mask, return_prev)


def atomic_addx2(
    dst: Elements,
    value: Values,
    return_prev: bool = False,
    *,
    memory_order: MemoryOrder = "relaxed",
    mask: TileLike | None = None,
) -> Any:
    """Adds adjacent pairs along the last axis, each as one instruction where the device has it."""
    return _atomic("atomic_addx2", *_neighbours(2, dst, value), memory_order, mask, return_prev)


def atomic_addx4(
    dst: Elements,
    value: Values,
    return_prev: bool = False,
    *,
    memory_order: MemoryOrder = "relaxed",
    mask: TileLike | None = None,
) -> Any:
    """Adds adjacent fours along the last axis, each as one instruction where the device has it."""
    return _atomic("atomic_addx4", *_neighbours(4, dst, value), memory_order, mask, return_prev)


def atomic_load(src: Elements, memory_order: MemoryOrder = "seq_cst", *, mask: TileLike | None = None) -> Tile:
    loaded: Tile = _atomic("atomic_load", src, [], memory_order, mask)
    return loaded


def atomic_store(
    dst: Elements, src: Values, memory_order: MemoryOrder = "seq_cst", *, mask: TileLike | None = None
) -> None:
    _atomic("atomic_store", dst, [src], memory_order, mask)


def atomic_cas(
    dst: Elements,
    expected: TileLike,
    value: TileLike,
    memory_order: MemoryOrder = "relaxed",
    *,
    mask: TileLike | None = None,
) -> Tile:
    """Writes `value` where the element has the bits of `expected`. Gives the previous values."""
    previous: Tile = _atomic("atomic_cas", dst, [expected, value], memory_order, mask)
    return previous


class _Update(Protocol):
    def __call__(
        self, dst: Elements, value: Values, memory_order: MemoryOrder = "relaxed", *, mask: TileLike | None = None
    ) -> Tile: ...


def _update(name: str) -> _Update:
    def update(
        dst: Elements, value: Values, memory_order: MemoryOrder = "relaxed", *, mask: TileLike | None = None
    ) -> Tile:
        """Gives the previous values."""
        previous: Tile = _atomic(name, dst, [value], memory_order, mask)
        return previous

    update.__name__ = update.__qualname__ = name
    return update


atomic_exchange = _update("atomic_exchange")
atomic_and = _update("atomic_and")
atomic_or = _update("atomic_or")
atomic_xor = _update("atomic_xor")
