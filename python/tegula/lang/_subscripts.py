"""What a subscript picks, and the parts of tiles."""

import operator
from typing import Any, NamedTuple

import numpy as np

from .._core import Dtype, _lang
from . import _linear
from ._recording import refuse
from ._tile import INTEGERS, Tile, TileLike, elementwise, form_of, handle, record

type Position = Tile | int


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


def part_of(tile: Tile, key: Any) -> Tile:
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
