"""cdiv, sigmoid, argmax, random numbers and batched products in kernels, against NumPy."""

import numpy as np

import tegula as tg
import tegula.lang as tl
from oracle import assert_close, assert_each_close, assert_equal, cases, need, need_hardware, normal, put, raises


def apply(function, dtype, shape, *tensors):
    """`function` of whole tensors, as tiles."""
    shapes = [x.shape for x in tensors]

    def whole(y, *views):
        tiles = [tl.load(view, [0] * len(extents), extents) for view, extents in zip(views, shapes, strict=True)]
        result = function(*tiles)
        assert (result.dtype, result.shape) == (dtype, shape)
        tl.store(y, [0] * len(shape), result)

    return tg.launch(whole, 1, tg.out(shape, dtype), *tensors)[0]


@cases("dtype", [tg.int32, tg.uint8, tg.int64])
def test_cdiv_rounds_up_without_overflow(device, dtype):
    if dtype != tg.int32:
        need_hardware(device)
    limits = np.iinfo(dtype.name)
    tops = [x for x in (0, 1, 7, 8, 9, -7, -8, limits.max, limits.min + 1) if x >= limits.min]
    bottoms = [y for y in (1, 4, -4, 0, limits.max) if y >= limits.min]
    want = np.array([[-(-x // y) if y else 0 for y in bottoms] for x in tops], dtype.name)
    x, y = tg.asarray([[x] for x in tops], dtype, device), tg.asarray(bottoms, dtype, device)
    assert_equal(apply(tl.cdiv, dtype, want.shape, x, y), want)


def test_cdiv_of_numbers():
    def count(x, n, y):
        y[0], y[1], y[2] = tl.cdiv(x.shape[0], 4), tl.cdiv(n, 3), tl.zeros(tl.cdiv(9, 2), tg.int32).shape[0]

    assert tg.launch(count, 1, tg.ones(9, device="cpu"), -7, tg.out(3, tg.int32))[0].tolist() == [3, -2, 5]
    assert [tl.cdiv(x, 4) for x in (0, 1, 8, -5, np.uint8(255))] == [0, 1, 2, -1, 64]


def test_sigmoid_over_its_whole_range(device):
    x = np.array([-np.inf, -200, -80, -20, -1, 0, 1e-3, 5, 200, np.inf, np.nan], np.float32)
    got = apply(tl.sigmoid, tg.float32, x.shape, tg.asarray(x, device=device))
    assert_each_close(got, 1 / (1 + np.exp(-x.astype(np.float64))), x)


@cases("dtype, result", [(tg.bfloat16, tg.bfloat16), (tg.float64, tg.float64), (tg.uint8, tg.float32)])
def test_sigmoid_of_other_dtypes(dtype, result):
    x, a = put(np.arange(8), dtype, "cpu")
    assert_close(apply(tl.sigmoid, result, x.shape, x), 1 / (1 + np.exp(-a)), result)


@cases("dtype", [tg.float32, tg.int8])
@cases("name, axis, keepdims", [("argmax", -1, False), ("argmin", 0, True), ("argmax", None, False)])
def test_the_first_extreme_or_nan_wins(device, dtype, name, axis, keepdims):
    if dtype != tg.float32 or axis is None:
        need_hardware(device)
    a = np.random.default_rng(0).integers(-9, 9, (6, 70)).astype(dtype.name)
    if dtype == tg.float32:
        a[1], a[2, [40, 66]], a[3, 40] = -np.inf, np.nan, np.nan
    want = getattr(np, name)(a, axis, keepdims=keepdims)
    got = apply(lambda x: getattr(tl, name)(x, axis, keepdims), tg.int32, want.shape, tg.asarray(a, device=device))
    assert_equal(got, want, tg.int32)


def draw(key, y, *, name):
    start = tl.block_id(0) * 48
    y[start : start + 48] = getattr(tl, f"random_{name}")(key, start + tl.iota(48), y.dtype)


@cases("name, dtype", [("bits", tg.uint32), ("uniform", tg.bfloat16), ("uniform", tg.float64), ("normal", tg.float32)])
def test_random_numbers_are_those_of_the_operators(device, name, dtype):
    need(device, dtype)
    want = getattr(tg.random, name)(tg.random.key(5, device="cpu"), 200, dtype=dtype).numpy()
    (got,) = tg.launch(draw, 5, tg.random.key(5, device=device), tg.out(200, dtype), name=name)
    (assert_close if name == "normal" else assert_equal)(got, want, dtype)


@cases("seed", [0, 5, -1, 2**31, 2**40 + 3, 2**63 - 1])
def test_a_seed_stands_for_its_key(seed):
    want = tg.random.bits(tg.random.key(seed % 2**64, device="cpu"), 100).numpy()
    assert_equal(tg.launch(draw, 3, seed, tg.out(100, tg.uint32), name="bits", device="cpu")[0], want)


def test_random_bits_are_threefry(device):
    """Two of the generator's published answers, which have keys and positions of 64 bits."""
    seeds = tg.asarray([0x13198A2E03707344, 2**64 - 1], tg.uint64, device)
    positions = tg.asarray([0x243F6A8885A308D3, 2**64 - 1], tg.uint64, device)

    def both(seeds, positions, y):
        i = tl.block_id(0)
        y[i] = tl.random_bits(seeds[i], positions[i], tg.uint64)

    got = tg.launch(both, 2, seeds, positions, tg.out(2, tg.uint64))[0]
    assert got.tolist() == [0xC4923A9C483DF7A0, 0x1CB996FCBB002BE7]


MISTAKES = {
    "cdiv: needs integers, not float32": lambda x: tl.cdiv(x[:4], 2),
    "argmin: axis 1 is out of range": lambda x: tl.argmin(x[:4], 1),
    r"a key is uint32 of shape \[2\]": lambda x: tl.random_bits(x, 0),
    "a seed is an integer scalar, not int32": lambda x: tl.random_bits(tl.iota(2), 0),
    "the positions must be integers": lambda x: tl.random_uniform(1, x[:4]),
    "the dtype must be floating": lambda x: tl.random_normal(1, 0, tg.int32),
    r"dot: shapes \[2\] and \[3\] do not broadcast": lambda x: tl.iota((2, 4, 4)) @ tl.iota((3, 4, 4)),
}


@cases("message", MISTAKES)
def test_a_mistake_is_named_with_its_line(message):
    with raises("invalid_argument", rf"test_lang_library.py:\d+: .*{message}"):
        tg.launch(MISTAKES[message], 1, tg.out(4, tg.float32), device="cpu")


@cases("dtype", [tg.float16, tg.int8])
@cases(
    "left, right",
    [((3, 16, 32), (3, 32, 24)), ((2, 1, 16, 16), (2, 16, 16)), ((2, 16, 16), (16, 16)), ((50, 3, 4), (1, 4, 2))],
)
def test_batches_broadcast(device, dtype, left, right):
    if dtype == tg.int8 or len(left) != len(right):
        need_hardware(device)
    rng = np.random.default_rng(0)
    (x, a), (y, b) = (put(rng.integers(-100, 100, shape), dtype, device) for shape in (left, right))
    want, wide = a @ b + 1, tg.int32 if dtype == tg.int8 else tg.float32
    assert_equal(apply(lambda x, y: tl.dot(x, y, 1), wide, want.shape, x, y), want, wide)


@tl.kernel
def batched_product(a, b, c):
    first = tl.block_id(0) * 2
    total = tl.zeros((2, 64, 64), tg.float32)
    for k in range(0, a.shape[2], 32):
        left, right = a[first : first + 2, :64, k : k + 32], b[first : first + 2, :64, k : k + 32]
        total = tl.dot(left, tl.transpose(right, (0, 2, 1)), total)
    c[first : first + 2, :64, :64] = total - tl.max(total, 2, True) + tl.iota((2, 1, 1))


def test_a_batch_keeps_the_matrix_unit_and_the_pipeline(device):
    (x, a), (y, b) = (normal((3, 64, 72), tg.float16, device, seed) for seed in range(2))
    want = a @ b.mT - (a @ b.mT).max(2, keepdims=True) + np.arange(3)[:, None, None] % 2
    arguments = x, y, tg.out(want.shape, tg.float32)
    assert_close(tg.launch(batched_product, 2, *arguments)[0], want, tg.float32)
    if device.name == "cpu":
        tile, report = (str(batched_product.explain(2, *arguments, emit=emit)) for emit in ("tile", "report"))
        assert not any(words in tile for words in ("concat", "slice")), tile
        assert all(words in report for words in ("of a warpgroup", "arrives by TMA")), report
        assert "lost" not in report, report


def stir(x, y):
    """Carries a batch through control flow, and through operations that do and do not keep to one matrix."""
    total = tl.transpose(x @ y, (1, 0, 2))
    steps = tl.astype(x[0, 0, 0] * 0, tg.int32)
    while steps < 2:
        if steps == 1:
            total = tl.cumsum(total, 1) + tl.cumsum(total, 2)
        else:
            total = tl.concat([total[8:], total[:8]]) - total[:, 1:2] * tl.iota((1, 1, 16), 2)
        steps += 1
    return tl.transpose(total, (1, 0, 2)).reshape((3, 256)) + (tl.transpose(total, (1, 2, 0)) @ y).reshape((3, 256))


def test_the_maths_around_a_batch(device):
    need_hardware(device)
    (x, a), (y, b) = (normal((3, 16, 16), tg.float32, device, seed) for seed in range(2))
    total = (a @ b).transpose(1, 0, 2)
    total = np.roll(total, 8, 0) - total[:, 1:2] * np.arange(16)
    total = total.cumsum(1) + total.cumsum(2)
    want = total.transpose(1, 0, 2) + total.transpose(1, 2, 0) @ b
    assert_close(apply(stir, tg.float32, (3, 256), x, y), want.reshape(3, 256), tg.float32)
