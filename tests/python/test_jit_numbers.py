"""A function of numbers gives under `jit` what it gives without."""

import math
import types

import numpy as np
import pytest

import tegula as tg
from oracle import cases, need, raises

FUNCTIONS = {
    "difference": (lambda x, a, b: x * (b - a), [(1.7e9, 1.7e9 + 30), (2**60, 2**60 + 1), (0.1, 0.3)]),
    "negation": (lambda x, s: x * -s, [(0.1,), (-(2**63),), (True,)]),
    "power": (lambda x, n: x * (10**n / 10 ** (n - 1)), [(2,), (20,), (300,), (-3,)]),
    "fraction": (lambda x, n: x * 2**n, [(3,), (-1,), (62,), (0.5,)]),
    "bools": (lambda x, a, b: x * (a + b) + x * (a - b) + x * (a & b), [(True, True), (False, True)]),
    "division": (lambda x, a, b: x * (a // b) + a % b + a / b, [(7, -2), (2**53 + 1, 1), (-7.5, 2)]),
    "comparison": (lambda x, a, b: x * (a > b), [(2**53 + 1, 2.0**53), (0.1 + 1e-12, 0.1), (math.nan, 0)]),
    "shift": (lambda x, a, n: x * ((a << n) >> (n - 1)), [(3, 2), (3, 100)]),
    "builtins": (lambda x, a: x * abs(a) + round(a) + round(a, 1) + math.floor(a) + divmod(a, 2)[1], [(-2.55,), (3,)]),
    "sum": (lambda x, a, b: x * sum([1e16, 1.0, a, b]) + sum([x, b], start=b), [(-1e16, 1.0), (-1e16, 0.5), (0, 1)]),
    "tenths": (lambda x, a: x * int(sum(a for _ in range(10))), [(0.1,), (0.7,), (3,)]),
    "branch": (lambda x, flag, a: x * a if flag and a > 1 else x - a, [(True, 2), (False, 2), (True, 0), (1, 3)]),
    "identity": (lambda x, flag: x * 2 if flag is True else x, [(True,), (False,), (1,)]),
    "type": (lambda x, a: x * isinstance(a, float) + np.isscalar(a), [(1.0,), (np.float32(1),), (1,)]),
    "choice": (lambda x, a, b: x * min(a, b) + max(a, b), [(0.1, 0.2), (0.3, 0.2)]),
    "math": (lambda x, a: x / math.sqrt(a) + int(a), [(2.0,), (3.5,)]),
    "numpy": (lambda x, a: x * np.sqrt(a) + np.float32(0.1) * a, [(2.0,), (np.float32(0.3),), (np.int8(9),)]),
    "size": (lambda x, n: tg.sum(tg.concat([x] * n)[: n - 1]) + tg.full((), n, device=x.device), [(2,), (3,)]),
    "asarray": (lambda x, a: x * tg.asarray(a, device=x.device) + tg.asarray(a, x.dtype, x.device), [(0.1,), (0.7,)]),
    "caught": (lambda x, a: x * inverse(a), [(0,), (4,), (0,)]),
    "nested": (lambda x, a: tg.jit(lambda x, a, b: x * (b - a))(x, a, a + 30) + tg.jit(lambda a: -a)(0.1), [(1.7e9,)]),
    "derivative": (lambda x, a, b: tg.grad(lambda x, a: tg.sum(x * x * (b - a)))(x, a), [(1.7e9, 1.7e9 + 30)]),
}


def inverse(a):
    try:
        return 1 / a
    except ZeroDivisionError:
        return 0.0


@cases("name", list(FUNCTIONS))
@cases("dtype", [tg.float32, tg.float64])
def test_arithmetic_is_pythons(device, name, dtype):
    need(device, dtype)
    function, calls = FUNCTIONS[name]
    compiled, x = tg.jit(function), tg.asarray([1.0], dtype, device)
    for numbers in calls * 2:
        got, want = compiled(x, *numbers), function(x, *numbers)
        assert (got.dtype, got.tolist()) == (want.dtype, want.tolist()), numbers


def test_pythons_own_sum_is_back_after_a_trace():
    with pytest.raises(ZeroDivisionError):
        tg.jit(lambda a: sum([a, a]) / 0)(1.0)
    assert isinstance(sum, types.BuiltinFunctionType)


def test_the_values_are_right():
    x = tg.ones(1, dtype=tg.float64, device="cpu")
    assert tg.jit(lambda x, a, b: x * (b - a))(x, 1.7e9, 1.7e9 + 30).item() == 30
    assert tg.jit(lambda x, s: x * -s)(x, 0.1).item() == -0.1
    assert tg.jit(lambda x, a, b: x * (a + b))(x, True, True).item() == 2


@cases(
    ("function", "good", "bad", "error"),
    [
        (lambda x, n: x * 10**n, 2, 20, TypeError),
        (lambda x, n: x * (1 / n), 2, 0, ZeroDivisionError),
        (lambda x, a: x * a**400, 1.0, 10.0, OverflowError),
        (lambda x, a: x * a**0.5, 1.0, -1.0, TypeError),
    ],
)
def test_errors_are_pythons(function, good, bad, error):
    compiled, x = tg.jit(function), tg.ones(1, device="cpu")
    for call in (compiled, function):
        assert call(x, good).item() == function(x, good).item()
        with pytest.raises(error):
            call(x, bad)


def test_only_a_value_that_is_read_traces_again():
    x = tg.ones(1, device="cpu")
    decay = tg.jit(lambda x, step, beta: x * (1 - beta**step) if step > 0 else x)
    for step in range(6):
        assert decay(x, step, 0.5).item() == (1 - 0.5**step if step else 1)
    assert decay.cache_size() == 2


def test_a_number_that_is_returned_keeps_its_digits():
    advance = tg.jit(lambda x, time, step: (x * step, time + step))
    x, time = tg.ones(1, device="cpu"), 1.7e9
    for _ in range(3):
        x, time = advance(x, time, 0.25)
    assert (time.item(), float(time), advance.cache_size()) == (1.7e9 + 0.75, 1.7e9 + 0.75, 1)


def test_a_number_is_a_tensor_too():
    function = tg.jit(lambda x, n: (x[n] + tg.sqrt(n) + n.astype(tg.float16), tg.where(n > 1, x, 0)))
    picked, kept = function(tg.arange(5, device="cpu"), 4)
    assert (picked.item(), kept.tolist()) == (10, [0, 1, 2, 3, 4])


def test_a_tensor_made_of_numbers_stays_weak():
    x, weak = tg.ones(1, dtype=tg.float16, device="cpu"), tg.add(1.0, 2.0)
    assert tg.jit(lambda x, w: x * w)(x, weak).dtype == tg.float16
    assert (tg.jit(lambda x, a: tg.add(a, a))(x, 1.0) * x).dtype == tg.float16


def test_a_number_cannot_outlive_its_trace():
    kept = []
    tg.jit(lambda n: kept.append(n))(3)
    with raises("invalid_argument", "escaped"):
        kept[0] + 1
