"""Views of device memory, whose subscripts load and store."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._core import Dtype, _lang
from . import _linear
from ._recording import Copy, pin, refuse
from ._tile import (
    Position,
    Run,
    ShapeLike,
    Tile,
    TileLike,
    along,
    elementwise,
    entries_of,
    form_of,
    handle,
    handles,
    optional_handle,
    position,
    record,
    run_of,
    static_shape,
)


class Place(NamedTuple):
    """The elements of a view that `load` would read."""

    view: "View"
    origin: Sequence[TileLike]
    shape: Sequence[int]


class Loaded(Tile):
    """The tile that a view's subscript gives. An atomic takes its place instead, and then nothing is loaded."""

    __slots__ = ("place",)

    def __init__(self, place: Place) -> None:
        super().__init__(load(*place)._value)
        self.place = place
        if not place.view._writable:
            self._form = _linear.term((place.view, *place.shape, *map(form_of, place.origin)))
        elif place.shape:
            self._copy = Copy()


class View:
    """A strided array in device memory, with sizes that are known at run time.

    A subscript whose slices all have a fixed length loads a tile, or stores one. Any other gives a smaller view.
    """

    __module__ = "tegula.lang"
    __slots__ = ("_view", "_writable", "dtype", "ndim")
    __array_ufunc__ = None

    def __init__(self, view: _lang.View, writable: bool) -> None:
        self._view = view
        self._writable = writable
        self.dtype: Dtype = view.dtype()
        self.ndim: int = view.ndim()

    @property
    def shape(self) -> tuple[Tile, ...]:
        sizes = tuple(record(self._view.size, axis) for axis in range(self.ndim))
        for axis, size in enumerate(sizes):
            size._form = _linear.term((self, "size", axis))
        return sizes

    def narrow(self, axis: int, start: TileLike, extent: TileLike, step: TileLike = 1) -> "View":
        """`extent` positions along `axis`, `step` apart, from `start`; cut to what the view holds."""
        pin()
        return View(self._view.narrow(axis, *handles([start, extent, step])), self._writable)

    def reinterpret(self, dtype: Dtype | str) -> "View":
        """The same bytes as another dtype. If its size differs, the last axis must have stride 1, and is scaled."""
        pin()
        return View(self._view.reinterpret(dtype), self._writable)

    def __getitem__(self, key: Any, /) -> Any:
        entries = self._entries(key)
        place = self._place(entries)
        return self._smaller(entries) if place is None else Loaded(place)

    def __setitem__(self, key: Any, value: TileLike, /) -> None:
        place = self._place(self._entries(key))
        if place is None:
            refuse("a store needs a position, or a slice of fixed length such as i : i + 16, on every axis")
        store(self, place.origin, record(_lang.full, place.shape, handle(value), self.dtype))

    def __iter__(self) -> NoReturn:
        refuse("a view's length is not known until the kernel runs; loop over range(view.shape[0])")

    def __bool__(self) -> NoReturn:
        refuse("a view has no truth; load an element of it")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, View | None):
            refuse("a view cannot be compared; load a tile from it, with slices of fixed length")
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<view of {self.dtype} with {self.ndim} axes>"

    def _entries(self, key: Any) -> list[Position | Run]:
        entries = [run_of(e) if isinstance(e, slice) else position(e) for e in entries_of(key, self.ndim)]
        for entry in entries:
            if any(isinstance(part, int) and part < 0 for part in (entry if isinstance(entry, Run) else [entry])):
                refuse("a view does not count from its end: subtract from its shape, or use load to start before it")
        return entries

    def _place(self, entries: list[Position | Run]) -> Place | None:
        """As in PyTorch, index tiles broadcast; their axes come first unless no slice parts them."""
        pickers = [i for i, entry in enumerate(entries) if isinstance(entry, Tile) and entry.shape]
        runs = {i: entry for i, entry in enumerate(entries) if isinstance(entry, Run)}
        lengths = {i: length for i, run in runs.items() if (length := run.length()) is not None}
        if len(lengths) < len(runs):
            return None
        shapes = [entry.shape for entry in entries if isinstance(entry, Tile)]
        try:
            picked = np.broadcast_shapes(*shapes)
        except ValueError:
            refuse(f"index tiles of shapes {shapes} do not broadcast")
        together = bool(pickers) and not any(pickers[0] < i < pickers[-1] for i in runs)
        first = sum(i < pickers[0] for i in runs) if together else 0
        shape = list(lengths.values())
        shape[first:first] = picked

        # A scalar origin starts a run along the tile's axis that is as far from the end. Anything else needs positions.
        origin: list[TileLike] = []
        for i, entry in enumerate(entries):
            spanned = len(shape) - len(entries) + i
            if isinstance(entry, Run):
                axis = list(runs).index(i)
                axis += len(picked) if axis >= first else 0
                plain = axis == spanned and entry.step == 1
                origin.append(entry.start if plain else along(entry.positions(shape[axis]), axis, len(shape)))
            elif isinstance(entry, Tile) and entry.shape:
                after = len(shape) - first - len(picked)
                origin.append(entry.reshape([1] * (len(shape) - after - entry.ndim) + [*entry.shape] + [1] * after))
            else:
                origin.append(entry if spanned < 0 else record(_lang.broadcast_to, handle(entry), [1] * len(shape)))
        return Place(self, origin, shape)

    def _smaller(self, entries: list[Position | Run]) -> "View":
        view, axis = self, 0
        for entry in entries:
            if not isinstance(entry, Run):
                if axis > 0 or (isinstance(entry, Tile) and entry.shape):
                    refuse("a slice without a fixed length gives a view, which takes only scalars, before its slices")
                pin()
                view = View(view._view.at(handle(entry)), self._writable)
                continue
            start, stop, step = entry
            if stop is not None or any(isinstance(part, Tile) for part in entry) or (start, step) != (0, 1):
                length: TileLike | None = entry.length()
                if length is None:
                    span = (view.shape[axis] if stop is None else stop) - start
                    length = elementwise("floor_divide", span + step - 1, step)
                view = view.narrow(axis, start, length, step)
            axis += 1
        return view


def view_handle(name: str, view: View) -> _lang.View:
    if not isinstance(view, View):
        refuse(f"{name}: expected a view, not {view!r}")
    return view._view


def _origin(origin: TileLike | Sequence[TileLike]) -> list[Any]:
    return handles(origin if isinstance(origin, Sequence) else [origin])


def load(
    view: View,
    origin: TileLike | Sequence[TileLike],
    shape: ShapeLike = (),
    *,
    mask: TileLike | None = None,
    fill: TileLike | None = None,
) -> Tile:
    """The tile of `shape` at `origin`, which may be negative. Outside the view or the mask it holds `fill`, or 0."""
    options = optional_handle(mask), optional_handle(fill)
    return record(_lang.load, view_handle("load", view), _origin(origin), static_shape(shape), *options)


def store(view: View, origin: TileLike | Sequence[TileLike], value: TileLike, *, mask: TileLike | None = None) -> None:
    """Converts `value` to the view's dtype. Elements outside the view or the mask are skipped."""
    target = view_handle("store", view)
    if not view._writable:
        refuse("store: the view is an input, which is read-only; pass it as tegula.inout(array)")
    pin()
    _lang.store(target, _origin(origin), handle(value), optional_handle(mask))
