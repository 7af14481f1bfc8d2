"""Plain numbers among tensors: none is wrapped or rounded away in silence."""

import numpy as np
import pytest

import tegula as tg
from oracle import assert_close, assert_equal, cases, put, raises


def eager(function):
    return function


def nested_jit(function):
    return lambda x, n: tg.jit(lambda x: tg.jit(function)(x, n))(x)


@cases("wrap", [eager, tg.jit, nested_jit])
def test_an_integer_beyond_the_dtype(device, wrap):
    x = tg.asarray([0, 100, 255], tg.uint8, device)
    for bound in [256, -1, 100, 2**32]:
        assert wrap(lambda x, n: x < n)(x, bound).tolist() == [value < bound for value in [0, 100, 255]]
    with raises("invalid_argument", "300 does not fit in uint8"):
        wrap(tg.minimum)(x, 300)


def test_comparisons_at_the_ends_of_64_bits():
    assert (tg.asarray([2**63 - 1], device="cpu") < 2**63).item()
    assert (tg.asarray([0, 2**64 - 1], tg.uint64, "cpu") > -1).tolist() == [True, True]


def test_a_number_is_not_rounded_to_a_half(device):
    x, a = put([0.5, -0.001], tg.float16, device)
    assert_close(x * 65536, a * 65536, tg.float16)
    assert_close(tg.jit(lambda x, n: x * 65536 * n)(x, 1e-8), a * 65536 * 1e-8, tg.float16)


def test_a_negative_power_of_numbers_is_not_truncated(device):
    x = tg.ones(3, device=device)
    assert tg.jit(lambda x, n: x * n**-1)(x, 4).tolist() == [0.25] * 3
    scale = tg.jit(lambda x, n: x * 2 ** (n - 1))
    assert scale(x, 4).tolist() == [8] * 3
    assert scale(x, -2).tolist() == [0.125] * 3


def test_integers_are_made_exactly_or_refused():
    assert tg.asarray([2**63 + 1, 1], tg.uint64, "cpu").tolist() == [2**63 + 1, 1]
    assert_equal(tg.arange(1e9, 1e9 + 3, dtype=tg.int32, device="cpu"), np.arange(10**9, 10**9 + 3), tg.int32)
    beyond = np.array([2**63 - 1, 2**63, 2**63 + 1], np.uint64)
    assert_equal(tg.arange(2**63 - 1, 2**63 + 2, device="cpu"), beyond)
    assert_equal(tg.arange(2**63 + 1, 2**63 - 2, -1, dtype=tg.float64, device="cpu"), np.full(3, 2.0**63))
    assert_equal(tg.arange(0, 2**63, 2**62, device="cpu"), np.array([0, 2**62]))
    with raises("invalid_argument", "arange: no dtype holds"):
        tg.arange(-1, 2**64 - 1, 2**62, device="cpu")
    with raises("invalid_argument", "asarray.*300"):
        tg.asarray([300], tg.int8, "cpu")
    with raises("invalid_argument", "full.*-1 does not fit in uint8"):
        tg.full(2, -1, dtype=tg.uint8, device="cpu")


def test_equality_with_an_array_is_no_silent_false():
    x = tg.asarray([1, 2], device="cpu")
    for other in [np.array([1, 2]), [1, 2], 2**64]:
        with pytest.raises(TypeError, match="asarray"):
            _ = x == other
        with pytest.raises(TypeError, match="asarray"):
            _ = other != x
    assert x not in [None, "text"]
