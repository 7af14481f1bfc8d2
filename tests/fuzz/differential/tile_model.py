"""The tile language in NumPy, as docs/kernels.md and docs/atomics.md define it. Blocks run one after another."""

import builtins
import functools
from typing import NamedTuple

import numpy as np

from . import arrays
from .arrays import FLOATS, HALVES, INTEGERS, NARROW, Array, astype, compute, move, require

globals().update(arrays.UNARY, minimum=arrays.BINARY["minimum"], maximum=arrays.BINARY["maximum"])
bitcast, where = arrays.bitcast, arrays.where


class Memory:
    def __init__(self, array):
        self.dtype, self.shape = array.dtype, array.shape
        self.values = array.values.flatten()
        self.added = np.abs(np.nan_to_num(self.values, posinf=0, neginf=0))  # Bounds the sums of atomics.

    def view(self):
        return View(self, np.arange(self.values.size).reshape(self.shape))

    def array(self):
        return Array(self.values.reshape(self.shape), self.dtype)


class View:
    def __init__(self, memory, places):
        self.memory, self.places = memory, places
        self.dtype, self.ndim = memory.dtype, places.ndim
        self.shape = tuple(Array(n, "int32") for n in places.shape)

    def narrow(self, axis, start, extent, step):
        start, extent = int(start), int(extent)
        kept = np.arange(start, self.places.shape[axis], step)[: builtins.max(extent, 0) if start >= 0 else 0]
        return View(self.memory, np.take(self.places, kept, axis))

    def __getitem__(self, key):
        if not isinstance(key, tuple):
            require(self.ndim > 1)
            inside = 0 <= int(key) < len(self.places)
            return View(self.memory, self.places[int(key)] if inside else np.zeros([0] * (self.ndim - 1), int))
        if all(isinstance(entry, builtins.slice) for entry in key):
            shape = [int(entry.stop) - int(entry.start) for entry in key]
            return Elements(self.memory, self.locate([entry.start for entry in key], shape))
        require(len({entry.shape for entry in key}) == 1)
        return Elements(self.memory, self.locate(key, key[0].shape))

    def locate(self, origin, shape, mask=None):
        """The place in memory of each element of a tile, or -1."""
        require(len(origin) == self.ndim and all(n > 0 for n in shape))
        inside = np.broadcast_to(True if mask is None else mask.values, shape)
        index = []
        for axis, entry in enumerate(origin):
            require(not isinstance(entry, Array) or entry.dtype in INTEGERS)
            position = np.asarray(entry.values if isinstance(entry, Array) else entry).astype(np.float64)
            spanned = len(shape) - self.ndim + axis
            if spanned >= 0 and position.ndim <= 1:
                position = position if position.ndim else position + np.arange(shape[spanned])
                position = position.reshape([-1] + [1] * (len(shape) - spanned - 1))
            index.append(np.broadcast_to(position, shape))
            inside = inside & (index[-1] >= 0) & (index[-1] < self.places.shape[axis])
        if not inside.any():
            return np.full(shape, -1)
        return np.where(inside, self.places[tuple(np.where(inside, i, 0).astype(int) for i in index)], -1)


class Elements(NamedTuple):
    memory: Memory
    places: np.ndarray


def _read(memory, places, fill=0):
    values = memory.values[places] if memory.values.size else np.zeros(places.shape)
    return where(Array(places >= 0, "bool"), Array(values, memory.dtype), False if fill == 0 else fill)


def load(view, origin, shape=(), *, mask=None, fill=0):
    return _read(view.memory, view.locate(origin, shape, mask), fill)


def store(view, origin, value, *, mask=None):
    value = astype(value, view.dtype)
    places = view.locate(origin, value.shape, mask)
    places, values = places[places >= 0], value.values[places >= 0]
    view.memory.values[places] = values
    # Of two stores to one place either may win.
    require(not value.slack and np.array_equal(view.memory.values[places], values, equal_nan=True))
    require(len(np.unique(places)) == len(places) or view.dtype not in FLOATS)


def _atomic(function, dst, value, *, mask=None, return_prev=False, use_tma=False):
    memory, value = dst.memory, astype(value, dst.memory.dtype)
    require(not value.slack and (memory.dtype in HALVES or arrays.itemsize(memory.dtype) >= 4))
    places, values = np.broadcast_arrays(dst.places, value.values)
    places = places if mask is None else np.where(np.broadcast_to(mask.values, places.shape), places, -1)
    previous = _read(memory, places)
    places, values = places[places >= 0], values[places >= 0]
    if return_prev:
        require(len(np.unique(places)) == len(places))
        memory.added[places] = np.abs(np.nan_to_num(memory.values[places], posinf=0, neginf=0))
    if function is np.add and memory.dtype in FLOATS:
        finite = np.nan_to_num(values, posinf=0, neginf=0)
        np.add.at(memory.added, places, np.abs(finite))
        require(memory.added.max() < (128 if memory.dtype in HALVES else arrays.LARGEST))
        require(memory.dtype not in HALVES or not (np.append(finite, previous.values) % 0.5 > 0).any())
    if function is None:
        memory.values[places] = values
    else:
        function.at(memory.values, places, values)
    return previous if return_prev else None


atomic_add, atomic_max, atomic_min = (functools.partial(_atomic, f) for f in [np.add, np.maximum, np.minimum])
atomic_and, atomic_or, atomic_xor = (
    functools.partial(_atomic, f) for f in [np.bitwise_and, np.bitwise_or, np.bitwise_xor]
)
atomic_exchange = functools.partial(_atomic, None, return_prev=True)


def hint(**wishes):
    require(wishes["threads"] in (0, 32, 64, 128, 256))


def range(start, stop, step=1):
    require(int(stop) - int(start) <= 200 * step)
    return (Array(i, "int32") for i in builtins.range(int(start), int(stop), step))


def full(shape, value, dtype):
    return broadcast_to(astype(value, dtype) if isinstance(value, Array) else arrays.number(value, dtype), shape)


def iota(shape, axis):
    return broadcast_to(Array(np.indices(shape)[axis], "int32"), shape)


def broadcast_to(x, shape):
    require(all(shape))
    return move(lambda values: np.broadcast_to(values, shape), x)


def reshape(x, shape):
    require(all(n > 0 for n in shape))
    return move(lambda values: values.reshape(shape), x)


def expand_dims(x, axis):
    return move(lambda values: np.expand_dims(values, axis), x)


def transpose(x, axes):
    return move(lambda values: values.transpose(axes), x)


def slice(x, start, shape):
    part = x[tuple(builtins.slice(first, first + n) for first, n in zip(start, shape, strict=True))]
    require(part.shape == shape and all(shape))
    return part


def concat(tiles, axis):
    return move(lambda *parts: np.concatenate(parts, axis), *tiles)


def gather(x, positions, axis):
    require(positions.dtype in INTEGERS)
    clamped = np.clip(positions.values.astype(np.float64), 0, x.shape[axis] - 1).astype(int)
    return move(lambda values: np.take_along_axis(values, clamped, axis), x)


def accumulator_dtype(dtype):
    return "float32" if dtype in NARROW else "int32" if arrays.itemsize(dtype) < 4 else dtype


def _widened(x):
    return astype(x, accumulator_dtype(x.dtype))


def _scatter(function, x, positions, values, axis):
    require(arrays.itemsize(x.dtype) >= 4 and positions.dtype in INTEGERS and positions.shape == values.shape)
    require(np.array_equal(np.delete(x.shape, axis), np.delete(positions.shape, axis)))
    return arrays.scatter(function, x, arrays.places_along(x.shape, positions.values, axis), values)


globals().update({f"scatter_{name}": functools.partial(_scatter, f) for name, f in arrays.COMBINERS.items()})


def fma(x, y, z):
    x, y, z = arrays.meet(x, y, z)
    require(x.dtype != "bool")
    return compute(lambda a, b, c: a * b + c, [x, y, z], x.dtype, adds=True)


def dot(a, b, total=None):
    require(a.dtype == b.dtype != "bool" and a.ndim == b.ndim == 2)
    dtype, shape = accumulator_dtype(a.dtype), (a.shape[0], b.shape[1])
    a, b = _widened(a), _widened(b)
    total = full(shape, 0, dtype) if total is None else total
    require((total.dtype, total.shape) == (dtype, shape))
    return arrays.product(lambda x, y, z: x @ y + z, [a, b, total], dtype)


def _reduction(function, x, axis, keepdims):
    require(function is not np.multiply or x.dtype in INTEGERS)
    x = _widened(x) if function in (np.add, np.multiply) else x
    along = functools.partial(function.reduce, axis=axis, dtype=x.values.dtype, keepdims=keepdims)
    return compute(along, [x], x.dtype, adds=function is np.add)


sum, prod, max, min = (functools.partial(_reduction, function) for function in arrays.COMBINERS.values())


def cumsum(x, axis):
    x = _widened(x)
    return compute(lambda values: np.cumsum(values, axis, values.dtype), [x], x.dtype, adds=True)


def scan(tiles, combine, axis):
    require(len({(x.shape, x.dtype) for x in tiles}) == 1 and tiles[0].dtype in INTEGERS)
    steps = []
    for i in builtins.range(tiles[0].shape[axis]):
        step = [Array(np.take(x.values, [i], axis), x.dtype) for x in tiles]
        steps.append(combine(steps[-1], step) if steps else step)
    return [concat(column, axis) for column in zip(*steps, strict=True)]


def reduce(tiles, combine, axis):
    return [Array(np.take(x.values, -1, axis), x.dtype) for x in scan(tiles, combine, axis)]


def argsort(x, axis, *, descending):
    return Array(arrays.order(x, axis, descending), "int32")


def sort(tiles, axis, *, descending):
    require(len({x.shape for x in tiles}) == 1)
    return [gather(x, argsort(tiles[0], axis, descending=descending), axis) for x in tiles]
