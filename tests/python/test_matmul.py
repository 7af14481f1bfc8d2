import numpy as np

import tegula as tg
from oracle import (
    assert_close,
    assert_equal,
    cases,
    generator,
    need,
    need_hardware,
    normal,
    put,
    raises,
)


def check(x, a, y, b):
    # Sums of random terms cancel little, so the result's own norm is a stricter measure than that of the terms.
    assert_close(x @ y, a @ b, x.dtype)


def operand(shape, dtype, device, transposed, seed):
    x, a = normal(shape[::-1] if transposed else shape, dtype, device, seed)
    return (x.T, a.T) if transposed else (x, a)


@cases("dtype", [tg.float32, tg.bfloat16])
@cases("layout", ["nn", "nt", "tn", "tt"])
@cases("m, k, n", [(256, 192, 256), (136, 72, 104), (67, 45, 131)])
def test_aligned_and_ragged(device, m, k, n, layout, dtype):
    check(*operand((m, k), dtype, device, layout[0] == "t", 0), *operand((k, n), dtype, device, layout[1] == "t", 1))


@cases("dtype", [tg.float32, tg.bfloat16])
@cases("layout", ["nn", "nt"])
@cases("m, k, n", [(1, 512, 320), (1, 577, 129), (3, 1024, 72), (16, 256, 128), (200, 96, 1), (2, 8200, 3)])
def test_thin(device, m, k, n, layout, dtype):
    check(*normal((m, k), dtype, device), *operand((k, n), dtype, device, layout[1] == "t", 1))


@cases("m, k, n", [(256, 192, 256), (67, 45, 131), (1, 512, 320)])
@cases("dtype", [tg.float16, tg.float64])
def test_other_floats(device, dtype, m, k, n):
    need(device, dtype)
    check(*normal((m, k), dtype, device), *operand((k, n), dtype, device, True, 1))


@cases("dtype", [tg.float32, tg.bfloat16])
@cases(
    "left, right",
    [
        ((3, 40, 24), (3, 24, 40)),
        ((2, 128, 64), (64, 128)),
        ((128, 64), (3, 64, 128)),
        ((2, 1, 9, 17), (3, 17, 5)),
        ((33,), (33,)),
        ((33,), (2, 33, 4)),
        ((2, 4, 33), (33,)),
        ((1, 1), (1, 1)),
        ((0, 8), (8, 3)),
        ((64, 0), (0, 64)),
        ((0, 2, 3), (3, 4)),
    ],
)
def test_batches_vectors_and_nothing(device, left, right, dtype):
    check(*normal(left, dtype, device), *normal(right, dtype, device, seed=1))


@cases("dtype", [tg.float32, tg.bfloat16])
def test_views(device, dtype):
    x, a = normal((160, 160), dtype, device)
    check(x[8:136, 16:80], a[8:136, 16:80], x[:64, 32:], a[:64, 32:])
    check(x[1:130, 1:65], a[1:130, 1:65], x[128:0:-2, ::3], a[128:0:-2, ::3])
    check(tg.broadcast_to(x[0], (128, 160)), np.broadcast_to(a[0], (128, 160)), x, a)


def test_more_tiles_than_a_card_holds_at_once(device):
    check(*normal((2304, 16), tg.bfloat16, device), *normal((16, 2056), tg.bfloat16, device))


@cases("layout", ["nn", "tt"])
def test_large_misaligned_operands_are_copied_first(device, layout):
    m, k, n = (131, 133, 267) if device.target.emulated else (517, 261, 523)
    x, a = operand((m, k), tg.bfloat16, device, layout[0] == "t", 0)
    y, b = operand((k, n), tg.bfloat16, device, layout[1] == "t", 1)
    check(x, a, y, b)
    # The copy of a repeated matrix is made once.
    z, c = normal((2, k, n), tg.bfloat16, device)
    check(x, a, z, c)
    if device.target.emulated or device.name.startswith("cuda"):
        assert str(tg.jit(tg.matmul).explain(x, z)).count(": align") == 2


def test_halves_accumulate_in_float32(device):
    ones = tg.asarray(np.ones((64, 4096), np.float16), device=device)
    assert_equal(ones @ ones.T, np.full((64, 64), 4096, np.float16))


def test_float32_keeps_all_its_bits(device):
    x, a = normal((128, 128), tg.float32, device)
    assert_equal(x @ tg.asarray(np.eye(128, dtype=np.float32), device=device), a, tg.float32)


@cases("dtype", [tg.float32, tg.bfloat16])
def test_what_lies_beside_a_view_stays_out(device, dtype):
    values = np.full((80, 80), np.nan)
    values[:72, :40] = generator().standard_normal((72, 40))
    values[5, 7] = np.inf
    x, a = put(values, dtype, device)
    with np.errstate(invalid="ignore"):
        check(x[:72, :40], a[:72, :40], x[8:48, :40], a[8:48, :40])


@cases("dtype", [tg.float32, tg.bfloat16])
@cases("rows", [1, 130])
def test_with_its_neighbours_fused(device, rows, dtype):
    (x, a), (y, b), (z, c) = (normal(shape, dtype, device) for shape in [(rows, 64), (136, 64), (136,)])
    assert_close(tg.relu((x * 2) @ y.T + z), np.maximum((a * 2) @ b.T + c, 0), dtype)


@cases("left, right", [(np.int8, np.int8), (np.uint8, np.int8)])
@cases("m, k, n, layout", [(130, 272, 72, "nt"), (67, 45, 33, "tn"), (2, 300, 40, "nt")])
def test_bytes_are_multiplied_exactly(device, m, k, n, layout, left, right):
    def some(shape, dtype, transposed):
        limits = np.iinfo(dtype)
        values = generator().integers(limits.min, limits.max, shape[::-1] if transposed else shape, dtype, True)
        x = tg.asarray(values, device=device)
        return (x.T, values.T) if transposed else (x, values)

    (x, a), (y, b) = some((m, k), left, layout[0] == "t"), some((k, n), right, layout[1] == "t")
    assert_equal(tg.matmul(x, y, dtype=tg.int32), a.astype(np.int32) @ b.astype(np.int32))


@cases("left, right", [(tg.float8_e4m3fn, tg.float8_e4m3fn), (tg.float8_e5m2, tg.float8_e4m3fn)])
@cases("m, k, n, layout", [(260, 272, 136, "nt"), (67, 45, 33, "tn")])
def test_float8(device, m, k, n, layout, left, right):
    x, a = operand((m, k), left, device, layout[0] == "t", 0)
    y, b = operand((k, n), right, device, layout[1] == "t", 1)
    assert_close(tg.matmul(x, y, dtype=tg.float16), a @ b, tg.float16)


def test_float8_accumulates_in_float32(device):
    # An accumulator of 14 bits would drop each of the small terms.
    row = np.full(1024, 2.0**-6)
    row[0] = 448
    x, a = put(np.tile(row, (64, 1)), tg.float8_e4m3fn, device)
    y, b = put(np.tile(np.r_[448, np.zeros(127), np.ones(896)], (16, 1)), x.dtype, device)
    assert_equal(tg.matmul(x, y.T, dtype=tg.float32), a @ b.T, tg.float32)


@cases("dtype", [tg.int64, tg.float32])
def test_a_wide_result_does_not_wrap(device, dtype):
    x = tg.asarray(np.full((1, 1 << 17), -128, np.int8), device=device)
    assert tg.matmul(x, x.T, dtype=dtype).item() == 1 << 31
    assert (tg.astype(x, dtype) @ tg.astype(x.T, dtype)).item() == 1 << 31
    y = tg.asarray(np.full((1, 2), 1 << 20, np.int32), device=device)
    assert tg.matmul(y, y.T, dtype=dtype).item() == 1 << 41


@cases(
    "integer, value, real",
    [(tg.int8, 101, tg.float8_e4m3fn), (tg.int16, 257, tg.bfloat16), (tg.int32, 70000, tg.float16)],
)
def test_an_integer_is_not_rounded_to_the_float_beside_it(device, integer, value, real):
    x, y = tg.full((1,), value, dtype=integer, device=device), tg.ones((1,), dtype=real, device=device)
    assert tg.matmul(x, y, dtype=tg.float32).item() == value


def test_float8_that_is_widened_keeps_the_digits_of_a_float32_result(device):
    values = np.abs(generator().standard_normal((64, 128)))
    x, a = put(values, tg.float8_e4m3fn, device)
    wide = tg.astype(x, tg.bfloat16)
    assert_close(tg.matmul(wide, wide.T, dtype=tg.float32), a @ a.T, tg.float32)


def test_a_float32_result_of_half_precision_is_not_rounded(device):
    (x, a), (y, b) = normal((70, 96), tg.bfloat16, device), normal((96, 40), tg.bfloat16, device, seed=1)
    assert_close(tg.matmul(x, y, dtype=tg.float32), a @ b, tg.float32)
    slope = tg.grad(lambda x: tg.sum(tg.matmul(x, y, dtype=tg.float32)))(x)
    assert_close(slope, np.ones((70, 40)) @ b.T, tg.bfloat16)
    assert_close(tg.jvp(lambda x: tg.matmul(x, y, dtype=tg.float32), [x], [x])[1], a @ b, tg.float32)
    assert_close(tg.vmap(lambda row: tg.matmul(row, y, dtype=tg.float32))(x), a @ b, tg.float32)


@cases("layout", ["nt", "tn"])
def test_tf32_keeps_eleven_bits(device, layout):
    x, a = operand((136, 72), tg.float32, device, layout[0] == "t", 0)
    y, b = operand((72, 104), tg.float32, device, layout[1] == "t", 1)
    assert np.linalg.norm(tg.matmul(x, y, precision="tf32").numpy() - a @ b) < 1e-3 * np.linalg.norm(a @ b)


@cases(
    "left, right, wide",
    [(tg.int8, tg.uint8, tg.int32), (tg.float16, tg.float16, tg.float32), (tg.float16, tg.int8, tg.float16)],
)
def test_a_widening_cast_is_not_stored(device, left, right, wide):
    a, b = generator().integers(0, 9, (2, 24, 64))
    x, y = (tg.asarray(values, dtype=dtype, device=device) for values, dtype in [(a, left), (b, right)])
    product = tg.jit(lambda x, y: tg.astype(x, wide) @ tg.astype(y, wide).T)
    assert_equal(product(x, y), a @ b.T, wide)
    assert product.explain(x, y).launches == 1


@cases("dtype", [tg.float32, tg.float16])
@cases("shape", [(20, 4100, 24), (2, 1, 9000, 5)])
def test_long_sums_are_split_among_blocks(device, shape, dtype):
    *batch, m, k, n = shape
    (x, a), (y, b) = normal((*batch, m, k), dtype, device), normal((*batch, k, n), dtype, device, seed=1)
    assert_close(tg.relu(x @ y + 1), np.maximum(a @ b + 1, 0), dtype)
    assert "add_parts" in str(tg.jit(tg.matmul).explain(x, y, emit="cuda"))


@cases("layout", ["nn", "nt"])
def test_a_tile_that_is_not_a_power_of_two_wide(device, layout):
    m, k, n = (130, 64, 192) if device.target.emulated else (128 * device.target.compute_units - 5, 128, 192)
    (x, a), (y, b) = normal((m, k), tg.bfloat16, device), operand((k, n), tg.bfloat16, device, layout[1] == "t", 1)
    assert_close(tg.relu(x @ y), np.maximum(a @ b, 0), tg.bfloat16)


def test_the_rows_of_a_last_wave_get_a_launch_of_their_own(device):
    layer = tg.jit(lambda x, w, residual: tg.relu(x @ w.T) + residual)
    shapes = [(128 * 132 + 40, 2048), (256, 2048), (128 * 132 + 40, 256)]
    if device.name == "cpu":
        program = layer.explain(*(tg.zeros(shape, dtype=tg.bfloat16, device=device) for shape in shapes), emit="cuda")
        assert program.launches > 1
        return
    need_hardware(device)
    (x, a), (w, b), (residual, c) = (normal(shape, tg.bfloat16, device, seed) for seed, shape in enumerate(shapes))
    assert_close(layer(x, w, residual)[-200:], np.maximum(a[-200:] @ b.T, 0) + c[-200:], tg.bfloat16)


@cases("side, shares", [(8192, True), (512, False)])
def test_only_a_large_product_is_worth_a_cluster(side, shares):
    x = tg.zeros((side, side), dtype=tg.bfloat16, device="cpu")
    assert ("= multicast" in str(tg.jit(tg.matmul).explain(x, x, after="multicast_loads"))) == shares


def test_what_a_product_cannot_be_is_refused(device):
    x = tg.ones((2, 2), device=device)
    with raises("invalid_argument", "float32 cannot have the dtype int32"):
        tg.matmul(x, x, dtype=tg.int32)
    with raises("invalid_argument", "precision must be 'full' or 'tf32', not 'high'"):
        tg.matmul(x, x, precision="high")


def test_a_mismatch_names_both_shapes(device):
    with raises("invalid_argument", r"matmul.*\[2, 3\].*\[4, 5\]"):
        tg.zeros((2, 3), device=device) @ tg.zeros((4, 5), device=device)
