"""Comparisons between unlike dtypes and numbers. Python's own are exact, and so are the oracle."""

import operator

import numpy as np

import tegula as tg
from oracle import INTEGERS, cases, need, need_hardware, put, raises

RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
POWERS = [0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64]
WHOLE = sorted({sign * 2**power + step for power in POWERS for sign in (1, -1) for step in (-1, 0, 1, 2)})
REALS = [*sorted({n + part for n in WHOLE for part in (0.0, 0.5)}), 1 + 1e-12, -1e-30, 1e300, np.inf, -np.inf, np.nan]


def integers(dtype, device):
    limits = range(2) if dtype == tg.bool else range(np.iinfo(dtype.name).min, np.iinfo(dtype.name).max + 1)
    values = np.array([n for n in WHOLE if n in limits], dtype.name)
    return tg.asarray(values, device=device), values.tolist()


def both_ways(x, y):
    return tg.stack([relation(*pair) for relation in RELATIONS for pair in ((x, y), (y, x))], axis=-1)


def exactly(a, b):
    return [relation(*pair) for relation in RELATIONS for pair in ((a, b), (b, a))]


def test_an_integer_that_float32_would_round(device):
    x = tg.asarray([16777216, 16777217], device=device)
    assert (x > 16777216.5).tolist() == [False, True]
    assert (x == 16777216.0).tolist() == [True, False]


@cases("dtype", [tg.bool, *INTEGERS])
def test_integers_and_real_numbers(dtype):
    x, values = integers(dtype, "cpu")
    for real in REALS:
        assert both_ways(x, real).tolist() == [exactly(n, real) for n in values], real


@cases("floats", [tg.float16, tg.bfloat16, tg.float32, tg.float64])
@cases("dtype", [tg.bool, tg.int16, tg.int32, tg.uint32, tg.int64, tg.uint64])
def test_integers_and_floats(device, dtype, floats):
    need(device, floats)
    if (dtype, floats) != (tg.int64, tg.float32):
        need_hardware(device)
    (x, values), (y, reals) = integers(dtype, device), put(REALS, floats, device)
    assert both_ways(x[:, None], y).tolist() == [[exactly(n, real) for real in reals.tolist()] for n in values]


@cases("signed", [tg.int8, tg.int64])
@cases("unsigned", [tg.uint32, tg.uint64])
def test_signed_and_unsigned(device, signed, unsigned):
    if (signed, unsigned) != (tg.int64, tg.uint64):
        need_hardware(device)
    (x, values), (y, others) = integers(signed, device), integers(unsigned, device)
    assert both_ways(x[:, None], y).tolist() == [[exactly(n, other) for other in others] for n in values]


@cases("dtype", [tg.uint8, tg.int32, tg.int64, tg.uint64])
def test_numbers_as_arguments_of_jit(device, dtype):
    if dtype != tg.int32:
        need_hardware(device)
    x, values = integers(dtype, device)
    compiled = tg.jit(both_ways)
    for number in [*REALS, -1, 300, 2**40]:
        assert compiled(x, number).tolist() == [exactly(n, number) for n in values], number


def test_an_error_names_the_comparison():
    with raises("invalid_argument", "^greater: "):
        tg.greater(tg.arange(3, device="cpu"), tg.ones(2, device="cpu"))
