"""Views, copies, and reading and writing by index."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from .. import _core as tg
from .._core import Dtype, Tensor
from ._memory import inverse, is_dense, memory_order
from ._table import Function, Site, along, define, lowers, pull_back, unsupported

Indices = Sequence[Tensor | None]


def _expand(x: Tensor, shape: Sequence[int], *, implicit: bool = False) -> Tensor:
    return tg.broadcast_to(x, [x.shape[i - len(shape)] if extent == -1 else extent for i, extent in enumerate(shape)])


def _squeeze(x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    chosen = range(x.ndim) if axes is None or x.ndim == 0 else [axes] if isinstance(axes, int) else axes
    return tg.squeeze(x, [axis for axis in chosen if x.shape[axis] == 1])


def _broadcast_in_dim(x: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    extents = dict(zip(axes, x.shape, strict=True))
    return tg.broadcast_to(x.reshape([extents.get(axis, 1) for axis in range(len(shape))]), shape)


def _concat(site: Site, parts: Sequence[Tensor], axis: int) -> Tensor:
    kept = [x for x in parts if x.shape != (0,)] or parts  # PyTorch passes over those, whatever the rank.
    return tg.concat([x.astype(site.dtype) for x in kept], axis)


def _bitcast(site: Site, x: Tensor, dtype: object) -> Tensor:
    if site.dtype.itemsize != x.dtype.itemsize:
        raise unsupported("a view as a dtype of another size")
    return tg.bitcast(x, site.dtype)


define(
    {
        "alias clone lift_fresh_copy _to_copy prims.convert_element_type prims.device_put": lambda x, *_: x,
        "detach": tg._stop_gradient,
        "copy": lambda target, x, non_blocking: tg.broadcast_to(x, target.shape),
        "view.default _unsafe_view": tg.reshape,
        "permute": tg.permute_dims,
        "t": lambda x: x.T if x.ndim == 2 else x,
        "transpose.int": lambda x, a, b: tg.swapaxes(x, a, b) if x.ndim else x,
        "expand": _expand,
        "prims.broadcast_in_dim": _broadcast_in_dim,
        "squeeze": _squeeze,
        "unsqueeze": tg.expand_dims,
        "slice.Tensor": lambda x, axis, start, stop, step: along(x, axis, slice(start, stop, step)),
        "select.int": along,
        "split_with_sizes": lambda x, sizes, axis: tg.split(x, list(itertools.accumulate(sizes))[:-1], axis),
        "flip prims.rev": lambda x, axes: tg.flip(x, axes) if x.ndim else x,
        "repeat": tg.tile,
        "tril": tg.tril,
        "triu": tg.triu,
        "sym_size.int": lambda x, axis: x.shape[axis],
        "sym_numel": lambda x: x.size,
    }
)
define({"cat": _concat, "view.dtype": _bitcast}, site=True)


@lowers("constant_pad_nd")
def _pad(x: Tensor, widths: Sequence[int], value: float, mode: str = "constant") -> Tensor:
    """The widths start with the last axis, and negative ones crop."""
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2], strict=True))
    padded = tg.pad(x, [(max(before, 0), max(after, 0)) for before, after in pairs], mode, constant_values=value)
    return padded[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]


@lowers("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def _edge_pad_backward(g: Tensor, x: Tensor, widths: Sequence[int]) -> Tensor | None:
    return pull_back(lambda x: _pad(x, widths, 0, "edge"), [x], [True], g)[0]


@lowers("slice_scatter")
def _slice_scatter(target: Tensor, x: Tensor, axis: int, start: int | None, stop: int | None, step: int) -> Tensor:
    axis %= target.ndim
    start, stop, step = slice(start, stop, step).indices(target.shape[axis])
    x = x.astype(target.dtype)
    if x.size == 0:
        return target
    if step > 1:
        return tg.scatter(target, tg.arange(start, stop, step, device=x.device), x, axis, "drop")
    parts = along(target, axis, slice(start)), x, along(target, axis, slice(stop, None))
    return x if x.shape == target.shape else tg.concat([part for part in parts if part.size], axis)


def _strided_places(x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    places = tg.full((), offset, device=x.device)
    for extent, stride in zip(shape, strides, strict=True):
        places = places[..., None] + tg.arange(extent, device=x.device) * stride
    return places


def _as_in_memory(site: Site, x: Tensor, offset: int | None) -> Tensor:
    """`x` with its axes in the order that they would have in PyTorch's memory."""
    start = site.example.storage_offset()
    if not is_dense(site.example) or (offset is not None and not (isinstance(start, int) and start == 0)):
        raise unsupported("a view by strides of a part of a tensor")
    return tg.permute_dims(x, memory_order(site.example))


@lowers("as_strided", site=True)
def _as_strided(site: Site, x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None) -> Tensor:
    return tg.take(_as_in_memory(site, x, offset), _strided_places(x, shape, strides, offset or 0))


@lowers("as_strided_scatter", site=True)
def _as_strided_scatter(
    site: Site, target: Tensor, x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None
) -> Tensor:
    memory, places = _as_in_memory(site, target, offset), _strided_places(x, shape, strides, offset or 0)
    written = tg.scatter(memory.reshape(-1), places.reshape(-1), x.reshape(-1))
    return tg.permute_dims(written.reshape(memory.shape), inverse(memory_order(site.example)))


def _diagonal_indices(x: Tensor, offset: int, rows: int, columns: int) -> tuple[list[int], list[Tensor]]:
    """An order of the axes that starts with those two, and the indices into them."""
    top, left = max(-offset, 0), max(offset, 0)
    steps = tg.arange(max(min(x.shape[rows] - top, x.shape[columns] - left), 0), device=x.device)
    pair = [rows % x.ndim, columns % x.ndim]
    return pair + [axis for axis in range(x.ndim) if axis not in pair], [steps + top, steps + left]


@lowers("diagonal.default")
def _diagonal(x: Tensor, offset: int, rows: int, columns: int) -> Tensor:
    order, indices = _diagonal_indices(x, offset, rows, columns)
    return tg.permute_dims(_index(tg.permute_dims(x, order), indices), [*range(1, x.ndim - 1), 0])


@lowers("diagonal_scatter")
def _diagonal_scatter(target: Tensor, x: Tensor, offset: int, rows: int, columns: int) -> Tensor:
    order, indices = _diagonal_indices(target, offset, rows, columns)
    updates = tg.permute_dims(x, [x.ndim - 1, *range(x.ndim - 1)])
    return tg.permute_dims(_index_put(tg.permute_dims(target, order), indices, updates, False), inverse(order))


@lowers("unfold")
def _unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.ndim
    windows = tg.take(
        x, _strided_places(x, [(x.shape[axis] - size) // step + 1, size], [step, 1], 0), axis, mode="drop"
    )
    return tg.permute_dims(windows, [*range(axis + 1), *range(axis + 2, windows.ndim), axis + 1])


def _from_start(indices: Tensor, extent: int) -> Tensor:
    """Where PyTorch refuses negative indices. Ours would count them from the end."""
    return tg.where(indices < 0, extent, indices)


@lowers("embedding")
def _embedding(table: Tensor, ids: Tensor, padding: int, scales_gradient: bool, sparse: bool) -> Tensor:
    rows = tg.take(table, _from_start(ids, len(table)), 0)
    if scales_gradient:
        counts, fixed = tg.take(tg.bincount(ids.reshape(-1), length=len(table)), ids), tg._stop_gradient(rows)
        rows = tg.where(tg.isfinite(rows), fixed + (rows - fixed) / counts[..., None], rows)
    return rows if padding < 0 else tg.where((ids == padding)[..., None], tg._stop_gradient(rows), rows)


@lowers("index_select")
def _index_select(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    rows = x if x.ndim else x[None]
    taken = tg.take(rows, _from_start(indices.reshape(-1), rows.shape[axis]), axis)
    return taken if x.ndim else taken[0]


@lowers("gather")
def _gather(x: Tensor, axis: int, indices: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if indices.size == 0:
        return tg.zeros_like(indices, dtype=x.dtype)
    if x.ndim == 0 or indices.ndim == 0:
        return _gather(x.reshape(-1), 0, indices.reshape(-1)).reshape(indices.shape)
    part = x[tuple(slice(None if i == axis % x.ndim else extent) for i, extent in enumerate(indices.shape))]
    return tg.take_along_axis(part, _from_start(indices, x.shape[axis]), axis)


def _scatter(combine: Function, target: Tensor, axis: int, indices: Tensor, x: Tensor | float) -> Any:
    if target.ndim == 0 or indices.ndim == 0:
        flat = x.reshape(-1) if isinstance(x, Tensor) else x
        return _scatter(combine, target.reshape(-1), 0, indices.reshape(-1), flat).reshape(target.shape)
    if isinstance(x, Tensor):
        updates = x[tuple(map(slice, indices.shape))]
    else:
        updates = tg.full_like(indices, x, dtype=target.dtype)
    return combine(target, _from_start(indices, target.shape[axis]), updates, axis)


define(
    {
        "scatter.src scatter.value": functools.partial(_scatter, tg.scatter),
        "scatter_add": functools.partial(_scatter, tg.scatter_add),
    }
)


@lowers("scatter_reduce.two")
def _scatter_reduce(target: Tensor, axis: int, indices: Tensor, x: Tensor, how: str, *, include_self: bool) -> Any:
    combine = {"prod": tg.scatter_mul, "amax": tg.scatter_max, "amin": tg.scatter_min}.get(how, tg.scatter_add)
    if not include_self:  # Any update will do as the start of an extreme.
        target = _scatter(tg.scatter, target, axis, indices, {"sum": 0, "mean": 0, "prod": 1}.get(how, x))
    combined = _scatter(combine, target, axis, indices, x)
    if how != "mean":
        return combined
    counts = tg.full_like(target, int(include_self), dtype=Dtype.int32)
    counts = tg.maximum(_scatter(tg.scatter_add, counts, axis, indices, 1), 1)
    return combined / counts if "float" in x.dtype.name else combined // counts


@lowers("masked_scatter")
def _masked_scatter(target: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = tg.broadcast_to(mask, tg.broadcast_shapes(target.shape, mask.shape))
    if source.size == 0:
        return tg.broadcast_to(target, mask.shape)
    places = tg.where(mask, tg.cumsum(mask).reshape(mask.shape) - 1, 0)
    return tg.where(mask, tg.take(source, places), target)


@lowers("masked_scatter_backward")
def _masked_scatter_backward(g: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    chosen = tg.broadcast_to(mask, g.shape).reshape(-1)
    places, blank = (
        tg.where(chosen, tg.cumsum(chosen) - 1, -1),
        tg.zeros(math.prod(shape), dtype=g.dtype, device=g.device),
    )
    return tg.scatter(blank, places, g.reshape(-1), mode="drop").reshape(shape)


class _Selection:
    """Indices into several axes as one, into the first axis of `rows`."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in (Dtype.bool, Dtype.uint8) for index in given.values()):
            raise unsupported("indexing by a mask, whose result's size depends on values,")
        axes = list(given)
        self.order = axes + [axis for axis in range(x.ndim) if axis not in given]
        self.moved = tg.permute_dims(x, self.order)
        count = math.prod(self.moved.shape[: len(axes)])
        self.rows = self.moved.reshape(count, *self.moved.shape[len(axes) :])
        self.places = given[axes[0]]
        if len(axes) > 1:
            places, is_inside = tg.zeros((), dtype=Dtype.int64, device=x.device), tg.full((), True, device=x.device)
            for axis, index in given.items():
                extent = x.shape[axis]
                places = places * extent + tg.where(index < 0, index + extent, index)
                is_inside = is_inside & (index >= -extent) & (index < extent)
            self.places = tg.where(is_inside, places, count)
        # As in NumPy, the axes of the indices stay in place only if they index neighbours.
        rank, before = self.places.ndim, axes[0] if axes[-1] - axes[0] < len(axes) else 0
        self.shape = (*self.places.shape, *self.rows.shape[1:])
        self.result_order = [*range(rank, rank + before), *range(rank), *range(rank + before, len(self.shape))]


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(x: Tensor, indices: Indices) -> Tensor:
    selection = _Selection(x, indices)
    return tg.permute_dims(tg.take(selection.rows, selection.places, 0), selection.result_order)


@lowers("index_put _unsafe_index_put")
def _index_put(target: Tensor, indices: Indices, x: Tensor, accumulate: bool) -> Tensor:
    x, mask = x.astype(target.dtype), indices[-1]
    if x.size == 1 and mask is not None and mask.dtype == Dtype.bool and all(i is None for i in indices[:-1]):
        mask = mask.reshape([*mask.shape, *[1] * (target.ndim - len(indices) + 1 - mask.ndim)])
        return tg.where(mask, target + x.reshape(()) if accumulate else x.reshape(()), target)
    selection = _Selection(target, indices)
    x = x.reshape(x.shape[max(x.ndim - len(selection.shape), 0) :])
    x = tg.broadcast_to(x, [selection.shape[axis] for axis in selection.result_order])
    updates = tg.permute_dims(x, inverse(selection.result_order))
    written = (tg.scatter_add if accumulate else tg.scatter)(
        selection.rows, selection.places.reshape(-1), updates.reshape(selection.places.size, *selection.rows.shape[1:])
    )
    return tg.permute_dims(written.reshape(selection.moved.shape), inverse(selection.order))
