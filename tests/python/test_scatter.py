"""The scatter family and bincount, against NumPy's unbuffered `ufunc.at`."""

import numpy as np

import tegula as tg
from oracle import assert_close, assert_equal, cases, generator, integers, need, need_hardware, normal, put, raises

UFUNCS = {tg.scatter_add: np.add, tg.scatter_mul: np.multiply, tg.scatter_max: np.maximum, tg.scatter_min: np.minimum}


def expected(function, target, indices, updates, axis=0):
    if indices.ndim == target.ndim and indices.shape == np.shape(updates):
        where = list(np.indices(indices.shape))
        where[axis] = indices
    else:
        where = [slice(None)] * (axis % target.ndim) + [indices]
    result = target.copy()
    if function == tg.scatter:
        result[tuple(where)] = updates
    else:
        with np.errstate(all="ignore"):
            UFUNCS[function].at(result, tuple(where), updates)
    return result


def on(device, *arrays):
    return [tg.asarray(np.asarray(array), device=device) for array in arrays]


def skewed(count, rows):
    """Most land on a few rows, and the last is negative."""
    return np.append((rows ** generator(count, rows).random(count - 1) - 1).astype(np.int32), np.int32(-1))


def check_sums(device, target_shape, indices, updates_shape, axis=0, dtype=tg.float32, **options):
    target, t = normal(target_shape, dtype, device)
    updates, u = normal(updates_shape, dtype, device, seed=1)
    got = tg.scatter_add(target, *on(device, indices), updates, axis, **options)
    magnitude = expected(tg.scatter_add, abs(t), indices, abs(u), axis)
    assert_close(got, expected(tg.scatter_add, t, indices, u, axis), dtype, magnitude)


def test_duplicates_all_count_and_give_the_same_bits_twice(device):
    zeros = tg.zeros(2, device=device)
    got = tg.scatter_add(zeros, *on(device, np.int32([0, 0, 1]), np.float32([1, 2, 3])))
    assert_equal(got, np.float32([3, 3]))

    indices = generator().integers(0, 2, 1_000_000, np.int32)
    values = generator().random(1_000_000, np.float32)
    first, second = (tg.scatter_add(zeros, *on(device, indices, values)) for _ in range(2))
    assert first.numpy().tobytes() == second.numpy().tobytes()
    assert_close(first, np.bincount(indices, values), tg.float32)


def test_a_negative_index_counts_from_the_end(device):
    assert_equal(tg.scatter(*on(device, np.float32([1, 2, 3]), np.int32(-1)), 9), np.float32([1, 2, 9]))


def test_an_index_beyond_the_integers_of_float32(device):
    row = 16_777_217
    got = tg.scatter_add(tg.zeros(row + 3, device=device), *on(device, np.int32([row]), np.float32([1]))).numpy()
    assert np.flatnonzero(got).tolist() == [row]


@cases("count, rows", [(101, 7), (5001, 3), (5001, 70_001), (40_001, 900_001)])
def test_scalars(device, count, rows):
    check_sums(device, (rows,), skewed(count, rows), (count,))


@cases("count, rows, width", [(5001, 301, 65), (601, 2, 301), (1001, 9001, 21)])
def test_rows(device, count, rows, width):
    check_sums(device, (rows, width), skewed(count, rows), (count, width))


@cases("shape, axis", [((3, 40, 5), 1), ((70, 9), -1)])
def test_other_axes_with_indices_of_rank_two(device, shape, axis):
    need_hardware(device)
    indices = skewed(105, shape[axis]).reshape(5, 21)
    check_sums(device, shape, indices, np.take(np.empty(shape), indices, axis).shape, axis)


@cases("shape, axis", [((51, 7, 3), 0), ((5, 41, 3), 1), ((5, 7, 19), -1), ((3, 29, 3), 1)])
def test_element_by_element(device, shape, axis):
    target = (5, 7, 3)
    check_sums(device, target, generator(shape).integers(-target[axis], target[axis], shape, np.int32), shape, axis)


def test_random_problems(device):
    random = generator("scatter")
    for _ in range(1 if device.target.emulated else 80 if device.target.max_threads == 1 else 4):
        shape = tuple(int(random.choice([1, 2, 7, 40, 131])) for _ in range(random.integers(1, 4)))
        axis = int(random.integers(len(shape)))
        indices = random.integers(-shape[axis], shape[axis], random.choice([1, 5, 33, 300]))
        function = random.choice([*UFUNCS, tg.scatter])
        t = random.integers(-9, 9, shape, np.int32)
        u = random.integers(-9, 9, t.take(indices, axis).shape, np.int32)
        target, places, updates = on(device, t, indices, u)
        got = function(target, tg.flip(places), tg.flip(updates, axis), axis, deterministic=bool(random.integers(2)))
        assert_equal(got, expected(function, t, indices[::-1], np.flip(u, axis), axis))


def test_one_number_marks_elements_or_slices(device):
    need_hardware(device)
    labels = np.int32([2, 0, 1])
    zeros = tg.zeros((3, 3), device=device)
    assert_equal(tg.scatter(zeros, *on(device, labels[:, None]), 1, axis=1), np.eye(3, dtype=np.float32)[labels])
    assert_equal(tg.scatter_add(zeros, *on(device, np.int32([1, 1])), 2), np.float32([[0] * 3, [4] * 3, [0] * 3]))


@cases("function", [tg.scatter_mul, tg.scatter_max, tg.scatter_min, tg.scatter])
@cases("rest", [(), (20,)])
def test_other_combinations(device, function, rest):
    need_hardware(device)
    indices = skewed(1001, 300)
    target = generator().integers(-4, 5, (300, *rest)).astype(np.float32)
    updates = generator().choice(np.float32([1, -1, 2, 0.5]), (1001, *rest))
    updates[500] = np.nan
    assert_equal(function(*on(device, target, indices, updates)), expected(function, target, indices, updates))


@cases("dtype, function", [(tg.int8, tg.scatter_add), (tg.uint32, tg.scatter_max), (tg.int64, tg.scatter_add)])
@cases("rows", [11, 5001])
def test_integers_are_exact_and_wrap(device, dtype, function, rows):
    need_hardware(device)
    (target, t), (updates, u) = integers((rows,), dtype, device), integers((101,), dtype, device)
    indices = skewed(101, rows)
    assert_equal(function(target, *on(device, indices), updates), expected(function, t, indices, u))


def test_every_dtype_with_every_combination(device):
    need_hardware(device)
    indices = skewed(301, 40)
    for dtype in tg.Dtype:
        if dtype == tg.float64 and not device.target.has_float64:
            continue
        host = np.float32 if dtype in (tg.bfloat16, tg.float8_e4m3fn, tg.float8_e5m2) else dtype.name
        t, u = (generator(n).integers(-1, 2, n).astype(host) for n in (40, 301))
        target, updates = (tg.astype(x, dtype) for x in on(device, t, u))
        for function in [*UFUNCS, tg.scatter]:
            want = expected(function, t, indices, u)
            if "float8" in dtype.name:
                want = put(want, dtype, device)[1]
            assert_equal(function(target, *on(device, indices), updates), want, dtype)


@cases("dtype", [tg.bfloat16, tg.float64])
def test_other_floats(device, dtype):
    need_hardware(device)
    need(device, dtype)
    check_sums(device, (30, 16), skewed(301, 30), (301, 16), dtype=dtype)


def test_halves_are_rounded_once(device):
    need_hardware(device)
    updates, _ = put(np.repeat([512, -512, 1], 700)[:, None] * np.ones(16), tg.float16, device)
    got = tg.scatter_add(
        tg.zeros((1, 16), dtype=tg.float16, device=device), *on(device, np.zeros(2100, np.int32)), updates
    )
    assert_equal(got, np.full((1, 16), 700, np.float16))


@cases("count, shape", [(70_001, (200,)), (5001, (9001,)), (301, (30, 20))])
def test_in_any_order(device, count, shape):
    indices = skewed(count, shape[0])
    if shape == (200,) or not device.target.emulated:
        check_sums(device, shape, indices, (count, *shape[1:]), deterministic=False)
    (target, t), (updates, u) = integers(shape, tg.int32, device), integers((count, *shape[1:]), tg.int32, device)
    got = tg.scatter_min(target, *on(device, indices), updates, deterministic=False)
    assert_equal(got, expected(tg.scatter_min, t, indices, u))


@cases("shape", [(64,), (64, 65)])
def test_drop_skips_what_is_outside(device, shape):
    if len(shape) == 1:
        need_hardware(device)
    indices = generator().integers(-64, 128, 1001) | 1
    indices[:2] = 2**32, -(2**63)
    inside = (indices >= 0) & (indices < 64)
    target, updates = np.full(shape, 3, np.float32), np.ones((1001, *shape[1:]), np.float32)
    got = tg.scatter_add(*on(device, target, indices, updates), mode="drop")
    assert_equal(got, expected(tg.scatter_add, target, indices[inside], updates[inside]))


@cases("index", [3, -4])
def test_an_index_out_of_range_raises(device, index):
    operands = on(device, np.zeros(3, np.float32), np.int32([0, index, 1]), np.ones(3, np.float32))
    with raises("out_of_range", f"scatter_add: index {index} is out of range for an axis of length 3"):
        tg.scatter_add(*operands).numpy()
    assert_equal(operands[0] + 1, np.ones(3, np.float32))


def test_the_target_is_left_alone_unless_it_is_donated(device):
    target, indices, updates = on(device, np.zeros(3, np.float32), np.int32([0, 2, 0]), np.ones(3, np.float32))
    assert_equal(tg.scatter_add(target, indices, updates), np.float32([2, 0, 1]))
    assert_equal(target, np.zeros(3, np.float32))
    assert_equal(tg.scatter_add(updates, indices, updates), np.float32([3, 1, 2]))
    assert "copy" in str(tg.jit(tg.scatter_add).explain(target, indices, updates))
    in_place = tg.jit(tg.scatter_add, donate=[0])
    assert "copy" not in str(in_place.explain(target, indices, updates))
    assert_equal(in_place(target, indices, updates), np.float32([2, 0, 1]))


def test_no_two_blocks_meet():
    checked = tg.device("cpu", checked=True, threads=4)
    check_sums(checked, (90_001, 20), skewed(20_001, 90_001), (20_001, 20))
    check_sums(checked, (301, 20), skewed(5001, 301), (5001, 20))


def test_empty_operands():
    target, none, one = on("cpu", np.ones((2, 3), np.float32), np.int32([]), np.int32([0]))
    assert_equal(tg.scatter_add(target, none, target[:0]), np.ones((2, 3), np.float32))
    assert tg.scatter_add(target[:0], one, 1, mode="drop").shape == (0, 3)
    with raises("out_of_range", "scatter_max: every index is out of range"):
        tg.scatter_max(target[:0], one, 1)


def test_bad_operands_are_named():
    target, indices = on("cpu", np.ones((2, 3), np.int8), np.int32([0, 1]))
    for arguments, message in [
        ((tg.astype(indices, tg.float32), 1), "the indices must be integers, not float32"),
        ((indices, indices), r"need updates of shape \[2, 3\], not \[2\]"),
        ((indices, 0.5), "a target of int8 cannot take updates of float32"),
        ((indices, 300), "300"),
        ((indices, 1, 2), "axis 2"),
        ((tg.zeros((1, 4), dtype=tg.int32, device="cpu"), 1), "longer on axis 1"),
    ]:
        with raises("invalid_argument", f"scatter_add: .*{message}"):
            tg.scatter_add(target, *arguments)


def test_bincount(device):
    values = abs(skewed(5001, 90))
    (x,), (weights, w) = on(device, values), normal((5001,), tg.float32, device)
    assert_equal(tg.bincount(x), np.bincount(values))
    assert_close(
        tg.bincount(x, weights, 100), np.bincount(values, w, 100), tg.float32, np.bincount(values, abs(w), 100)
    )
    assert_equal(tg.jit(lambda x: tg.bincount(x, length=70))(x), np.bincount(values)[:70])
    assert_equal(tg.bincount(x[:0], minlength=2), np.int64([0, 0]))


def test_bincount_refuses_what_has_no_length():
    (x,) = on("cpu", np.int32([1, -2]))
    with raises("invalid_argument", "bincount: cannot count the negative value -2"):
        tg.bincount(x)
    with raises("invalid_argument", "bincount: needs a length inside jit"):
        tg.jit(tg.bincount)(x)
