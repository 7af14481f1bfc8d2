"""sort, argsort, top_k and the running sums."""

import numpy as np
import torch

import tegula as tg
from oracle import assert_close, assert_equal, cases, generator, integers, need, need_hardware, normal, put, raises


def with_ties(shape, dtype, device):
    """Few distinct values, among them both zeros, both infinities and NaNs of both signs."""
    pool = np.append(generator().standard_normal(40), [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan])
    return put(generator(shape).choice(pool, shape), dtype, device)


def stable_order(values, axis, descending):
    return torch.tensor(values).argsort(dim=axis, descending=descending, stable=True).numpy()


@cases(
    "shape, axis, descending",
    [((1,), 0, False), ((51, 3, 2), 0, True), ((3, 1001), 1, False), ((2, 9001), 1, True), ((2, 20_001), -1, False)],
)
def test_sort_is_stable_and_nan_is_greatest(device, shape, axis, descending):
    if descending:
        need_hardware(device)
    x, values = with_ties(shape, tg.float32, device)
    order = stable_order(values, axis, descending)
    assert_equal(tg.argsort(x, axis, descending=descending), order)
    if not device.target.emulated:
        got, want = tg.sort(x, axis, descending=descending).numpy(), np.take_along_axis(x.numpy(), order, axis)
        assert got.tobytes() == want.tobytes()


@cases("dtype", [tg.int8, tg.int64])
@cases("length", [13, 20_001])
def test_integers(device, dtype, length):
    need_hardware(device)
    x, values = integers((length,), dtype, device)
    assert_equal(tg.sort(x), np.sort(values))


def test_every_dtype(device):
    need_hardware(device)
    for dtype in tg.Dtype:
        if dtype == tg.float64 and not device.target.has_float64:
            continue
        for shape in [(3, 50), (20_001,)]:
            if "float" in dtype.name:
                x, values = with_ties(shape, dtype, device)
            else:
                x = tg.astype(integers(shape, tg.int64, device)[0] >> (62 if dtype == tg.bool else 0), dtype)
                values = x.numpy()
            assert_equal(tg.argsort(x), np.argsort(values, kind="stable"))


@cases("shape, k, axis", [((2, 40_001), 5, 1), ((20_001, 2), 9001, 0), ((4, 5), 0, 1)])
def test_top_k(device, shape, k, axis):
    if axis == 0:
        need_hardware(device)
    x, values = with_ties(shape, tg.float32, device)
    order = np.take(stable_order(values, axis, True), range(k), axis)
    best, indices = tg.top_k(x, k, axis)
    tg.eval(best, indices)
    assert_equal(indices, order)
    assert_equal(best, np.take_along_axis(values, order, axis), tg.float32)


@cases("dtype, largest", [(tg.float32, True), (tg.bfloat16, False)])
def test_top_k_of_many_long_rows_sorts_only_the_runs_that_lead(device, dtype, largest):
    need_hardware(device)
    values = generator().standard_normal((max(4, device.target.compute_units), 100_001)).round(1)
    # Ties everywhere, and in the short run at the end the first key and the last.
    values[0], values[1], values[2, -1], values[3, -2:] = -np.inf, np.nan, np.nan, (-np.inf, np.inf)
    x, values = put(values, dtype, device)
    first = tg.jit(lambda x: tg.top_k(x, 50, largest=largest))
    order = stable_order(values, 1, largest)[:, :50]
    best, indices = first(x)
    assert_equal(indices, order)
    assert_equal(best, np.take_along_axis(values, order, 1), dtype)
    assert "sort_leaders" in first.explain(x).graph


def test_the_smallest_of_a_short_row_take_one_launch(device):
    x, values = with_ties((9, 64), tg.bfloat16, device)
    smallest = tg.jit(lambda x: tg.top_k(x, 8, largest=False))
    assert len(smallest.explain(x, emit="tile").kernels) == 1
    assert_equal(smallest(x)[1], stable_order(values, 1, False)[:, :8])


@cases("shape, axis", [((1,), 0), ((101,), None), ((300_001,), 0), ((5, 1001), 1), ((1001, 21), 0), ((3, 9, 5), -2)])
def test_cumsum(device, shape, axis):
    x, values = put(generator(shape).random(shape), tg.float32, device)
    assert_close(tg.cumsum(x, axis), np.cumsum(values, axis), tg.float32)


@cases("dtype", [tg.bfloat16, tg.float64])
def test_cumsum_of_other_floats(device, dtype):
    need_hardware(device)
    need(device, dtype)
    x, values = normal((5001,), dtype, device)
    assert_close(tg.cumsum(x), np.cumsum(values), dtype)


def test_integer_sums_widen_unless_told(device):
    need_hardware(device)
    x, values = integers((3, 101), tg.int8, device)
    assert_equal(tg.cumsum(x), np.cumsum(values))
    assert_equal(tg.cumsum(x > 0, 1), np.cumsum(values > 0, 1))
    options = {"axis": 1, "dtype": "int8", "include_initial": True}
    assert_equal(tg.cumulative_sum(x, **options), np.cumulative_sum(values, **options))


def test_empty_axes_and_bad_arguments():
    x = tg.zeros((2, 0), device="cpu")
    assert tg.sort(x).shape == tg.argsort(x, 0).shape == tg.cumsum(x, 1).shape == (2, 0)
    assert_equal(tg.cumulative_sum(x, axis=1, include_initial=True), np.zeros((2, 1), np.float32))
    with raises("invalid_argument", r"top_k: k is 3, but axis 0 of shape \[2, 0\] has 2 elements"):
        tg.top_k(x, 3, 0)
    with raises("invalid_argument", "argsort: axis 2"):
        tg.argsort(x, 2)
    with raises("invalid_argument", "cumulative_sum: needs an axis"):
        tg.cumulative_sum(x)
