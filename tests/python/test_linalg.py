import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tegula as tg
from oracle import assert_close, assert_equal, cases, generator, need, normal, put, raises

WIDE_FLOATS = [tg.float32, tg.float64]


def with_spectrum(values, random):
    q = np.linalg.qr(random.standard_normal((len(values), len(values))))[0]
    return (q * values) @ q.T


def gaussian(n, random):
    x = random.standard_normal((n, n))
    return x + x.T


def hard_matrices(n, dtype, random):
    """A matrix of each kind that troubles an eigensolver."""
    index = np.arange(n)
    limits = np.finfo(dtype.name)
    decay = np.geomspace(1, limits.eps, n)
    grades = random.permutation(decay)
    factor = random.standard_normal((n, max(n // 8, 1)))
    steps = np.eye(n, k=1) + np.eye(n, k=-1)
    corners = np.eye(n)
    corners[0, -1] = corners[-1, 0] = 1
    return {
        "gaussian": gaussian(n, random),
        "repeated": with_spectrum(index % 2 * 2.0 - 1, random),
        "projection": with_spectrum(index % 2 * 1.0, random),
        "clustered": with_spectrum(index % 4 + 1000 * limits.eps * random.standard_normal(n), random),
        "crowded at both ends": with_spectrum((1 - 0.9 * decay) * (-1.0) ** index, random),
        "Cantor": with_spectrum(sum((index >> bit & 1) * 0.2**bit for bit in range(10)), random),
        "decaying": with_spectrum(decay * (-1.0) ** index, random),
        "low rank": factor @ factor.T,
        "ones": np.ones((n, n)),
        "graded": gaussian(n, random) * grades * grades[:, None],
        "Wilkinson": np.diag(abs(index - n // 2)) + steps,
        "zero diagonal": steps,
        "one pair": corners,
        "zeros": np.zeros((n, n)),
        "huge": gaussian(n, random) * (float(limits.max) / 8 / n),
        "tiny": gaussian(n, random) * (float(limits.tiny) / float(limits.eps)),
    }


def assert_decomposes(result, a, dtype, names=None):
    """The residual, the vectors' orthogonality and the values are all within 10 sqrt(n) epsilon."""
    n = a.shape[-1]
    assert [(x.shape, x.dtype) for x in result] == [(a.shape[:-1], dtype), (a.shape, dtype)]
    bound = 10 * np.sqrt(n) * np.finfo(dtype.name).eps
    values, vectors = (x.numpy().astype(np.float64) for x in result)
    for index in np.ndindex(a.shape[:-2]):
        name = f"{names[index[0]] if names else index}, n = {n}"
        scale = abs(a[index]).max() or 1
        matrix, w, v = a[index] / scale, values[index] / scale, vectors[index]
        assert (w[:-1] <= w[1:]).all(), name
        assert np.linalg.norm(matrix @ v - v * w) <= bound * np.linalg.norm(matrix), name
        assert np.linalg.norm(v.T @ v - np.eye(n)) <= bound * np.sqrt(n), name
        assert np.linalg.norm(w - np.linalg.eigvalsh(matrix)) <= bound * np.linalg.norm(matrix), name


def sizes(device, dtype):
    """Some that one block holds, and some that take an odd and an even number of bands."""
    if device.target.emulated:
        return [1, 3, 9, 15, 17, 29] if dtype == tg.float32 else [15, 17]
    return [1, 2, 3, 7, 16, 31, 33, 129] + ([] if device.name == "cpu" else [65, 128, 256, 333])


@cases("dtype", WIDE_FLOATS)
def test_eigh_of_hard_matrices(device, dtype):
    need(device, dtype)
    for n in sizes(device, dtype):
        matrices = hard_matrices(n, dtype, generator(n))
        stacked = np.stack(list(matrices.values()))
        a, exact = put(np.tril(stacked) + np.tril(stacked, -1).mT, dtype, device)
        assert_decomposes(tg.linalg.eigh(a), exact, dtype, list(matrices))


def test_eigh_of_drawn_shapes_and_scales(device):
    random = generator("eigh")
    for _ in range(4 if device.target.emulated else 12):
        n = int(random.integers(9, 36) if device.target.emulated else random.integers(1, 150)) | 1
        batch = tuple(random.integers(1, 4, random.integers(0, 3)))
        x = random.standard_normal((*batch, n, n)) * 10 ** random.uniform(-30, 30, (*batch, 1, 1))
        a, exact = put(x + x.mT, tg.float32, device)
        assert_decomposes(tg.linalg.eigh(a), exact, tg.float32)


def test_eigh_of_a_tiny_matrix(device):
    a, _ = put(1e-8 * np.array([[2, 1], [1, 2]]), tg.float32, device)
    np.testing.assert_allclose(tg.linalg.eigh(a).eigenvalues.numpy(), [1e-8, 3e-8], rtol=1e-6)


def small_and_large(device):
    return (3, 19 if device.target.emulated else 131)


def test_eigh_reads_one_triangle_of_any_view(device):
    for n in small_and_large(device):
        x, exact = put(gaussian(n, generator(n)), tg.float32, device)
        spoiled, _ = put(np.where(np.tri(n), exact, np.nan), tg.float32, device)
        assert_decomposes(tg.linalg.eigh(spoiled), exact, tg.float32)
        assert_decomposes(tg.linalg.eigh(tg.contiguous(spoiled.T), UPLO="U"), exact, tg.float32)
        if not device.target.emulated:
            view = tg.broadcast_to(x[::-1, ::-1], (2, n, n))
            assert_decomposes(tg.linalg.eigh(view), np.stack([exact[::-1, ::-1]] * 2), tg.float32)


def test_eigh_keeps_the_matrices_of_a_batch_apart(device):
    for n in small_and_large(device):
        batch = np.stack([gaussian(n, generator(n, i)) for i in range(5)])
        batch[1, -1, 0], batch[2, 1, 1], batch[3] = np.nan, -np.inf, np.eye(n)
        a, exact = put(batch, tg.float32, device)
        values, vectors = tg.jit(tg.linalg.eigh)(a)
        assert np.isnan(values.numpy()[1:3]).all()
        assert np.isnan(vectors.numpy()[1:3]).all()
        assert_equal(vectors[3], np.eye(n, dtype=np.float32))
        assert_decomposes((values[::4], vectors[::4]), exact[::4], tg.float32)

        copies, _ = put(batch[[4] * 5], tg.float32, device)
        for among_others, among_copies in zip((values, vectors), tg.linalg.eigh(copies), strict=True):
            np.testing.assert_array_equal(among_others.numpy()[4], among_copies.numpy()[0])


@cases("shape", [(0, 0), (3, 0, 0), (0, 5, 5)])
def test_eigh_of_nothing(device, shape):
    values, vectors = tg.linalg.eigh(tg.zeros(shape, device=device))
    assert (values.numpy().shape, vectors.numpy().shape) == (shape[:-1], shape)


def rotated(a, p, q, c, s):
    result = a.copy()
    result[:, p], result[:, q] = c * a[:, p] - s * a[:, q], s * a[:, p] + c * a[:, q]
    return result


@cases("dtype", [tg.float32, tg.float64, tg.bfloat16])
def test_givens_rotate(device, dtype):
    need(device, dtype)
    a, exact = normal((5, 7), dtype, device)
    for p, q in [(1, 4), (-1, 0)]:
        assert_close(tg.linalg.givens_rotate(a, p, q, 0.6, 0.8), rotated(exact, p, q, 0.6, 0.8), dtype)


def test_givens_rotate_a_batch_by_values_on_the_device(device):
    a, exact = normal((2, 3, 4), tg.float32, device)
    p, c, s = np.array([0, 3], np.int32), np.float32([0.6, 0]), np.float32([0.8, -1])
    got = tg.linalg.givens_rotate(a, *(tg.asarray(x, device=device) for x in (p, np.array(2), c, s)))
    assert_close(got, [rotated(exact[i], p[i], 2, c[i], s[i]) for i in range(2)], tg.float32)


@cases(
    ("p", "q", "message"),
    [(7, 0, "p is 7, and a has 7 columns"), (0, -8, "q is -8, and a has 7"), (6, -1, "p and q are both column 6")],
)
def test_givens_rotate_checks_its_columns(device, p, q, message):
    a, _ = normal((5, 7), tg.float32, device)
    with raises("out_of_range", f"givens_rotate: {message}"):
        tg.linalg.givens_rotate(a, p, q, 0.6, 0.8).numpy()


def test_max_offdiagonal(device):
    x = generator("pivot").standard_normal((4, 24, 24))
    x[0, 5, 5] = x[0, 9, 2] = 100
    x[1, 22, 23] = -50
    x[2] = 0
    x[3, 4, 7] = np.nan
    a, exact = put(x, tg.float32, device)
    rows, columns = np.triu_indices(24, 1)
    above = abs(exact[:, rows, columns])
    value, row, col = tg.linalg.max_offdiagonal(a)
    assert_equal(value, above.max(1).astype(np.float32))
    assert_equal(row, rows[above.argmax(1)])
    assert_equal(col, columns[above.argmax(1)])


def test_the_pivot_and_the_rotation_make_classical_jacobi():
    def step(a):
        _, p, q = tg.linalg.max_offdiagonal(a)
        pp, pq, qq = (tg.take(a, 4 * i + j) for i, j in [(p, p), (p, q), (q, q)])
        ratio = (qq - pp) / (2 * pq)
        tangent = tg.where(ratio < 0, -1, 1) / (abs(ratio) + tg.sqrt(1 + ratio * ratio))
        c = tg.rsqrt(1 + tangent * tangent)
        return tg.linalg.givens_rotate(tg.linalg.givens_rotate(a, p, q, c, c * tangent).T, p, q, c, c * tangent)

    a, exact = put(gaussian(4, generator(4)), tg.float64, "cpu")
    compiled = tg.jit(step)
    for _ in range(20):
        a = compiled(a)
    np.testing.assert_allclose(np.sort(np.diag(a.numpy())), np.linalg.eigvalsh(exact), atol=1e-12)


def test_bad_arguments():
    square = tg.zeros((3, 3), device="cpu")
    eigh, rotate, pivot = tg.linalg.eigh, tg.linalg.givens_rotate, tg.linalg.max_offdiagonal
    for call, message in [
        (lambda: eigh(square[0]), r"eigh: a needs at least 2 axes, but has shape \[3\]"),
        (lambda: eigh(square[:2]), r"eigh: a must be square .* \[2, 3\]"),
        (lambda: eigh(tg.astype(square, tg.int32)), "eigh: a must be floats, not int32"),
        (lambda: eigh(square, UPLO="X"), "eigh: UPLO must be one of 'L', 'U', but is 'X'"),
        (lambda: rotate(square, 0.5, 1, 1, 0), "givens_rotate: p must be an integer"),
        (lambda: rotate(square, 0, 1, square[0], 0), r"givens_rotate: c.*\[3\]"),
        (lambda: rotate(square[:, :1], 0, 1, 1, 0), "givens_rotate: a needs at least 2 columns"),
        (lambda: pivot(square[:1, :1]), r"max_offdiagonal: a of shape \[1, 1\] has nothing above"),
    ]:
        with raises("invalid_argument", message):
            call()
    with raises("unsupported", "eigh: a must be float32 or float64, not float16"):
        eigh(tg.astype(square, tg.float16))


def test_the_pca_example(tmp_path):
    digits = pytest.importorskip("sklearn.datasets").load_digits().data
    script, plot = Path(__file__).parents[2] / "examples" / "pca.py", tmp_path / "pca.png"
    printed = subprocess.run([sys.executable, script, plot], check=True, capture_output=True, text=True).stdout
    variances = np.linalg.eigvalsh(np.cov(digits.T))[::-1]
    assert f"{variances[:2].sum() / variances.sum():.1%}" in printed
    assert plot.read_bytes().startswith(b"\x89PNG")
