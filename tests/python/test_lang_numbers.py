"""Numbers in kernels keep their values, and accumulators are wide."""

import math
import operator

import numpy as np
import pytest

import tegula as tg
import tegula.lang as tl
from oracle import assert_equal, cases, integers, need


def evaluate(formula, x, numbers, dtype=None, *, traced=False):
    """`formula` of a tile that holds `x`, and of run-time numbers."""
    size = x.shape[0]

    def kernel(x, y, *numbers):
        y[:size] = formula(x[:size], *numbers)

    def run(x, *numbers):
        return tg.launch(kernel, 1, x, tg.out(size, dtype or x.dtype), *numbers)[0]

    return (tg.jit(run) if traced else run)(x, *numbers).tolist()


def carried(x, a, b):
    for _ in tl.range(3):
        a = a * b
    return x * a


IN_FLOAT64 = {
    "argument": (lambda x, a, b: x * a, lambda a, b: a),
    "negated": (lambda x, a, b: x * -a, lambda a, b: -a),
    "quotient": (lambda x, a, b: x * (a / b + 0.7), lambda a, b: a / b + 0.7),
    "function": (lambda x, a, b: x * tl.sqrt(a), lambda a, b: math.sqrt(a)),
    "function_of_literal": (lambda x, a, b: x * tl.sqrt(2), lambda a, b: math.sqrt(2)),
    "where": (lambda x, a, b: tl.where(x > 0, a, 0.3), lambda a, b: a),
    "branch": (lambda x, a, b: x * (0.1 if x[0] > 0 else 0.3), lambda a, b: 0.1),
    "integer_tile": (lambda x, a, b: (tl.iota(1) + 1) * a, lambda a, b: a),
    "integer_quotient": (lambda x, a, b: (tl.iota(1) + 1) / b, lambda a, b: 1 / b),
    "loop": (carried, lambda a, b: a * b * b * b),
    "rounded_on_request": (lambda x, a, b: x * a.astype(tg.float32), lambda a, b: float(np.float32(a))),
}


@cases("traced", [False, True])
def test_numbers_meet_float64_whole(device, traced):
    need(device, tg.float64)

    def all_of_them(x, a, b):
        return tl.concat([tl.full(1, formula(x[:1], a, b), x.dtype) for formula, _ in IN_FLOAT64.values()])

    got = evaluate(all_of_them, tg.ones(len(IN_FLOAT64), dtype=tg.float64, device=device), (0.1, 3), traced=traced)
    want = {name: formula(0.1, 3) for name, (_, formula) in IN_FLOAT64.items()}
    assert dict(zip(IN_FLOAT64, got, strict=True)) == pytest.approx(want, rel=1e-15)


@cases("traced", [False, True])
def test_maths_among_numbers_is_pythons(device, traced):
    def formulas(a, b, n, m):
        return [
            b - a,
            b > a,
            (b - a) // 7,
            b % 7,
            n * m,
            n / m,
            10**m,
            (n * n) % 1000,
            max(n, 2**40),
            1e-60 * a / 1e-60,
        ]

    def all_of_them(x, *numbers):
        return x * tl.concat([tl.full(1, value, x.dtype) for value in formulas(*numbers)])

    numbers = 1.7e9, 1.7e9 + 30, 2**30 + 1, 20
    want = np.array([float(value) for value in formulas(*numbers)], np.float32).tolist()
    assert evaluate(all_of_them, tg.ones(len(want), device=device), numbers, traced=traced) == want


@cases("traced", [False, True])
def test_large_integers(device, traced):
    x = tg.asarray([1, 2], tg.int32, device)
    for n in [3, 100_000, 3]:
        assert evaluate(lambda x, n: x + n * n, x, [n], tg.int64, traced=traced) == [1 + n * n, 2 + n * n]
    assert evaluate(lambda x, n: x + n, x, [2**53], tg.int64, traced=traced) == [2**53 + 1, 2**53 + 2]


def test_one_recording_serves_small_and_large_products():
    @tl.kernel
    def kernel(y, n):
        y[0] = tl.full((), 2**31 - 1, tg.int32) + n * n

    # An int32 wraps, whether or not an earlier launch needed int64.
    for n, want in [(1, -(2**31)), (2**16, 2**32 + 2**31 - 1), (1, -(2**31))]:
        assert tg.launch(kernel, 1, tg.out(1, tg.int64), n, device="cpu")[0].item() == want


def test_float32_stays_float32():
    def kernel(x, wide, y, a, b):
        assert (x[:4] * a).dtype == (x[:4] * (b - a)).dtype == tg.float32
        y[:4] = x[:4] * tl.sqrt(b - a) + x[:4].astype(tg.float16) * a

    x, y = tg.ones(4, device="cpu"), tg.out(4, tg.float32)
    for other in (x, x.astype(tg.float64)):
        assert "float64" not in str(tl.kernel(kernel).explain(1, x, other, y, 0.1, 0.3))


def test_a_literal_is_not_rounded_to_half_precision(device):
    x = tg.asarray([1024, 2**-10], tg.float16, device)
    got = evaluate(lambda x: tl.concat([x[:1] * 1e-7, x[1:] * 1e5]), x, [])
    assert got == np.array([1024e-7, 1e5 / 1024], np.float16).tolist()


@cases("dtype", [tg.uint8, tg.int32, tg.int64])
def test_integers_compare_exactly_with_floats(device, dtype):
    limits = np.iinfo(dtype.name)
    values = [v for v in [limits.min, -1, 0, 1, 2**24, 2**24 + 1, limits.max] if limits.min <= v <= limits.max]
    comparisons = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]

    @tl.kernel
    def compare(x, y, number):
        y[0, :7] = sum(test(x[:7], number) << bit for bit, test in enumerate(comparisons))
        y[1, :7] = x[:7] > 16777216.5

    x = tg.asarray(values, dtype, device)
    for number in [-0.5, 0.5, 2.0**24, 2**24 + 0.5, 2.0**31, 2.0**63, -(2.0**63), -1e30, math.inf, math.nan]:
        (y,) = tg.launch(compare, 1, x, tg.out((2, len(values)), tg.int32), number)
        want = [sum(test(value, number) << bit for bit, test in enumerate(comparisons)) for value in values]
        assert y.tolist() == [want, [value > 16777216.5 for value in values]], number


@cases("dtype, rows", [(tg.int8, 16), (tg.uint8, 3), (tg.int16, 3), (tg.uint16, 16)])
def test_short_integers_accumulate_in_int32(device, dtype, rows):
    def kernel(a, b, c, wide):
        total = tl.zeros((rows, 16), tg.int32)
        for k in range(0, a.shape[1], 12):
            total += tl.dot(a[:rows, k : k + 12], b[k : k + 12, :16])
        c[:rows, :16] = total
        wide[:rows, :16] = tl.dot(a[:rows, :24], b[:24, :16], tl.zeros((rows, 16), tg.int64))

    (a, left), (b, right) = integers((rows, 24), dtype, device), integers((24, 16), dtype, device)
    c, wide = tg.launch(kernel, 1, a, b, tg.out((rows, 16), tg.int32), tg.out((rows, 16), tg.int64))
    want = left.astype(np.int64) @ right
    assert_equal(c, want.astype(np.int32), tg.int32)
    assert_equal(wide, want, tg.int64)


@cases("dtype, value", [(tg.int8, 100), (tg.float16, 2049 - 1)])
def test_sums_scans_and_scatters_are_wide(device, dtype, value):
    def formula(x):
        last = tl.cumsum(x)[63]
        return tl.sum(x) + last + tl.scatter_add(x[:1], 0 * tl.iota(64), x) + tl.prod(x[:2])

    want = (3 * 64 + 1) * value + value**2
    assert evaluate(formula, tg.full(64, value, dtype=dtype, device=device), [], tg.float32) == [want] * 64
