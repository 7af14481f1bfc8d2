import numpy as np
import torch
import torch.nn.functional as F

import tegula as tg
from oracle import (
    assert_close,
    cases,
    generator,
    in_torch,
    normal,
    put,
    raises,
)

ROWS = [((5, 576), tg.float32), ((2, 3, 67), tg.float16), ((3, 2048), tg.bfloat16), ((2, 50_257), tg.float32)]


@cases("shape, dtype", [*ROWS, ((4, 1), tg.float32), ((0, 8), tg.float32)])
def test_softmax(device, shape, dtype):
    x, a = normal(shape, dtype, device)
    assert_close(tg.softmax(x), in_torch(F.softmax)(a, -1), dtype)
    assert_close(tg.log_softmax(x), in_torch(F.log_softmax)(a, -1), dtype)


def test_softmax_of_extremes_down_columns(device):
    x, a = put([[1e30, -np.inf, -np.inf, np.nan, -1e4], [1e30, 0, -np.inf, 0, -1e4 + 1]], tg.float32, device)
    assert_close(tg.softmax(x, 0), in_torch(F.softmax)(a, 0), tg.float32)


@cases("shape, dtype", ROWS)
def test_norms(device, shape, dtype):
    x, a = normal(shape, dtype, device)
    (weight, w), (bias, b) = (normal(shape[-1:], dtype, device, seed) for seed in (1, 2))
    assert_close(tg.rms_norm(x, weight, eps=0.1), in_torch(F.rms_norm)(a, shape[-1:], w, 0.1), dtype)
    assert_close(tg.layer_norm(x, weight, bias), in_torch(F.layer_norm)(a, shape[-1:], w, b), dtype)


@cases("length", [40, 9000])
def test_a_residual_sum_between_two_norms_is_one_launch(device, length):
    (x, x64), (y, y64) = normal((3, length), tg.float32, device), normal((3, length), tg.bfloat16, device)

    @tg.jit
    def sandwich(x, y):
        total = x + tg.rms_norm(y.astype(tg.float32), eps=1e-6)
        return total, tg.rms_norm(total, eps=1e-6)

    def norm(rows):
        return rows / np.sqrt(np.mean(np.square(rows), -1, keepdims=True) + 1e-6)

    want = np.asarray(x64) + norm(np.asarray(y64))
    total, normed = sandwich(x, y)
    assert_close(total, want, tg.float32)
    assert_close(normed, norm(want), tg.float32)
    assert sandwich.explain(x, y).launches == 1


def test_a_softmax_stays_whole_where_its_reader_cannot_take_it_in():
    mix = tg.jit(lambda scores, rows: tg.sum(tg.softmax(scores)[:, :, None] * rows, axis=1))
    assert mix.explain(tg.zeros((2, 4), device="cpu"), tg.zeros((2, 4, 64), device="cpu")).launches == 2


def test_norms_of_a_strided_view_far_from_zero(device):
    x, a = put(generator().standard_normal((33, 10)) + 30, tg.float32, device)
    assert_close(tg.layer_norm(x.T[::2]), in_torch(F.layer_norm)(a.T[::2], (33,)), tg.float32)


def test_squares_of_halves_do_not_overflow(device):
    x, a = put(generator().standard_normal((3, 64)) * 3000, tg.float16, device)
    assert_close(tg.rms_norm(x), in_torch(torch.rms_norm)(a, (64,)), tg.float16)


@cases("dtype", [tg.float32, tg.bfloat16])
@cases("interleaved", [False, True])
@cases("dim", [64, 10])
def test_rope(device, dim, interleaved, dtype):
    x, a = normal((2, 7, 3, dim), dtype, device)
    x, a = tg.swapaxes(x, 1, 2), np.swapaxes(a, 1, 2)
    # Powers of two keep the angles exact in float32, however far the positions go.
    frequencies, f = put(2.0 ** -(np.arange(dim // 2) % 16), tg.float32, device)
    positions = np.array([[0], [100_000]], np.int32)[:, None] + np.arange(7, dtype=np.int32)
    first, second = np.s_[..., 0::2], np.s_[..., 1::2]
    if not interleaved:
        first, second = np.s_[..., : dim // 2], np.s_[..., dim // 2 :]
    turned = (a[first] + 1j * a[second]) * np.exp(1j * positions[..., None] * f)
    want = np.empty_like(a)
    want[first], want[second] = turned.real, turned.imag
    assert_close(tg.rope(x, tg.asarray(positions, device=device), frequencies, interleaved=interleaved), want, dtype)


def test_bad_operands_are_named(device):
    x = tg.zeros((2, 6), device=device)
    with raises("invalid_argument", r"rms_norm.*\[5\]"):
        tg.rms_norm(x, tg.zeros(5, device=device))
    with raises("invalid_argument", r"rope.*\[2\]"):
        tg.rope(x, tg.arange(2, device=device), tg.zeros(2, device=device))
