import numpy as np
import torch

import tegula as tg
from oracle import INTEGERS, assert_close, assert_equal, cases, generator, need, normal, put, raises


def exact(x, w, ids, mode="raise"):
    x, w, ids = torch.tensor(x.copy()), torch.tensor(w.copy()), torch.tensor(ids.astype(np.int64))
    chosen = torch.where(ids < 0, ids + len(w), ids) if mode == "raise" else ids
    out = torch.zeros(*ids.shape, w.shape[2], dtype=torch.float64)
    for expert, weight in enumerate(w):
        places = torch.nonzero(chosen == expert, as_tuple=True)
        out[places] = x[places[0]] @ weight
    return out.numpy()


def weights(experts, k, n, dtype, device, transposed=False, seed=1):
    w, b = normal((experts, n, k) if transposed else (experts, k, n), dtype, device, seed)
    return (w.mT, b.mT) if transposed else (w, b)


def check(x, a, w, b, ids, mode="raise"):
    got = tg.grouped_matmul(x, w, tg.asarray(ids, device=x.device), mode=mode)
    assert_close(got, exact(a, b, ids, mode), x.dtype)


def draw_ids(random, shape, experts):
    """Even, skewed with many experts empty, all on one expert, or sorted."""
    match random.integers(4):
        case 0:
            ids = random.integers(experts, size=shape)
        case 1:
            ids = random.choice(experts, shape, p=random.dirichlet(np.full(experts, 0.1)))
        case 2:
            ids = np.full(shape, random.integers(experts))
        case _:
            ids = np.sort(random.integers(experts, size=shape), axis=0)
    return ids.astype(np.int32)


@cases(
    "dtype, transposed, top, aligned",
    [
        (tg.float32, False, 0, True),
        (tg.bfloat16, False, 0, True),
        (tg.bfloat16, True, 3, True),
        (tg.float16, True, 2, False),
    ],
)
def test_random_problems(device, dtype, transposed, top, aligned):
    random = generator(dtype.name, transposed, aligned)
    for _ in range(5 if device.target.emulated else 12):
        experts = int(random.integers(1, 20))
        m = int(random.choice([2, 30, 300, 400 if device.target.emulated else 2500]))
        k, n = (8 * int(size) + (not aligned) for size in random.integers(2, 8 if m > 300 else 40, 2))
        ids = draw_ids(random, (m, top) if top else (m,), experts)
        check(*normal((m, k), dtype, device), *weights(experts, k, n, dtype, device, transposed), ids)


def test_more_tiles_than_a_card_holds_at_once(device):
    m, k, n = (3000, 16, 24) if device.target.emulated else (12000, 328, 776)
    ids = generator().integers(37, size=m).astype(np.int32)
    check(*normal((m, k), tg.bfloat16, device), *weights(37, k, n, tg.bfloat16, device), ids)


def test_float64(device):
    need(device, tg.float64)
    ids = generator().integers(5, size=200).astype(np.int32)
    check(*normal((200, 40), tg.float64, device), *weights(5, 40, 24, tg.float64, device), ids)


def test_misaligned_operands_of_a_large_product(device):
    m, k, n = (300, 131, 133) if device.target.emulated else (1100, 259, 261)
    ids = generator().integers(3, size=m).astype(np.int32)
    check(*normal((m, k), tg.bfloat16, device), *weights(3, k, n, tg.bfloat16, device), ids)


def test_integers_are_exact():
    random = generator()
    x, w, ids = (random.integers(-3, 3, shape) for shape in [(50, 9), (3, 9, 7), (50,)])
    got = tg.grouped_matmul(*(tg.asarray(array, device="cpu") for array in (x, w, ids)))
    assert_equal(got, np.einsum("mk,mkn->mn", x, w[ids]))


@cases("dtype", INTEGERS)
def test_ids_of_every_dtype(dtype):
    ids = generator().integers(127, size=300).astype(dtype.name)
    ids[5] = np.iinfo(dtype.name).max
    ids[6] = min(2**32, np.iinfo(dtype.name).max)
    check(*normal((300, 16), tg.float32, "cpu"), *weights(130, 16, 16, tg.float32, "cpu"), ids, "drop")


def test_views(device):
    (x, a), (w, b) = normal((200, 90), tg.float32, device), normal((7, 50, 60), tg.float32, device)
    ids = generator().integers(3, size=(2, 100)).astype(np.int32)
    got = tg.grouped_matmul(x[::-2, 1::2], w[1::2, 5:, :33], tg.asarray(ids, device=device).T)
    assert_close(got, exact(a[::-2, 1::2], b[1::2, 5:, :33], ids.T), tg.float32)


@cases("m", [4, 200])
def test_bad_ids(device, m):
    (x, a), (w, b) = normal((m, 40), tg.float32, device), weights(5, 40, 24, tg.float32, device)
    ids = generator().integers(-5, 5, m).astype(np.int32)
    check(x, a, w, b, ids)
    for bad in (5, -6, 2**31 - 1):
        ids[2] = bad
        with raises("out_of_range", f"grouped_matmul: index {bad} is out of range for an axis of length 5"):
            check(x, a, w, b, ids)

    # What is dropped is exactly zero, whatever the row holds, and whatever was in the result's memory.
    a[2] = np.nan
    x, a = put(a, tg.float32, device)
    for dropped in (ids, np.full(m, 5, np.int32)):
        (tg.zeros((m, 24), device=device) + 7).numpy()
        got = tg.grouped_matmul(x, w, tg.asarray(dropped, device=device), mode="drop")
        assert_close(got, exact(a, b, dropped, "drop"), tg.float32)
        assert not got.numpy()[(dropped < 0) | (dropped >= 5)].any()


def test_an_expert_and_a_row_keep_their_nan(device):
    a, b = generator().standard_normal((200, 40)), generator(1).standard_normal((5, 40, 24))
    a[7, 3] = b[2, 39, 5] = np.nan
    ids = generator().integers(5, size=200).astype(np.int32)
    check(*put(a, tg.bfloat16, device), *put(b, tg.bfloat16, device), ids)


@cases("m, k, n, experts, top", [(0, 4, 3, 2, 1), (3, 0, 3, 2, 2), (3, 4, 0, 2, 1), (3, 4, 3, 2, 0), (3, 4, 3, 0, 1)])
def test_nothing(device, m, k, n, experts, top):
    x, w = tg.ones((m, k), device=device), tg.ones((experts, k, n), device=device)
    got = tg.grouped_matmul(x, w, tg.zeros((m, top), dtype=tg.int32, device=device), mode="drop")
    assert_equal(got, np.zeros((m, top, n), np.float32))


@cases("k, experts", [(0, 2), (4, 0)])
def test_ids_are_checked_without_terms(k, experts):
    x, w = tg.ones((3, k), device="cpu"), tg.ones((experts, k, 3), device="cpu")
    with raises("out_of_range", "grouped_matmul.*out of range"):
        tg.grouped_matmul(x, w, tg.asarray([0, 2, 0], device="cpu")).numpy()


def experts_layer(x, gate, up, down, ids, shares):
    hidden = tg.silu(tg.grouped_matmul(x, gate, ids)) * tg.grouped_matmul(x, up, ids)
    out = tg.grouped_matmul(hidden.reshape((ids.size, -1)), down, ids.reshape(-1))
    return out.reshape((*ids.shape, -1)) * shares[:, :, None]


@cases("m, launches", [(2, 2), (150, 4)])
def test_a_layer_routes_once_and_fuses(device, m, launches):
    dtype = tg.bfloat16
    (x, a), (shares, s) = normal((m, 72), dtype, device), normal((m, 2), dtype, device)
    (gate, g), (up, u) = (weights(6, 72, 136, dtype, device, True, seed) for seed in (1, 2))
    down, d = weights(6, 136, 72, dtype, device, True)
    ids = generator().integers(6, size=(m, 2)).astype(np.int32)
    layer, arguments = tg.jit(experts_layer), (x, gate, up, down, tg.asarray(ids, device=device), shares)

    hidden = torch.nn.functional.silu(torch.tensor(exact(a, g, ids))).numpy() * exact(a, u, ids)
    want = exact(hidden.reshape(2 * m, -1), d, ids.ravel()).reshape(m, 2, -1) * s[:, :, None]
    got = layer(*arguments)
    assert_close(got, want, dtype)
    assert_equal(layer(*arguments), got.numpy(), dtype)
    assert str(layer.explain(*arguments)).count("launch ") == launches


def test_epilogues_see_the_scattered_rows(device):
    (x, a), (w, b) = normal((100, 40), tg.float32, device), weights(5, 40, 24, tg.float32, device)
    (bias, c), (residual, r) = normal((24,), tg.float32, device), normal((100, 24), tg.float32, device, 2)
    ids = generator().integers(5, size=100).astype(np.int32)

    @tg.jit
    def fused(x, ids):
        rows = tg.arange(100, dtype=tg.int32, device=device)[:, None]
        return (tg.grouped_matmul(x, w, ids) + bias + residual) * residual[0, 0] + rows

    want = (exact(a, b, ids) + c + r) * r[0, 0] + np.arange(100)[:, None]
    assert_close(fused(x, tg.asarray(ids, device=device)), want, tg.float32)


@cases(
    "x, w, ids, message",
    [
        ((3, 4), (2, 5, 6), (3,), r"differ in K; x is \[3, 4\], w is \[2, 5, 6\]"),
        ((3, 4), (4, 6), (3,), r"\[E, K, N\]"),
        ((3, 4), (2, 4, 6), (4,), r"\[M, top\].*ids is \[4\]"),
        ((3, 4), (2, 4, 6), (3, 1, 1), r"ids is \[3, 1, 1\]"),
        ((3, 4), (2, 4, 6), (3,), "must be integers, not float32"),
    ],
)
def test_refusals(x, w, ids, message):
    with raises("invalid_argument", "grouped_matmul.*" + message):
        tg.grouped_matmul(*(tg.zeros(shape, device="cpu") for shape in (x, w, ids)))
