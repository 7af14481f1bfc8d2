import numpy as np
import pytest
import torch

import tegula as tg
from oracle import (
    FLOATS,
    assert_close,
    assert_equal,
    cases,
    generator,
    in_torch,
    integers,
    need,
    normal,
    put,
    raises,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LAYOUTS = [
    ((), None),
    ((576,), 0),
    ((100_003,), None),
    ((37, 129), -1),
    ((1031, 5), 0),
    ((3, 9001), 1),
    ((5, 7, 11, 3), (0, 2)),
    ((4, 1, 6), 1),
    ((0, 5), 1),
]


@cases("shape, axis", LAYOUTS)
def test_sum_max_and_argmin(device, shape, axis):
    x, a = normal(shape, tg.float32, device)
    assert_close(tg.sum(x, axis), a.sum(axis), tg.float32, abs(a).sum(axis))
    assert_equal(tg.max(abs(x), axis, keepdims=True), abs(a).max(axis, keepdims=True), tg.float32)
    if not isinstance(axis, tuple):
        assert_equal(tg.argmin(x, axis), a.argmin(axis))


@cases("name", ["sum", "mean", "prod", "max", "min", "argmax", "argmin", "logsumexp"])
def test_drawn_shapes_axes_and_strides(device, name):
    for seed in range(1 if device.target.emulated else 30 if device.target.max_threads == 1 else 6):
        random = generator(name, seed)
        rank = int(random.integers(1, 6))
        shape = [int(n) for n in random.choice([1, 2, 3, 4, 7], rank)]
        shape[random.integers(rank)] = int(random.choice([5, 64, 333, 2500]))
        dtype = FLOATS[random.integers(3)]
        x, a = put(1 + random.standard_normal(shape) / (200 if name == "prod" else 1), dtype, device)
        order = [int(axis) for axis in random.permutation(rank)]
        steps = tuple(slice(None, None, int(random.choice([1, 1, 1, -1, 2]))) for _ in shape)
        x, a = tg.permute_dims(x, order)[steps], a.transpose(order)[steps]
        most = 2 if name == "prod" else rank
        axes = tuple(int(axis) for axis in random.permutation(rank)[: random.integers(most) + 1])
        axis = axes[0] if name.startswith("arg") else axes
        print(x.shape, order, steps, axis)
        got = getattr(tg, name)(x, axis, keepdims=rank % 2 == 1)
        if name == "logsumexp":
            want = in_torch(torch.logsumexp)(a.copy(), axis, keepdim=rank % 2 == 1)
        else:
            want = getattr(np, name)(a, axis, keepdims=rank % 2 == 1)
        if name.startswith("arg"):
            assert_equal(got, want)
        else:
            assert_close(got, want, dtype)


@cases("shape, axis", [((2**20, 3, 3), 1), ((2**22, 3), 0), ((3, 2**22), 1), ((2**12, 2**12), None)])
def test_any_shape_takes_at_most_two_launches(device, shape, axis):
    for reduce in (tg.sum, tg.argmax, tg.logsumexp):
        assert len(tg.explain(reduce(tg.zeros(shape, device=device), axis)).kernels) <= 2


@cases("dtype", [*FLOATS, tg.float64])
@cases("axis", [0, 1])
def test_statistics_of_a_strided_view(device, axis, dtype):
    need(device, dtype)
    x, a = normal((46, 75), dtype, device)
    x, a = x[::-2, 1::3], a[::-2, 1::3]
    assert_close(tg.mean(x, axis), a.mean(axis), dtype, abs(a).mean(axis))
    assert_close(tg.var(x, axis, correction=1), a.var(axis, ddof=1), dtype)
    assert_close(tg.logsumexp(x, axis), in_torch(torch.logsumexp)(a.copy(), axis), dtype)
    assert_close(tg.prod(x, axis), a.prod(axis), dtype, np.maximum(abs(a.prod(axis)), 0.1))


@cases("dtype", [tg.int8, tg.uint16, tg.int32, tg.int64, tg.uint64])
def test_integers_are_exact(device, dtype):
    x, a = integers((7, 301), dtype, device)
    assert_equal(tg.sum(x, 1), a.sum(1))
    assert_equal(tg.prod(x | 1, 0), (a | 1).prod(0))
    assert_equal(tg.min(x, 1), a.min(1))
    assert_equal(tg.argmax(x), a.argmax())


def test_bools(device):
    a = generator().random((40, 9)) < np.linspace(0, 1, 9)
    x = tg.asarray(a, device=device)
    assert_equal(tg.any(x, 0), a.any(0))
    assert_equal(tg.all(x, 0), a.all(0))
    assert_equal(tg.sum(x), a.sum())


def test_special_values(device):
    def of(*values):
        return tg.asarray(values, tg.float32, device)

    assert tg.max(of(-np.inf)).item() == -np.inf
    assert np.isnan(tg.max(of(1, np.nan)).item())
    assert np.isnan(tg.min(of(np.nan, 1)).item())
    assert tg.argmax(of(3, np.nan, 1, 5)).item() == 1
    assert tg.argmin(of(3, 1, np.nan, np.nan)).item() == 2
    assert tg.argmax(of(-np.inf, -np.inf)).item() == 0
    assert tg.sum(of(*range(1, 49))).item() == 1176
    assert np.isnan(tg.sum(of(np.inf, -np.inf)).item())
    rows = np.array([[-np.inf, -np.inf], [np.inf, 1], [1000, 1000], [np.nan, 0]])
    assert_close(tg.logsumexp(put(rows, tg.float32, device)[0], 1), np.logaddexp(*rows.T), tg.float32)


def test_reducing_nothing(device):
    x = tg.zeros((2, 0), device=device)
    assert (tg.sum(x).item(), tg.prod(x, 1).tolist(), tg.all(x > 0).item()) == (0, [1, 1], True)
    assert np.isnan(tg.mean(x).item())
    with raises("invalid_argument", "max"):
        tg.max(x, 1)


def test_ties_go_to_the_first_index(device):
    a = np.zeros(100_003, np.float32)
    a[[70_001, 4_099, 99_999]] = 1
    assert tg.argmax(tg.asarray(a, device=device)).item() == 4_099


@cases("dtype", [tg.float32, tg.bfloat16])
def test_a_long_sum_stays_accurate_and_repeats_its_bits(device, dtype):
    x, a = put(generator().uniform(0.1, 0.1001, 2**21 + 1), dtype, device)
    assert_close(tg.sum(x), a.sum(), dtype)
    assert tg.sum(x).item() == tg.sum(x).item()


def test_bad_axes_are_named(device):
    x = tg.zeros((2, 3), device=device)
    for axis in [2, -3, (0, 0)]:
        with pytest.raises(tg.Error, match=r"sum.*axis"):
            tg.sum(x, axis)
