"""The operators that are composed of others: inverse and hyperbolic functions, patterns, and einsum."""

import numpy as np

import tegula as tg
from oracle import assert_close, assert_each_close, assert_equal, cases, generator, need, normal, raises

EDGES = np.array([0, 1e-30, 1e-4, 0.3, 0.999999, 1, 1.000001, 2.5, 19, 21, 89, 2e9, 3e38, np.inf, np.nan], np.float32)
EDGES = np.concatenate([EDGES, -EDGES])


@cases("name", ["asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"])
def test_functions_over_their_whole_range(device, name):
    x = np.concatenate([EDGES, generator(name).standard_normal(200, np.float32)])
    with np.errstate(all="ignore"):
        assert_each_close(getattr(tg, name)(tg.asarray(x, device=device)), getattr(np, name)(x.astype(float)), x)


@cases("name", ["atan2", "logaddexp", "fmod"])
def test_functions_of_two(device, name):
    x, y = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    got = getattr(tg, name)(tg.asarray(x, device=device), tg.asarray(y, device=device))
    with np.errstate(all="ignore"):
        assert_each_close(got, getattr(np, name)(x.astype(float), y.astype(float)), np.stack([x, y], 1), floor=1e-9)


@cases("dtype", [tg.float16, tg.float64])
def test_other_floats(device, dtype):
    need(device, dtype)
    x, values = normal((50,), dtype, device)
    assert_close(tg.atan(x), np.atan(values), dtype)


def test_fmod_of_integers(device):
    x, y = np.array([[-7], [7], [-128], [0]], np.int8), np.array([3, -3, -128, 127], np.int8)
    assert_equal(tg.fmod(tg.asarray(x, device=device), tg.asarray(y, device=device)), np.fmod(x, y))


@cases("k", [-9, -1, 0, 2, 2**40])
def test_diagonals(device, k):
    values = np.arange(1, 25, dtype=np.int32).reshape(2, 3, 4)
    x = tg.asarray(values, device=device)
    assert_equal(tg.tril(x, k), np.tril(values, min(k, 9)))
    assert_equal(tg.triu(x, k), np.triu(values, min(k, 9)))
    assert_equal(tg.eye(3, 4, k, device=device), np.eye(3, 4, k, np.float32))


@cases("repetitions", [2, (2, 3), (2, 1, 1), (0, 2)])
def test_tile(device, repetitions):
    values = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_equal(tg.tile(tg.asarray(values, device=device), repetitions), np.tile(values, repetitions))


@cases("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad(device, mode):
    values = np.arange(12, dtype=np.int32).reshape(3, 4)
    options = {"constant_values": 7} if mode == "constant" else {}
    for width in [1, (0, 2), ((0, 0), (9, 11))]:
        got = tg.pad(tg.asarray(values, device=device), width, mode, **options)
        assert_equal(got, np.pad(values, width, mode, **options))


def test_nonzero(device):
    for values in [np.array([[0, np.nan, 0], [2, -0.0, 3]], np.float32), np.zeros((2, 3), np.float32)]:
        for got, want in zip(tg.nonzero(tg.asarray(values, device=device)), np.nonzero(values), strict=True):
            assert_equal(got, want)


@cases(
    ("subscripts", "shapes"),
    [
        ("bij, bkj -> bki", [(2, 3, 4), (2, 5, 4)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ba", [(2, 3)]),
        ("i,j", [(2,), (3,)]),
        ("...j,...j", [(2, 1, 4), (3, 4)]),
        ("ijx,jk,ki->", [(2, 3, 2), (3, 4), (4, 2)]),
    ],
)
def test_einsum(device, subscripts, shapes):
    tensors, arrays = zip(*(normal(shape, tg.float32, device) for shape in shapes), strict=True)
    magnitude = np.einsum(subscripts, *map(np.abs, arrays))
    assert_close(tg.einsum(subscripts, *tensors), np.einsum(subscripts, *arrays), tg.float32, magnitude)


def test_errors():
    x = tg.ones((2, 3), device="cpu")
    for subscripts, message in [("ijk", "does not describe shape"), ("ii", "differ"), ("ij->k", "in no operand")]:
        with raises("invalid_argument", message):
            tg.einsum(subscripts, x)
    with raises("invalid_argument", "pad: axis 0 cannot grow by -1"):
        tg.pad(x, -1)
    with raises("invalid_argument", "tril: needs at least two axes"):
        tg.tril(x[0])
