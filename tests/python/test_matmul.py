import numpy as np

import tegula as tg
from oracle import (
    assert_close,
    assert_equal,
    cases,
    generator,
    need,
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


def test_a_mismatch_names_both_shapes(device):
    with raises("invalid_argument", r"matmul.*\[2, 3\].*\[4, 5\]"):
        tg.zeros((2, 3), device=device) @ tg.zeros((4, 5), device=device)
