"""The model's values, and the arithmetic that tiles and tensors share.

Floats are kept to numbers whose sums and products are exact in any order, so that results can be compared for equality.
Where that cannot hold, as after a softmax, a value carries a bound on its error.
"""

import contextlib
import functools

import ml_dtypes
import numpy as np

SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
INTEGERS = SIGNED + UNSIGNED
HALVES = ["float16", "bfloat16"]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
NARROW = FLOAT8 + HALVES
FLOATS = [*NARROW, "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
TOLERANCE = {"float16": 2e-3, "bfloat16": 1e-2, "float32": 1e-5, "float64": 1e-12}
TOLERANCE |= {dtype: float(ml_dtypes.finfo(dtype).eps) for dtype in FLOAT8}

# Multiples of the one that stay below the other fit the 24 bits of a float32.
GRAIN, LARGEST = 2.0**-6, 2.0**17


class Undefined(Exception):
    """The program is not valid, or the documentation does not fix its result."""


def require(condition):
    if not condition:
        raise Undefined


_is_rounding = True


@contextlib.contextmanager
def unrounded():
    """Within it all floats are computed in float64, and need not be exact."""
    global _is_rounding
    _is_rounding = False
    try:
        yield
    finally:
        _is_rounding = True


def is_differentiating():
    return not _is_rounding


def kind(dtype):
    return 0 if dtype == "bool" else 1 if dtype in INTEGERS else 2


def itemsize(dtype):
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


def rounded(values, dtype):
    if not _is_rounding:
        return values
    if dtype != "bfloat16":
        return values.astype(dtype).astype(np.float64)
    bits = values.astype(np.float32).view(np.uint32)
    nearest = np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000, np.uint32)
    return np.where(np.isfinite(values), nearest.view(np.float32), values)


def is_exact(values):
    finite = values[np.isfinite(values)]
    return bool((np.abs(finite) < LARGEST).all() and (finite % GRAIN == 0).all())


class Array:
    """Floats are held as float64. No element that Tegula computes may be further from `values` than `slack`."""

    def __init__(self, values, dtype, slack=0.0):
        values = np.asarray(values)
        self.values = rounded(values.astype(np.float64), dtype) if dtype in FLOATS else values.astype(dtype)
        self.dtype, self.slack = dtype, slack
        self.shape, self.ndim, self.size = values.shape, values.ndim, values.size

    def __bool__(self):
        return bool(self.values)

    def __index__(self):
        return int(self.values)

    def __getitem__(self, key):
        return move(lambda x: x[key], self)


def move(function, *operands):
    """For a function that only rearranges elements."""
    require(len({x.dtype for x in operands}) == 1)
    return Array(function(*(x.values for x in operands)), operands[0].dtype, max(x.slack for x in operands))


def compute(function, operands, dtype, *, continuous=False, rounds=False, adds=False):
    """`rounds` says that a device's result is never exact, and `adds` that it sums terms in an order of its own."""
    arguments = [x.values for x in operands]
    values = np.asarray(function(*arguments))
    if not _is_rounding:
        require(dtype not in FLOATS or (np.abs(values) < 1000).all())
        return Array(values, dtype)
    exact = not rounds and not any(x.slack for x in operands)
    if dtype in FLOATS:
        magnitudes = (np.abs(np.where(np.isfinite(x), x, 0)) for x in arguments)
        exact = exact and is_exact(values) and (not adds or is_exact(np.asarray(function(*magnitudes))))
    if exact:
        return Array(values, dtype)
    require(continuous and dtype in FLOATS and values.size and all(np.isfinite(x).all() for x in arguments))
    slack = _slack(function, operands, values, TOLERANCE[dtype])
    require(np.isfinite(rounded(np.abs(values) + slack, dtype)).all())
    return Array(values, dtype, slack)


def _slack(function, operands, values, tolerance):
    """How far the result moves when the operands move by their own slack and a rounding."""
    rng = np.random.default_rng(0)
    error = 0.0
    for sign in [np.ones, lambda shape: -np.ones(shape)] + 3 * [lambda shape: rng.choice([-1, 1], shape)]:
        moved = [x.values + sign(x.shape) * (x.slack + tolerance * np.abs(x.values)) for x in operands]
        error = np.maximum(error, np.abs(function(*moved) - values).max())
    largest = np.abs(values).max()
    slack = 2 * error + tolerance * max(largest, 1)
    require(largest < 2**14 and slack < 0.25 * max(largest, 0.1))
    return float(slack)


def astype(x, dtype):
    if x.dtype == dtype:
        return x
    if dtype in FLOATS:
        return compute(lambda values: values.astype(np.float64), [x], dtype, continuous=True)
    require(not x.slack)
    if x.dtype not in FLOATS or dtype == "bool":
        return Array(x.values, dtype)
    limits = np.iinfo(dtype)
    whole = np.clip(np.nan_to_num(np.trunc(x.values)), max(limits.min, -(2**40)), min(limits.max, 2**40)).astype(dtype)
    whole = np.where(x.values == np.inf, np.array(limits.max, dtype), whole)
    return Array(np.where(x.values == -np.inf, np.array(limits.min, dtype), whole), dtype)


def bitcast(x, dtype):
    require(x.dtype in INTEGERS and dtype in INTEGERS and itemsize(x.dtype) == itemsize(dtype))
    return Array(x.values.view(dtype), dtype)


def number(value, dtype):
    require(dtype not in INTEGERS or np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
    result = Array(np.array(value, np.float64 if dtype in FLOATS else dtype), dtype)
    require(result.values == value or value != value)
    return result


def result_type(a, b):
    if {a, b} == set(FLOAT8):
        return "float16"
    if {a, b} == set(HALVES):
        return "float32"
    if kind(a) != 1 or kind(b) != 1:
        return max(a, b, key=DTYPES.index)
    common = np.result_type(a, b).name
    require(common in INTEGERS)
    return common


def meet(*operands):
    """Arrays and plain numbers, in one dtype."""
    dtype = functools.reduce(result_type, (x.dtype for x in operands if isinstance(x, Array)))
    if any(isinstance(x, float) for x in operands) and dtype not in FLOATS:
        dtype = "float32"
    require(dtype != "bool" or all(isinstance(x, Array | bool) for x in operands))
    return [astype(x, dtype) if isinstance(x, Array) else number(x, dtype) for x in operands]


def _divides(function):
    def divide(x, y):
        # Nothing fixes the sign of a zero, which a quotient by it would show.
        require(x.dtype.kind != "f" or (np.isfinite(x).all() and np.isfinite(y).all() and (y != 0).all()))
        return function(x, y)

    return divide


def elementwise(function, domain, *, gives=None, **options):
    def apply(*operands):
        operands = meet(*operands)
        require(operands[0].dtype in domain)
        return compute(function, operands, gives or operands[0].dtype, **options)

    return apply


NUMBERS, BITS = INTEGERS + FLOATS, ["bool", *INTEGERS]

# Under the names of the tensor library.
UNARY = {
    "negative": elementwise(np.negative, NUMBERS, continuous=True),
    "abs": elementwise(np.abs, NUMBERS, continuous=True),
    "bitwise_invert": elementwise(np.invert, BITS),
    **{name: elementwise(getattr(np, name), FLOATS) for name in ["floor", "ceil", "round", "trunc"]},
    **{name: elementwise(getattr(np, name), FLOATS, gives="bool") for name in ["isnan", "isinf", "isfinite"]},
}
BINARY = {
    **{name: elementwise(getattr(np, name), NUMBERS, continuous=True) for name in ["add", "subtract", "multiply"]},
    **{name: elementwise(getattr(np, name), DTYPES, continuous=True) for name in ["minimum", "maximum"]},
    **{name: elementwise(_divides(getattr(np, name)), NUMBERS) for name in ["floor_divide", "remainder"]},
    **{name: elementwise(getattr(np, name), BITS) for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]},
    **{name: elementwise(getattr(np, name), INTEGERS) for name in ["bitwise_left_shift", "bitwise_right_shift"]},
    **{
        name: elementwise(getattr(np, name), DTYPES, gives="bool")
        for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    },
}
SYMBOLS = {
    "add": ("+", "add"),
    "subtract": ("-", "sub"),
    "multiply": ("*", "mul"),
    "floor_divide": ("//", "floordiv"),
    "remainder": ("%", "mod"),
    "bitwise_and": ("&", "and"),
    "bitwise_or": ("|", "or"),
    "bitwise_xor": ("^", "xor"),
    "bitwise_left_shift": ("<<", "lshift"),
    "bitwise_right_shift": (">>", "rshift"),
    "equal": ("==", "eq"),
    "not_equal": ("!=", "ne"),
    "less": ("<", "lt"),
    "less_equal": ("<=", "le"),
    "greater": (">", "gt"),
    "greater_equal": (">=", "ge"),
}
for _name, (_, _method) in SYMBOLS.items():
    setattr(Array, f"__{_method}__", BINARY[_name])
    setattr(Array, f"__r{_method}__", lambda x, y, function=BINARY[_name]: function(y, x))
Array.__neg__, Array.__invert__, Array.astype = UNARY["negative"], UNARY["bitwise_invert"], astype


def where(condition, x, y):
    require(condition.dtype == "bool")
    return move(lambda a, b: np.where(condition.values, a, b), *meet(x, y))


def product(function, operands, dtype):
    """A sum of products, such as `matmul`."""
    return compute(function, operands, dtype, continuous=True, adds=True)


def order(x, axis, descending):
    """The positions of a stable sort, in which NaN is the greatest."""
    require(not x.slack)
    if not descending:
        return np.argsort(x.values, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x.values, axis), axis, kind="stable"), axis)


def scatter(function, target, places, updates):
    """`target` with `updates` combined in at the flat `places`, but for those that are negative."""

    def combine(table, values):
        table, kept = table.copy(), places >= 0
        function.at(table.reshape(-1), places[kept], np.broadcast_to(values, places.shape)[kept])
        return table

    require(target.dtype == updates.dtype != "bool" and (function is not np.multiply or target.dtype in INTEGERS))
    return compute(combine, [target, updates], target.dtype, adds=function is np.add)


def places_along(shape, positions, axis):
    """The flat place in an array of `shape` that each of `positions` names, or -1 outside the axis."""
    inside = (positions >= 0) & (positions < shape[axis])
    index = list(np.indices(positions.shape))
    index[axis] = np.where(inside, positions, 0).astype(np.int64)
    return np.where(inside, np.ravel_multi_index(index, shape), -1)


COMBINERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
