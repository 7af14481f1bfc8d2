import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from oracle import (
    FLOATS,
    INTEGERS,
    assert_close,
    assert_each_close,
    assert_equal,
    cases,
    in_torch,
    integers,
    need,
    normal,
    put,
    raises,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, -2.0, 3.0, np.inf, -np.inf, np.nan]
MAGNITUDES = np.concatenate([np.geomspace(1e-30, 3e38, 301), np.linspace(0.01, 25, 200), [20.625, 88.5, 1000]])
WHOLE_RANGE = np.concatenate([SPECIAL, MAGNITUDES, -MAGNITUDES])


def gelu(x):
    return x * in_torch(torch.special.ndtr)(x)


UNARY = {
    name: getattr(np, name)
    for name in [
        "negative",
        "abs",
        "sign",
        "square",
        "floor",
        "ceil",
        "trunc",
        "round",
        "reciprocal",
        "sqrt",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "sin",
        "cos",
        "tan",
        "tanh",
    ]
} | {
    "rsqrt": in_torch(torch.rsqrt),
    "erf": in_torch(torch.erf),
    "sigmoid": in_torch(torch.sigmoid),
    "silu": in_torch(F.silu),
    "relu": in_torch(F.relu),
    "gelu": gelu,
}
# Near a zero, or in a tail that cancels, these are held to an absolute error.
FLOORS = {"sin": 1e-6, "cos": 1e-6, "gelu": 1e-6, "silu": 1e-30}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@cases("name", UNARY)
def test_unary_over_the_whole_range(device, name):
    x, a = put(WHOLE_RANGE, tg.float32, device)
    assert_each_close(getattr(tg, name)(x), UNARY[name](a), a, FLOORS.get(name, 0))


def test_gelu_by_tanh(device):
    x, a = put(WHOLE_RANGE, tg.float32, device)
    assert_each_close(tg.gelu(x, approximate="tanh"), in_torch(F.gelu)(a, approximate="tanh"), a, 1e-6)
    with raises("invalid_argument", "gelu.*'cubic'"):
        tg.gelu(x, approximate="cubic")


@cases("dtype, digits", [(tg.float16, 11), (tg.bfloat16, 8)])
def test_gelu_of_every_half_is_nearly_rounded_right(device, dtype, digits):
    x = tg.bitcast(tg.asarray(np.arange(2**16, dtype=np.uint16), device=device), dtype)
    got, a = (y.astype(tg.float32).numpy().astype(float) for y in (tg.gelu(x), x))
    # The absolute part is half a step of a subnormal float16, or all of one where a GPU flushes those.
    floor = 2.0**-14 if dtype == tg.float16 and device.name.startswith("webgpu") else 2.0**-24
    np.testing.assert_allclose(got, gelu(a), rtol=1.1 * 2.0**-digits, atol=floor)


@cases("dtype", [tg.float16, tg.bfloat16, tg.float64])
@cases("name", ["exp", "log", "tanh", "sin", "gelu"])
def test_unary_in_other_floats(device, name, dtype):
    need(device, dtype)
    x, a = normal((7, 37), dtype, device)
    assert_close(getattr(tg, name)(x), UNARY[name](a), dtype)


@cases("dtype", FLOATS)
def test_classifies_special_values(device, dtype):
    x, a = put(SPECIAL, dtype, device)
    assert_equal(tg.stack([tg.isnan(x), tg.isinf(x), tg.isfinite(x)]), [np.isnan(a), np.isinf(a), np.isfinite(a)])


@cases("name", ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "minimum", "maximum"])
def test_binary_on_every_pair_of_special_values(device, name):
    x, a = put([*SPECIAL, 7.25, -1e-3, 100.0], tg.float32, device)
    pairs = np.stack(np.meshgrid(a, a, indexing="ij"), -1)
    assert_each_close(getattr(tg, name)(x[:, None], x), getattr(np, name)(a[:, None], a), pairs)


@cases("dtype", [tg.float32, tg.bfloat16, tg.int8, tg.uint32, tg.int64, tg.uint64])
def test_comparisons(device, dtype):
    x, a = put(SPECIAL, dtype, device) if dtype in FLOATS else integers(15, dtype, device)
    assert_equal(tg.stack([f(x[:, None], x) for f in COMPARISONS]), [f(a[:, None], a) for f in COMPARISONS])


@cases("dtype", INTEGERS)
def test_integer_arithmetic_is_exact_and_wraps(device, dtype):
    (x, a), (y, b) = integers((5, 41), dtype, device), integers(41, dtype, device, seed=1)

    def compute(library, x, y):
        small = y >> (4 * dtype.itemsize)
        return library.stack([
            x + y - x * y,
            x // small,
            x % small,
            (x & y) ^ (~x | 5),
            (x << (y & 7)) + (x >> (y & 7)),
            library.maximum(x, y) - library.minimum(abs(x), -y),
            x ** (y & 3),
        ])  # fmt: skip

    assert_equal(compute(tg, x, y), compute(np, a, b))


def test_integer_division_rounds_down(device):
    x = tg.asarray([1, -1, 7, -7, 5, -(2**31)], tg.int32, device)
    y = tg.asarray([-2, 2, 2, -2, 0, -1], tg.int32, device)
    assert (x // y).tolist() == [-1, -1, 3, 3, 0, -(2**31)]
    assert (x % y).tolist() == [-1, 1, 1, -1, 0, 0]


def test_logic_where_and_clip(device):
    (x, a), (y, b) = normal((9, 1), tg.float32, device), normal((13,), tg.float32, device)

    def logic(library, p, q):
        return library.stack([p & q, p | q, library.logical_xor(p, q), library.logical_and(~p, library.logical_not(q))])

    assert_equal(logic(tg, x > 0, y < 0), logic(np, a > 0, b < 0))
    assert_equal(tg.where(x > y, x, 2), np.where(a > b, a, 2), tg.float32)
    assert_equal(tg.clip(x, -0.5, y), np.clip(a, -0.5, b), tg.float32)


@cases("dtype", FLOATS)
@cases(
    "left, right",
    [
        ((), ()),
        ((1,), ()),
        ((1031,), (1031,)),
        ((64, 128), (128,)),
        ((5, 1, 7), (3, 1)),
        ((0, 3), (3,)),
        ((2, 1, 2, 1, 2, 1, 2, 3), (3, 1, 2, 1, 3, 1, 1)),
    ],
)
def test_broadcasting(device, left, right, dtype):
    (x, a), (y, b) = normal(left, dtype, device), normal(right, dtype, device, seed=1)
    assert_close(x * y, a * b, dtype)


@cases("dtype", [tg.float32, tg.bfloat16])
def test_operands_with_any_strides(device, dtype):
    x, a = normal((34, 66), dtype, device)
    assert_close(x[1:, ::2] - x[::-1, 1:34].T[:, 1:], a[1:, ::2] - a[::-1, 1:34].T[:, 1:], dtype)


def test_numbers_are_weak(device):
    half, small = tg.asarray([1, 2], tg.bfloat16, device), tg.asarray([1, 2], tg.int8, device)
    assert_equal(1 - half * 2.5, [-1.5, -4], tg.bfloat16)
    assert_equal(2**small + np.int64(1), [3, 5], tg.int8)
    assert_equal(np.float32(0.5) * small, [0.5, 1], tg.float32)
    assert_equal(small / 2, [0.5, 1], tg.float32)
    assert_equal(half + small, [2, 4], tg.bfloat16)
    assert (half + half.astype(tg.float16)).dtype == tg.float32


@cases("dtype", [tg.float16, tg.bfloat16])
def test_halves_round_to_nearest_even(device, dtype):
    ties = 1 + np.arange(1, 8, 2) * (2.0**-11 if dtype == tg.float16 else 2.0**-8)
    x, a = put([*SPECIAL, *ties, *-ties, 65504, 65519, 65520, 3.4e38, 1e-4], tg.float32, device)
    assert_equal(x.astype(dtype), put(a, dtype, device)[1], dtype)


@cases("dtype, digits", [(tg.float16, 11), (tg.bfloat16, 8)])
def test_doubles_are_rounded_to_halves_once(device, dtype, digits):
    need(device, tg.float64)
    step, hair = 2.0 ** (1 - digits), 2.0**-50
    given = np.array(
        [1 + step / 2 + hair, 1 + step / 2, 1 + 3 * step / 2 - hair, 2 - step / 2 - hair, 0, 1e300, np.nan]
    )
    want = np.array([1 + step, 1, 1 + step, 2 - step, 0, np.inf, np.nan])
    scales = np.array([[1], [-(2.0**15)], [2.0**-14]])
    assert_equal(tg.asarray(given * scales, device=device).astype(dtype), want * scales, dtype)


@cases("dtype", [tg.int32, tg.uint32, tg.int64, tg.uint64])
def test_integers_are_rounded_to_bfloat16_once(device, dtype):
    limits = np.iinfo(dtype.name)
    pairs = [(limits.min, limits.min), (limits.max, limits.max + 1)]
    for top in range(9, limits.max.bit_length()):
        low, step = 2**top, 2 ** (top - 7)
        near_ties = [(low + step // 2 + 1, low + step), (low + step // 2, low), (low + 3 * step // 2 - 1, low + step)]
        pairs += near_ties + [(-given, -want) for given, want in near_ties if limits.min < 0]
    given, want = np.array([pair[0] for pair in pairs], dtype.name), [float(pair[1]) for pair in pairs]
    assert tg.asarray(given, device=device).astype(tg.bfloat16).tolist() == want
    assert tg.asarray(given, tg.bfloat16, device).tolist() == want  # On the host.


def test_a_bitcast_keeps_subnormal_halves(device):
    bits = np.arange(2**16, dtype=np.uint16)
    widen = tg.jit(lambda x: tg.bitcast(x, tg.float16).astype(tg.float32))
    assert_equal(widen(tg.asarray(bits, device=device)), bits.view(np.float16).astype(np.float32))


@cases("dtype", INTEGERS)
def test_floats_saturate_as_integers(device, dtype):
    x, a = put(
        [0.9, -0.9, 1.5, -1.5, 200, -200, 7e4, 3e9, -3e9, 1e19, 1e30, np.inf, -np.inf, np.nan], tg.float32, device
    )
    limits = np.iinfo(dtype.name)
    want = [0 if np.isnan(v) else int(min(max(v, limits.min), limits.max)) for v in a.tolist()]
    assert x.astype(dtype).tolist() == want


@cases(
    "source, target",
    [
        (tg.int64, tg.int8),
        (tg.int8, tg.uint64),
        (tg.uint32, tg.int64),
        (tg.int16, tg.bool),
        (tg.uint8, tg.float16),
        (tg.int64, tg.float32),
        (tg.uint64, tg.float32),
    ],
)
def test_integers_convert(device, source, target):
    x, a = integers(131, source, device)
    (assert_close if target in FLOATS else assert_equal)(x.astype(target), a.astype(target.name), target)


def test_bitcast(device):
    x, a = normal((33,), tg.float16, device)
    assert_equal(tg.bitcast(x, tg.int16), a.astype(np.float16).view(np.int16))


def test_float64_works_or_is_refused_by_name(device):
    def compute():
        return (tg.asarray(np.array([1.0]), device=device) + 2.0**-40).item()

    if device.target.has_float64:
        assert compute() == 1 + 2.0**-40
    else:
        with raises("unsupported", "float64"):
            compute()


def test_more_operands_than_bindings(device):
    terms = [normal((50,), tg.float32, device, seed) for seed in range(70)]
    assert_close(sum(x for x, _ in terms), sum(a for _, a in terms), tg.float32)


def test_bad_operands_are_named(device):
    x = tg.zeros((2, 3), device=device)
    with raises("invalid_argument", r"add.*\[2, 3\].*\[4\]"):
        x + tg.zeros(4, device=device)
    with raises("invalid_argument", "bitwise_and.*float32"):
        x & x
    with raises("invalid_argument", "device"):
        x + tg.zeros(3, device=tg.device("cpu", threads=3))
