"""The tensor operators in NumPy."""

import builtins
import functools
import math

import numpy as np

from . import arrays
from .arrays import FLOATS, INTEGERS, NUMBERS, UNSIGNED, Array, astype, compute, elementwise, move, require

SMOOTH = {
    "tanh": np.tanh,
    "sin": np.sin,
    "exp": np.exp,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2,
}
globals().update(arrays.UNARY | arrays.BINARY)
globals().update({name: elementwise(f, FLOATS, continuous=True, rounds=True) for name, f in SMOOTH.items()})
bitcast, where = arrays.bitcast, arrays.where
relu = elementwise(lambda x: np.maximum(x, 0), NUMBERS, continuous=True)
square = elementwise(np.square, NUMBERS, continuous=True)
sign = elementwise(np.sign, NUMBERS)


def _moving(function):
    return lambda x, *options: move(lambda values: function(values, *options), x)


for _name in ["reshape", "permute_dims", "expand_dims", "broadcast_to", "flip", "tile", "pad"]:
    globals()[_name] = _moving(getattr(np, _name))
contiguous = _moving(np.asarray)


def tril(x, k):
    require(x.ndim > 1)
    return _moving(np.tril)(x, k)


def concat(parts, axis):
    return move(lambda *values: np.concatenate(values, axis), *parts)


def full(shape, value, *, dtype, device):
    return _moving(np.broadcast_to)(arrays.number(value, dtype), shape)


def arange(length, *, dtype, device):
    require(dtype != "bool" and (length < 128 or arrays.itemsize(dtype) >= 4))
    return Array(np.arange(length), dtype)


def _positions(indices, length, mode):
    """As int64, with -1 for those that are dropped."""
    require(indices.dtype in INTEGERS and length > 0)
    values = indices.values.astype(np.float64)
    if mode == "drop":
        return np.where((values >= 0) & (values < length), values, -1).astype(int)
    require(((values >= -length) & (values < length)).all())
    return values.astype(int) % length


def _with_zeros(values, axis):
    """Position -1 then gives a zero."""
    return np.concatenate([values, np.zeros_like(np.take(values, [0], axis))], axis)


def take(x, indices, axis, *, mode):
    positions = _positions(indices, x.shape[axis], mode)
    require(x.size * indices.size <= 10**6 * x.shape[axis])
    return move(lambda values: np.take(_with_zeros(values, axis), positions, axis), x)


def take_along_axis(x, indices, axis, *, mode):
    positions = _positions(indices, x.shape[axis], mode)
    return move(lambda values: np.take_along_axis(_with_zeros(values, axis), positions, axis), x)


def update_slice(target, update, offsets):
    def updated(values, part):
        values = values.copy()
        window = values[(*(slice(int(i), int(i) + n) for i, n in zip(offsets, part.shape, strict=True)), ...)]
        require(window.shape == part.shape and builtins.all(int(i) >= 0 for i in offsets) and part.size)
        window[...] = part
        return values

    return move(updated, target, update)


def _scatter(function, target, indices, updates, axis, mode, deterministic):
    require(target.size and (function is not None or deterministic))
    positions = _positions(indices, target.shape[axis], mode)
    if indices.ndim == target.ndim and indices.shape == updates.shape:
        places = arrays.places_along(target.shape, positions, axis)
    else:
        places = np.take(_with_zeros(np.arange(target.size).reshape(target.shape) + 1, axis), positions, axis) - 1
        require(places.shape == updates.shape)
    if function is not None:
        return arrays.scatter(function, target, np.asarray(places), updates)

    def replaced(table, values):
        table = table.copy()
        table.reshape(-1)[places[places >= 0]] = values[places >= 0]
        return table

    return move(replaced, target, updates)


globals().update({f"scatter_{name}": functools.partial(_scatter, f) for name, f in arrays.COMBINERS.items()})
scatter = functools.partial(_scatter, None)


def _summed(x):
    return astype(x, x.dtype if x.dtype in FLOATS else "uint64" if x.dtype in UNSIGNED else "int64")


def _reduction(function, *, prepare=lambda x: x, domain=arrays.DTYPES, gives=None, **options):
    def reduce(x, axis, *, keepdims):
        require(x.dtype in domain)
        x = prepare(x)
        return compute(lambda values: function(values, axis, keepdims=keepdims), [x], gives or x.dtype, **options)

    return reduce


def _logsumexp(x, axis, keepdims):
    largest = x.max(axis, keepdims=True)
    total = np.log(np.exp(x - largest).sum(axis, keepdims=True)) + largest
    return total if keepdims else total.squeeze(axis)


sum = _reduction(np.sum, prepare=_summed, continuous=True, adds=True)
prod = _reduction(np.prod, prepare=_summed, domain=INTEGERS)
max, min = (_reduction(function, continuous=True) for function in (np.max, np.min))
argmax, argmin = (_reduction(function, gives="int64") for function in (np.argmax, np.argmin))
any, all = (_reduction(function, gives="bool") for function in (np.any, np.all))
mean, var, logsumexp = (
    _reduction(f, domain=FLOATS, continuous=True, rounds=True) for f in (np.mean, np.var, _logsumexp)
)


def cumsum(x, axis):
    x = _summed(x)
    return compute(lambda values: np.cumsum(values, axis), [x], x.dtype, continuous=True, adds=True)


def argsort(x, axis, *, descending):
    return Array(arrays.order(x, axis, descending), "int64")


def sort(x, axis, *, descending):
    return _moving(np.take_along_axis)(x, arrays.order(x, axis, descending), axis)


def top_k(x, k, axis, *, largest):
    order = np.take(arrays.order(x, axis, largest), range(k), axis)
    return _moving(np.take_along_axis)(x, order, axis), Array(order, "int64")


def _layer(function, *operands):
    require(len({x.dtype for x in operands}) == 1 and operands[0].dtype in FLOATS and operands[0].ndim)
    return compute(function, operands, operands[0].dtype, continuous=True, rounds=True)


def _softmax(x, axis):
    return np.exp(x - _logsumexp(x, axis, True))


def _normalised(x):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.25)


def softmax(x, axis):
    return _layer(lambda values: _softmax(values, axis), x)


def rms_norm(x, weight, *, eps):
    require(eps == 0.25 and weight.shape == x.shape[-1:])
    return _layer(lambda values, w: _normalised(values) * w, x, weight)


def layer_norm(x, weight, *, eps):
    require(eps == 0.25 and weight.shape == x.shape[-1:])
    return _layer(lambda values, w: _normalised(values - values.mean(-1, keepdims=True)) * w, x, weight)


def attention(q, k, v, *, causal, mask=None, window=None, key_length=None):
    require(q.ndim == 4 and k.shape == v.shape and q.size and k.size and q.shape[0] == k.shape[0])
    require(q.shape[3] <= 512 and q.shape[1] % k.shape[1] == 0 and q.dtype != "float64")
    # Its derivatives are differences of products of keys and values, which cancel in float32 if those are large.
    require(not arrays.is_differentiating() or max(np.abs(k.values).max(), np.abs(v.values).max()) <= 16)
    length = k.shape[2] if key_length is None else key_length.values.reshape(len(q.values), 1, 1, 1)
    key = np.arange(k.shape[2])
    ahead = key - (np.arange(q.shape[2])[:, None] + length - q.shape[2])
    left, right = window or (np.inf, np.inf)
    seen = (key < length) & (ahead >= -left) & (ahead <= (0 if causal else right))
    require(np.all(length <= k.shape[2]) and (mask is None or mask.dtype == "bool"))
    seen = np.broadcast_to(seen & (True if mask is None else mask.values), (*q.shape[:3], k.shape[2]))

    def attend(queries, keys, values):
        keys, values = (np.repeat(x, q.shape[1] // k.shape[1], 1) for x in (keys, values))
        return _softmax(np.where(seen, queries @ keys.mT / math.sqrt(q.shape[3]), -1e9), -1) * seen @ values

    return _layer(attend, q, k, v)


def matmul(a, b):
    require(a.dtype == b.dtype != "bool" and a.ndim and b.ndim and a.size * b.size <= 10**6 * a.shape[-1] ** 2)
    return arrays.product(np.matmul, [a, b], a.dtype)


def grouped_matmul(x, w, ids, *, mode):
    require(x.dtype == w.dtype in FLOATS and (x.ndim, w.ndim, ids.shape) == (2, 3, x.shape[:1]))
    experts = _positions(ids, w.shape[0], mode)

    def multiply(rows, weights):
        return _with_zeros(rows @ weights, 0)[experts, np.arange(len(rows))]

    return arrays.product(multiply, [x, w], x.dtype)


def _windows(values, sizes, stride, padding, dilation, fill=0):
    """As `[batch, channels, *positions, *taps]`."""
    require(stride > 0 and dilation > 0 and builtins.all(sizes) and values.size)
    padded = np.pad(values, [(0, 0)] * 2 + [(padding, padding)] * len(sizes), constant_values=fill)
    spans = [(n - 1) * dilation + 1 for n in sizes]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, values.ndim)))
    return windows[(..., *[slice(None, None, stride)] * len(sizes), *[slice(None, None, dilation)] * len(sizes))]


def _pooling(rank, function, fill, x, size, *, stride, padding):
    require(x.dtype in FLOATS and x.ndim == rank + 2 and padding < size)

    def pool(values):
        return function(_windows(values, [size] * rank, stride, padding, 1, fill), tuple(range(-rank, 0)))

    return compute(pool, [x], x.dtype, continuous=True, rounds=function is np.mean)


def _require_filters(rank, x, w):
    # Nothing says whether padding is multiplied by an infinite weight.
    require(x.dtype == w.dtype in FLOATS and x.ndim == w.ndim == rank + 2 and np.isfinite(w.values).all())


def _convolution(rank, x, w, *, stride, padding, dilation, groups):
    _require_filters(rank, x, w)
    require(w.size and x.shape[1] == w.shape[1] * groups)

    def convolve(values, weights):
        windows, axes = _windows(values, w.shape[2:], stride, padding, dilation), [1, *range(-rank, 0)]
        pairs = zip(np.split(windows, groups, 1), np.split(weights, groups), strict=True)
        return np.moveaxis(np.concatenate([np.tensordot(a, b, (axes, axes)) for a, b in pairs], -1), -1, 1)

    return arrays.product(convolve, [x, w], x.dtype)


def _transposed_convolution(rank, x, w, *, stride, padding, dilation, groups):
    _require_filters(rank, x, w)
    require(x.size and w.size and x.shape[1] == w.shape[0] and stride and dilation and np.isfinite(x.values).all())
    spans = [(n - 1) * stride + 1 for n in x.shape[2:]]
    extents = [span + (taps - 1) * dilation for span, taps in zip(spans, w.shape[2:], strict=True)]
    require(builtins.min(extents) > 2 * padding)

    def spread(values, weights):
        sums = np.zeros((len(values), w.shape[1] * groups, *extents))
        for tap in np.ndindex(w.shape[2:]):
            pairs = zip(np.split(values, groups, 1), np.split(weights[(..., *tap)], groups), strict=True)
            window = (slice(i * dilation, i * dilation + span, stride) for i, span in zip(tap, spans, strict=True))
            sums[(..., *window)] += np.concatenate([np.einsum("nc...,cf->nf...", a, b) for a, b in pairs], 1)
        return sums[(..., *(slice(padding, n - padding) for n in extents))]

    return arrays.product(spread, [x, w], x.dtype)


for _rank in (1, 2):
    globals()[f"conv{_rank}d"] = functools.partial(_convolution, _rank)
    globals()[f"conv_transpose{_rank}d"] = functools.partial(_transposed_convolution, _rank)
    globals()[f"max_pool{_rank}d"] = functools.partial(_pooling, _rank, np.max, -np.inf)
    globals()[f"avg_pool{_rank}d"] = functools.partial(_pooling, _rank, np.mean, 0)
