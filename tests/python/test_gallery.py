"""The kernels of examples/gallery against float64, on inputs that end within a tile."""

import sys

import numpy as np
import pytest
import torch

import tegula as tg
from manual import ROOT
from oracle import assert_close, assert_equal, cases, generator, integers, need_hardware, normal, put

sys.path.append(str(ROOT / "examples"))
from gallery.block_sparse_attention import listed_attention, masked_attention
from gallery.gated_delta_rule import gated_delta_rule
from gallery.linear_attention import linear_attention
from gallery.matmul import matmul
from gallery.mla_decode import mla_decode
from gallery.paged_decode import paged_decode
from gallery.selective_scan import selective_scan
from gallery.stream_k import stream_k
from gallery.w4a16 import w4a16

HALF = tg.float16


@pytest.fixture
def tiles(device):
    """Hopper and the CPU take the gallery's own tile sizes, and other GPUs the smaller ones that a test gives."""
    is_large = device.name == "cpu" or device.target.matrix_unit == tg.MatrixUnit.warpgroup
    return lambda **smaller: {} if is_large else smaller


def draw(device, *shapes):
    return zip(*(normal(shape, HALF, device, seed) for seed, shape in enumerate(shapes)), strict=True)


def attend(scores, values, seen=True):
    weights = torch.tensor(np.where(seen, scores, -np.inf)).softmax(-1).nan_to_num()
    return weights.numpy() @ values


@cases("dtype", [HALF, tg.float8_e4m3fn, tg.int8])
def test_matmul(device, tiles, dtype):
    if dtype != HALF:
        need_hardware(device)
    make = integers if dtype == tg.int8 else normal
    (x, a), (y, b) = make((130, 144), dtype, device), make((40, 144), dtype, device)
    got = matmul(x, y, tg.int32 if dtype == tg.int8 else HALF, **tiles(rows=32, columns=32, depth=32))
    want = a.astype(np.float64) @ b.T
    assert_equal(got, want, tg.int32) if dtype == tg.int8 else assert_close(got, want, HALF)


@cases("use_tma", [False, True])
def test_stream_k(device, tiles, use_tma):
    if use_tma:
        need_hardware(device)
    ours, (a, b) = draw(device, (130, 200), (40, 200))
    got = stream_k(*ours, blocks=3, use_tma=use_tma, **tiles(rows=32, columns=32, depth=16))
    assert_close(got, a @ b.T, tg.float32)


@cases("rows, tile", [(70, {}), (5, {"rows": 16, "columns": 64, "depth": 128, "swap": True})])
def test_w4a16(device, tiles, rows, tile):
    if tile:
        need_hardware(device)
    (x, scales), (a, s) = draw(device, (rows, 256), (72, 2))
    packed, pairs = integers((72, 128), tg.uint8, device)
    weights = (np.stack([pairs & 15, pairs >> 4], 2).reshape(72, 256) - 8.0) * s.repeat(128, 1)
    assert_close(w4a16(x, packed, scales, **tile | tiles(rows=16, columns=32, depth=32)), a @ weights.T, HALF)


@cases("parts", [1, 2])
def test_mla_decode(device, tiles, parts):
    if parts > 1:
        need_hardware(device)
    smaller = tiles(heads=16, step=16)
    dim, rope = (64, 16) if smaller else (512, 64)
    ours, (q, q_rope, kv, k_rope) = draw(device, (1, 20, dim), (1, 20, rope), (1, 150, dim), (1, 150, rope))
    want = attend((q @ kv.mT + q_rope @ k_rope.mT) / np.sqrt(dim + rope), kv)
    assert_close(mla_decode(*ours, columns=dim // parts, **smaller), want, HALF)


@cases("is_listed", [False, True])
def test_block_sparse_attention(device, tiles, is_listed):
    if is_listed:
        need_hardware(device)
    size, dim = (16, 32) if tiles(size=16) else (128, 128)
    length = 3 * size + 5
    ours, (q, k, v) = draw(device, *[(1, length, dim)] * 3)
    mask = np.array([[[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0], [1, 0, 1, 1]]])
    layout = (np.argsort(-mask, kind="stable"), mask.sum(2)) if is_listed else (mask,)
    attention = listed_attention if is_listed else masked_attention
    got = attention(*ours, *(tg.asarray(x, tg.int32, device) for x in layout), size=size)
    seen = np.tril(mask.repeat(size, 1).repeat(size, 2)[:, :length, :length])
    assert_close(got, attend(q @ k.mT / np.sqrt(dim), v, seen), HALF)


@cases("page", [8, 64])
def test_paged_decode(device, tiles, page):
    if page > 8:
        need_hardware(device)
    smaller = tiles(step=16)
    dim, pages, lengths = 32 if smaller else 128, 3 * 192 // page, np.array([150, 0, 3])
    ours, (q, *caches) = draw(device, (3, 2, 4, dim), (pages, 2, page, dim), (pages, 2, page, dim))
    table = generator().permutation(pages).reshape(3, -1)
    got = paged_decode(*ours, *(tg.asarray(x, tg.int32, device) for x in (table, lengths)), **smaller)
    k, v = (x[table].swapaxes(1, 2).reshape(3, 2, -1, dim) for x in caches)
    assert_close(got, attend(q @ k.mT / np.sqrt(dim), v, np.arange(192) < lengths[:, None, None, None]), HALF)


def test_linear_attention(device, tiles):
    smaller = tiles(chunk=16, columns=16)
    dim = 32 if smaller else 128
    ours, (q, k, v) = draw(device, *[(1, 150, dim)] * 3)
    assert_close(linear_attention(*ours, **smaller), np.tril(q @ k.mT) @ v / np.sqrt(dim), HALF)


def test_gated_delta_rule(device, tiles):
    need_hardware(device)
    smaller = tiles(chunk=16, columns=16)
    dim, rng = 32 if smaller else 128, generator()
    directions = rng.standard_normal((3, 1, 150, dim))
    vectors = [put(x / np.linalg.norm(x, axis=2, keepdims=True), HALF, device) for x in directions]
    gates = [put(rng.uniform(low, high, (1, 150)), tg.float32, device) for low, high in [(-0.1, 0), (0, 1)]]
    ours, exact = zip(*vectors, *gates, strict=True)
    state, want = np.zeros((dim, dim)), []
    for q, k, v, g, beta in zip(*(x[0] for x in exact), strict=True):
        state *= np.exp(g)
        state += beta * np.outer(k, v - k @ state)
        want.append(q @ state / np.sqrt(dim))
    assert_close(gated_delta_rule(*ours, **smaller), [want], HALF)


def test_selective_scan(device, tiles):
    rng = generator()
    (x, b, c), (x64, b64, c64) = draw(device, (2, 3, 150), (2, 16, 150), (2, 16, 150))
    delta, delta64 = put(rng.uniform(0, 0.5, x.shape), HALF, device)
    (a, a64), (skip, skip64) = put(rng.uniform(-1, 0, (3, 16)), tg.float32, device), normal(3, tg.float32, device)
    h, want = 0, np.zeros(x.shape)
    for t in range(150):
        h = np.exp(delta64[..., t, None] * a64) * h + (delta64 * x64)[..., t, None] * b64[:, None, :, t]
        want[..., t] = (h * c64[:, None, :, t]).sum(2) + skip64 * x64[..., t]
    assert_close(selective_scan(x, delta, a, b, c, skip, **tiles(chunk=16)), want, HALF)
