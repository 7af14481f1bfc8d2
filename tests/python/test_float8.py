"""The 8-bit floats. Their formats come from ml_dtypes."""

import pickle

import ml_dtypes
import numpy as np
import torch

import tegula as tg
import tegula.lang as tl
from oracle import INTEGERS, assert_close, assert_equal, cases, generator, need, need_hardware, raises

FLOAT8 = [tg.float8_e4m3fn, tg.float8_e5m2]
CODES = np.arange(256, dtype=np.uint8)


def host(dtype):
    return getattr(ml_dtypes, dtype.name)


def numbers_of(codes, dtype):
    with np.errstate(invalid="ignore"):
        return codes.view(host(dtype)).astype(np.float64)


def ties(dtype):
    """Midway between each magnitude and the next. The last lies beyond the largest."""
    sizes = numbers_of(CODES[:128], dtype)
    sizes = sizes[np.isfinite(sizes)]
    return (sizes + np.append(sizes[1:], 2 * sizes[-1] - sizes[-2])) / 2


def nearest(values, dtype):
    """The codes of `values`, rounded once. ml_dtypes would take a float64 through float32."""
    values = np.asarray(values, np.float64)
    below, above = (np.searchsorted(ties(dtype), np.abs(values), side) for side in ("left", "right"))
    codes = np.where(below % 2 == 0, below, above) + 128 * np.signbit(values)
    return np.where(np.isnan(values), 0x7F, codes).astype(np.uint8)


def rounded(values, dtype):
    return numbers_of(nearest(values, dtype), dtype)


def of_codes(codes, dtype, device):
    return tg.asarray(codes.view(host(dtype)), device=device)


def codes_of(x):
    return tg.bitcast(x, tg.uint8).numpy()


def sample(shape, dtype, device, seed=0):
    codes = nearest(generator(shape, seed).standard_normal(shape), dtype)
    return of_codes(codes, dtype, device), numbers_of(codes, dtype)


def around_ties(dtype, source):
    middles = ties(dtype).astype(source)
    limits = np.finfo(source)
    others = [*numbers_of(CODES[:128], dtype), np.inf, limits.max, limits.tiny, 1e-30, 65536, 1e5, 1e30]
    sizes = np.concatenate([middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf), others], dtype=source)
    return np.append(sizes, -sizes)


@cases("dtype", FLOAT8)
def test_the_oracle_is_ml_dtypes(dtype):
    values = around_ties(dtype, np.float32)
    np.testing.assert_array_equal(rounded(values, dtype), values.astype(host(dtype)).astype(np.float64))


@cases("dtype", FLOAT8)
def test_every_code_widens_exactly(device, dtype):
    x, values = of_codes(CODES, dtype, device), numbers_of(CODES, dtype)
    wide = [tg.astype(x, target) for target in (tg.float32, tg.float16, tg.bfloat16)]
    others = tg.astype(x, tg.int16), tg.astype(x, tg.bool)
    tg.eval(*wide, *others)
    for got in wide:
        assert_equal(got, values, got.dtype)
        np.testing.assert_array_equal(np.signbit(got.numpy())[values == 0], [False, True])
    assert_equal(others[0], np.clip(np.nan_to_num(values), -32768, 32767).astype(np.int16))
    assert_equal(others[1], values != 0)


@cases("source", [tg.float32, tg.float64])
@cases("dtype", FLOAT8)
def test_ties_and_their_neighbours(device, dtype, source):
    need(device, source)
    values = around_ties(dtype, source.name)
    want = nearest(values, dtype)
    np.testing.assert_array_equal(codes_of(tg.asarray(values, device=device).astype(dtype)), want)
    np.testing.assert_array_equal(codes_of(tg.asarray(values, dtype, device)), want)  # The host converts these.


@cases("source", [tg.float16, tg.bfloat16, *FLOAT8])
@cases("dtype", FLOAT8)
def test_every_narrow_float_is_rounded_once(device, dtype, source):
    need_hardware(device)
    bits = np.arange(256**source.itemsize).astype(f"uint{8 * source.itemsize}")
    x = tg.bitcast(tg.asarray(bits, device=device), source)
    with np.errstate(invalid="ignore"):
        want = bits if source == dtype else nearest(x.numpy(), dtype)
    np.testing.assert_array_equal(codes_of(x.astype(dtype)), want)


@cases("dtype", FLOAT8)
def test_integers_are_rounded_once(device, dtype):
    need_hardware(device)
    near = (np.ceil(ties(dtype))[:, None] + [-1, 0, 1]).astype(np.int64)
    for source in [tg.bool, *INTEGERS]:
        values = np.concatenate([near.ravel(), -near.ravel(), [2**31 - 1, 2**63 - 1, -(2**63)]]).astype(source.name)
        np.testing.assert_array_equal(codes_of(tg.asarray(values, device=device).astype(dtype)), nearest(values, dtype))


def move(x, out):
    tile = x[0:16, 0:16]
    for i in range(x.shape[0] // 16):
        tile = tl.where(tl.iota(16) % 2 == i, x[0:16, 0:16], tile)
    out[0:16, 0:16] = tile.T


@cases("dtype", FLOAT8)
def test_moves_keep_every_bit(device, dtype):
    codes = CODES.reshape(16, 16)
    x = of_codes(codes, dtype, device)
    np.testing.assert_array_equal(codes_of(tg.launch(move, 1, x, tg.out(x.shape, dtype))[0]), codes.T)
    np.testing.assert_array_equal(codes_of(tg.concat([x[:, 3:], x[:, :3]], axis=1)), np.roll(codes, -3, 1))


@cases("dtype", FLOAT8)
def test_every_pair_of_operands(device, dtype):
    need_hardware(device)
    x, values = of_codes(CODES, dtype, device), numbers_of(CODES, dtype)
    with np.errstate(all="ignore"):
        for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum"]:
            assert_equal(
                getattr(tg, name)(x[:, None], x), rounded(getattr(np, name)(values[:, None], values), dtype), dtype
            )
    for name in ["less", "equal", "greater_equal"]:
        assert_equal(getattr(tg, name)(x[:, None], x), getattr(np, name)(values[:, None], values))


def with_numbers(x, out):
    tile = x[0:256]
    results = (
        tile < 1000,
        tile >= 0.3,
        tl.isinf(tile),
        tl.isfinite(tile),
        tl.maximum(tile, -1e6),
        tile / 1000,
        -abs(tile),
    )
    for row, result in enumerate(results):
        out[row, 0:256] = result.astype(tg.float32)


@cases("dtype", FLOAT8)
def test_numbers_are_not_rounded_first(device, dtype):
    x, v = of_codes(CODES, dtype, device), numbers_of(CODES, dtype)
    want = [v < 1000, v >= 0.3, np.isinf(v), np.isfinite(v), np.maximum(v, -1e6), v / 1000, -abs(v)]
    want = rounded(want, dtype)
    assert_equal(tg.launch(with_numbers, 1, x, tg.out((7, 256), tg.float32))[0], want, tg.float32)
    results = x < 1000, x >= 0.3, tg.isinf(x), tg.isfinite(x), tg.maximum(x, -1e6), x / 1000, -abs(x)
    assert_equal(tg.stack([result.astype(tg.float32) for result in results]), want, tg.float32)


def product(a, b, out):
    total = tl.zeros((24, 40), tg.float32)
    for k in range(0, a.shape[1], 32):
        total = tl.dot(a[0:24, k : k + 32], b[k : k + 32, 0:40], total)
    out[0:24, 0:40] = total


@cases("left, right", [FLOAT8, FLOAT8[::-1], FLOAT8[:1] * 2])
def test_dot(device, left, right):
    if left != FLOAT8[0] or left == right:
        need_hardware(device)
    # Small integers, whose sums are exact on any matrix unit.
    u, v = (generator(shape).integers(-4, 5, shape) for shape in [(24, 80), (80, 40)])
    a, b = tg.asarray(u, left, device), tg.asarray(v, right, device)
    assert_close(tg.launch(product, 1, a, b, tg.out((24, 40), tg.float32))[0], u @ v, tg.float32)


def test_promotion():
    assert tg.result_type(*FLOAT8) == tg.float16
    for dtype in FLOAT8:
        for other in [tg.float16, tg.bfloat16, tg.float32]:
            assert tg.result_type(dtype, other) == other
        assert tg.result_type(dtype, tg.int64) == dtype


@cases("dtype", FLOAT8)
def test_atomics_are_refused(dtype):
    def add(out):
        tl.atomic_add(out[0:4], 1)

    with raises("invalid_argument", f"atomic_add.*not on {dtype}"):
        tg.launch(add, 1, tg.inout(tg.zeros(4, dtype=dtype, device="cpu")))


@cases("dtype", FLOAT8)
def test_dlpack_shares_both_ways(place, dtype):
    theirs = torch.from_numpy(CODES.copy()).to(place).view(getattr(torch, dtype.name))
    ours = tg.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    assert (ours.dtype, back.dtype, back.data_ptr()) == (dtype, theirs.dtype, theirs.data_ptr())
    assert_equal(ours, numbers_of(CODES, dtype), dtype)
    np.testing.assert_array_equal(codes_of(tg.asarray(theirs)), CODES)


@cases("dtype", FLOAT8)
def test_on_the_host(dtype, tmp_path):
    x = tg.asarray([0.3, -448], dtype.name, "cpu")
    assert (x.numpy().dtype, x.tolist(), x[0].item()) == (np.float32, [0.3125, -448], 0.3125)
    assert repr(x[0]) == f"Tensor(0.3125, dtype={dtype}, device='cpu')"
    assert tg.zeros(1, dtype=np.dtype(host(dtype)), device="cpu").dtype == dtype
    np.testing.assert_array_equal(codes_of(pickle.loads(pickle.dumps(of_codes(CODES, dtype, "cpu")))), CODES)
    with raises("unsupported", f"cannot hold {dtype}"):
        tg.save(tmp_path / "x.npy", {"x": x})


UNARY = """abs acos acosh all any argmax argmin argsort asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 flip
    floor gelu isfinite isinf isnan layer_norm log log10 log1p log2 log_softmax logical_not logsumexp max mean min
    negative ones_like prod reciprocal relu rms_norm round rsqrt sigmoid sign silu sin sinh softmax sort sqrt square
    sum tan tanh tril triu trunc var"""
BINARY = """add atan2 divide equal floor_divide fmod greater less_equal logaddexp logical_and maximum minimum multiply
    not_equal pow remainder subtract"""
ROWS = np.array([3, 0, 3, 5, 1, 3, 0, 2])


def images(x):
    return x.reshape((1, 2, 8, 8))


def rows(x):
    return tg.asarray(ROWS, device=x.device)


# Of two tensors of shape [8, 16].
OPERATORS = {
    **{name: lambda x, y, name=name: getattr(tg, name)(x) for name in UNARY.split()},
    **{name: getattr(tg, name) for name in BINARY.split()},
    **{
        f"{name}_number": lambda x, y, name=name: getattr(tg, name)(x, 1000.3)
        for name in BINARY.split()
        if name != "pow"
    },
    **{
        name: lambda x, y, name=name: getattr(tg, name)(x, rows(x), y)
        for name in ["scatter", "scatter_add", "scatter_max", "scatter_min", "scatter_mul"]
    },
    "attention": lambda x, y: tg.attention(images(x), images(y), images(x), mask=y[:, :8], causal=True),
    "avg_pool": lambda x, y: tg.avg_pool2d(images(x), 3, padding=1),
    "clip": lambda x, y: tg.clip(x, -0.3, 1e6),
    "conv": lambda x, y: tg.conv2d(images(x), y.reshape((4, 2, 4, 4)), bias=y[0, :4], padding=1),
    "conv_transpose": lambda x, y: tg.conv_transpose1d(x.reshape((1, 8, 16)), y.reshape((8, 4, 4)), stride=2),
    "cross_entropy": lambda x, y: tg.cross_entropy(x, rows(x)),
    "cumsum": lambda x, y: tg.cumsum(x, axis=1),
    "einsum": lambda x, y: tg.einsum("ij,kj,kl->i", x, y, x),
    "givens_rotate": lambda x, y: tg.linalg.givens_rotate(x, 0, 1, 0.6, 0.8),
    "grouped_matmul": lambda x, y: tg.grouped_matmul(x, y.reshape((2, 4, 16)).mT, rows(x) % 2),
    "matmul": lambda x, y: tg.concat([x, y, x]) @ y.T,
    "matmul_row": lambda x, y: x[0] @ y.T,
    "max_offdiagonal": lambda x, y: tg.linalg.max_offdiagonal(x)[0],
    "max_pool": lambda x, y: tg.max_pool2d(images(x), 3, padding=1),
    "nonzero": lambda x, y: tg.nonzero(tg.relu(x))[1],
    "pad": lambda x, y: tg.pad(x, ((1, 2), (3, 0)), constant_values=1.5),
    "rope": lambda x, y: tg.rope(x, rows(x), y[0, :8]),
    "take": lambda x, y: x[rows(x)],
    "top_k": lambda x, y: tg.top_k(x, 3)[0],
    "update_slice": lambda x, y: tg.update_slice(x, y[:2, :5], (1, 3)),
    "where": lambda x, y: tg.where(x < y, x, 2),
}


@cases("dtype", FLOAT8)
def test_operators_round_their_float32_results_once(device, dtype):
    need_hardware(device)
    (x, _), (y, _) = sample((8, 16), dtype, device), sample((8, 16), dtype, device, seed=1)
    wide = x.astype(tg.float32), y.astype(tg.float32)
    tg.eval(*wide)
    wrong = []
    for name, function in OPERATORS.items():
        got, want = function(x, y), function(*wide)
        values = want.numpy()
        if want.dtype == tg.float32:  # A sum in another order may end on the other side of a tie.
            allowed = [rounded(values * factor, dtype) for factor in (1, 1 - 1e-6, 1 + 1e-6)]
        else:
            allowed = [values]
        matches = np.any([np.isclose(got.numpy(), one, 0, 0, equal_nan=True) for one in allowed], axis=0)
        if got.dtype != (dtype if want.dtype == tg.float32 else want.dtype) or not matches.all():
            wrong.append(name)
    assert not wrong


@cases("dtype", FLOAT8)
def test_creation(dtype):
    here = {"dtype": dtype, "device": "cpu"}
    assert_equal(tg.arange(0, 40, 0.7, **here), rounded(np.arange(0, 40, 0.7).astype(np.float32), dtype), dtype)
    assert_equal(tg.eye(3, **here), np.eye(3), dtype)
    steps = 2 ** (ml_dtypes.finfo(host(dtype)).nmant + 1)
    draws = tg.random.uniform(tg.random.key(0), (1000,), **here)
    np.testing.assert_array_equal(np.unique(draws.numpy()), np.arange(steps) / steps)
    with raises("unsupported", f"eigh.*{dtype}"):
        tg.linalg.eigh(tg.eye(3, **here))


@cases("dtype", FLOAT8)
def test_a_gradient_is_rounded_once(dtype):
    x, values = sample((40,), dtype, "cpu")
    gradient = tg.grad(lambda x: tg.sum(tg.tanh(x).astype(tg.float32)))(x)
    assert_equal(gradient, rounded(1 - np.tanh(values) ** 2, dtype), dtype)
