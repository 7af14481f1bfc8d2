"""Subscripts, functions and atomics of tegula.lang, against NumPy and PyTorch."""

import re
from pathlib import Path

import numpy as np
import torch

import tegula as tg
import tegula.lang as tl
from oracle import assert_close, assert_equal, cases, generator

ROWS, COLUMNS = [4, 0, 2], [1, 5, 3]

# `i` is 1, and `rows` and `columns` are the lists above. All are tiles in the kernel.
SUBSCRIPTS = [
    lambda i, rows, columns: np.s_[i, 2, i + 1],
    lambda i, rows, columns: np.s_[i, 3, i : i + 2],
    lambda i, rows, columns: np.s_[i * 2 : (i + 1) * 2, i, 2 * i + 1 : 7 + i + i - 2],
    lambda i, rows, columns: np.s_[:3, i << 1 : (i << 1) + 3, i],
    lambda i, rows, columns: np.s_[i : i + 4 : 2, 1:6:3, 0:3],
    lambda i, rows, columns: np.s_[i, rows, :4],
    lambda i, rows, columns: np.s_[:2, rows, columns],
    lambda i, rows, columns: np.s_[rows, :2, columns],
    lambda i, rows, columns: np.s_[rows[:, None], columns, i : i + 2],
    lambda i, rows, columns: np.s_[i : i + 2, 0, columns[:, None]],
]


def apply_subscripts(x, indices, loaded, stored):
    i, rows, columns = indices[0, 0], indices[1, :3], indices[2, :3]
    for number, subscript in enumerate(SUBSCRIPTS):
        key = subscript(i, rows, columns)
        tile = x[key]
        size = int(np.prod(tile.shape))
        loaded[number, :size] = tile.reshape(size)
        stored[number][key] = tile + 1


def test_subscripts_of_views(device):
    a, indices = torch.arange(5 * 6 * 7).reshape(5, 6, 7).int(), torch.tensor([[1, 0, 0], ROWS, COLUMNS])
    count = len(SUBSCRIPTS)
    loaded, stored = torch.zeros(count, 18).int(), torch.zeros(count, *a.shape).int()
    apply_subscripts(a, indices, loaded, stored)
    given = tg.asarray(a, device=device), tg.asarray(indices, tg.int32, device)
    got = tg.launch(apply_subscripts, 1, *given, tg.out(loaded.shape, tg.int32, 0), tg.out(stored.shape, tg.int32, 0))
    assert_equal(got[0], loaded.numpy())
    assert_equal(got[1], stored.numpy())


def test_edges_and_smaller_views(device):
    def pick(x, n, y):
        before = y[0, 0]
        y[0, :4] = x[0, n - 4 : n]
        y[1, :4] = x[1][n::2][:4] + before
        y[2, :4] = x[..., 1:n][1, :4]
        y[3, :4] = tl.load(x, (0, -1), 4, mask=tl.iota(4) != 2, fill=-1)
        y[4, :4] = x[1, x[0, 2] : x[0, 2] + 4]
        y[5, :4] = x.reinterpret(tg.uint16)[0, :4] + x[1:, ::4].shape[1]

    x = tg.asarray(np.arange(1, 13).reshape(2, 6), tg.int32, device)
    (y,) = tg.launch(pick, 1, x, 3, tg.out((6, 4), tg.int32, 100))
    assert y.tolist() == [
        [0, 1, 2, 3],
        [110, 112, 100, 100],
        [8, 9, 0, 0],
        [-1, 1, -1, 3],
        [10, 11, 12, 0],
        [3, 2, 4, 2],
    ]


def edit(x, n, y):
    tile = x[:4, :6] * 1
    y[0, :6] = tile[n] + tile[-1, ::-1]
    y[1, :2] = tile[1:3, n : n + 2][:, 1] + tile[None, 2, ..., 0]
    for i in range(n):
        tile[i, i + 1] = -i
    tile[3, 1:6:2] += tile[0, :3]
    tile[n : n + 1, 4:] = 77
    tile[0], tile[1] = tile[1] + 0, tile[0] + 0
    y[2:6, :6] = tile
    first, second = tile[0, :2]
    y[1, 5] = first - second


def test_subscripts_of_tiles(device):
    a, want = np.arange(24, dtype=np.int32).reshape(4, 6) ** 2, np.zeros((6, 6), np.int32)
    edit(a, 2, want)
    assert_equal(tg.launch(edit, 1, tg.asarray(a, device=device), 2, tg.out((6, 6), tg.int32, 0))[0], want)


UNARY = "abs floor ceil round trunc sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos tanh erf isnan isinf isfinite"
BINARY = "pow minimum maximum floor_divide remainder"


def first_largest(a, b):
    wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return [tl.where(wins, a[0], b[0]), tl.where(wins, a[1], b[1])]


FUNCTIONS = {
    **{
        name: (lambda x, y, f=name: getattr(tl, f)(x), lambda x, y, f=name: getattr(torch, f)(x))
        for name in UNARY.split()
    },
    **{name: (getattr(tl, name), getattr(torch, name)) for name in BINARY.split()},
    "operators": (lambda x, y: 2**x - 3 / y + x**2 * -y + 7 // x + 7 % y + (x >= y) + (1 > x) + x @ y.T,) * 2,  # noqa: SIM300
    "fast_exp2": (lambda x, y: tl.fast_exp2(-x), lambda x, y: torch.exp2(-x)),
    "fma": (lambda x, y: tl.fma(x, y, 2), lambda x, y: x * y + 2),
    "sum": (lambda x, y: tl.sum(x, 1, True) + tl.prod(y, 0), lambda x, y: x.sum(1, True) + y.prod(0)),
    "extremes": (lambda x, y: x / tl.max(x) + tl.min(y, -1), lambda x, y: x / x.max() + y.amin(-1)),
    "cumsum": (lambda x, y: tl.cumsum(x, 0), lambda x, y: x.cumsum(0)),
    "scan": (lambda x, y: tl.scan([x], lambda a, b: [a[0] * b[0]])[0], lambda x, y: x.cumprod(1)),
    "reduce": (lambda x, y: tl.reduce([x, tl.iota((4, 4))], first_largest, 0)[1] + y, lambda x, y: x.argmax(0) + y),
    "gather": (lambda x, y: tl.gather(x, tl.astype(y, tg.int32), 1), lambda x, y: x.gather(1, y.long())),
    "sort": (
        lambda x, y: tl.sort([x, y], 0, descending=True)[1] + tl.argsort(y),
        lambda x, y: y.gather(0, x.argsort(0, True)) + y.argsort(),
    ),
    **{
        f"scatter_{ours}": (
            lambda x, y, f=ours: getattr(tl, f"scatter_{f}")(x, y.astype(tg.int32), y, 1),
            lambda x, y, f=theirs: x.scatter_reduce(1, y.long(), y, f),
        )
        for ours, theirs in {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}.items()
    },
    "shapes": (
        lambda x, y: tl.concat([tl.slice(x, (1, 0), (2, 4)), tl.reshape(tl.transpose(y[:2]), (2, 4))]),
        lambda x, y: torch.cat([x[1:3], y[:2].T.reshape(2, 4)]),
    ),
    "broadcast": (lambda x, y: tl.broadcast_to(tl.expand_dims(x[0], 1), (4, 4)), lambda x, y: x[:1].T.expand(4, 4)),
}


@cases("name", FUNCTIONS)
def test_a_function_is_the_one_that_it_is_called(name):
    ours, theirs = FUNCTIONS[name]

    def apply(x, y):
        y[:4, :4] = ours(x[0, :4, :4], x[1, :4, :4])

    a = generator().uniform(0.2, 3.8, (2, 4, 4)).astype(np.float32)
    (y,) = tg.launch(apply, 1, tg.asarray(a, device="cpu"), tg.out((4, 4), tg.float32))
    assert_close(y, theirs(*torch.tensor(a).double()), tg.float32)


def test_every_function_of_the_header_is_bound():
    header = "".join(path.read_text() for path in (Path(__file__).parents[2] / "include" / "tegula").glob("lang*.h"))
    names = set(re.findall(r"^\w[\w:<>& ]* (\w+)\(", header, re.M))
    assert len(names) > 60
    assert names - set(tl.__all__) == {"if_", "while_"}


def test_atomics_take_every_form(device):
    def update(x, rows, y, whole):
        tl.atomic_add(y[0, 0], x[0, :4])
        tl.atomic_add(y[1, :4], 2, "relaxed", False, True, mask=tl.iota(4) < 3)
        tl.atomic_add(y[rows[:3], 0:4], x[:3, :4])
        tl.atomic_addx2(y[4, 2:4], x[1, 0:2])
        tl.atomic_addx2(y[4, 0], x[2, 2])
        tl.atomic_addx4(y[5], x[1])
        tl.atomic_max(y[6, :4], x[:3, :4] - 10)
        tl.atomic_min(y[7:9, 1], -x[0:2, 3])
        tl.atomic_add(whole, x)

    a = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
    want = np.zeros((9, 4), np.float32)
    want[:6] = [[10, 0, 0, 0], [2, 2, 2, 0], a[1], a[0] + a[2], [11, 12, 5, 6], a[1]]
    want *= 5
    want[6], want[7:, 1] = [0, 0, 1, 2], [-4, -8]
    x, rows = tg.asarray(a, device=device), tg.asarray([3, 2, 3], tg.int32, device)
    y, whole = tg.launch(update, 5, x, rows, tg.out((9, 4), tg.float32, 0), tg.inout(x))
    assert_equal(y, want)
    assert_equal(whole, 6 * a)


def test_atomics_give_the_previous_values(device):
    def update(cell, seen):
        steps = [
            tl.atomic_add(cell[0], 2, return_prev=True),
            tl.atomic_max(cell[0], 20, "acq_rel", True),
            tl.atomic_min(cell[0], 13, memory_order="consume", return_prev=True),
            tl.atomic_and(cell[0], 7),
            tl.atomic_or(cell[0], 6),
            tl.atomic_xor(cell[0], 9),
            tl.atomic_cas(cell[0], 0, 1),
            tl.atomic_cas(cell[0], 14, 30),
            tl.atomic_exchange(cell[0], 40, memory_order="release"),
            tl.atomic_load(cell[0]),
        ]
        assert tl.atomic_add(cell[1], 0) is None
        tl.atomic_store(cell[1], 50)
        for i, previous in enumerate(steps):
            seen[i] = previous
        seen[10:12] = tl.atomic_addx2(cell[0:2], 1, True)

    cell, seen = tg.launch(update, 1, tg.out(2, tg.int32, 10), tg.out(12, tg.int32), device=device)
    assert (cell.tolist(), seen.tolist()) == ([41, 51], [10, 12, 20, 13, 5, 7, 14, 14, 30, 40, 40, 50])


def test_tickets_are_a_permutation(device):
    def draw(counter, owners):
        owners[tl.atomic_add(counter[0], 1, return_prev=True)] = tl.block_id(0)

    counter, owners = tg.launch(draw, 4096, tg.out(1, tg.int32, 0), tg.out(4096, tg.int32, -1), device=device)
    assert (counter.item(), sorted(owners.tolist())) == (4096, list(range(4096)))


def test_rows_at_the_remainders_of_negative_numbers(device):
    @tl.kernel
    def kernel(slab, numbers, table, out, *, divisor):
        rows = tl.load(numbers, [0], (31,)) % divisor
        tl.store(out, [0, 0], tl.load(table, [tl.load(slab, [0], ()) & 3, rows, 0], (31, 31)))

    numbers, table = np.arange(-15, 16), np.arange(2 * 6 * 31).reshape(2, 6, 31)
    for divisor in (3, 6):
        operands = [tg.asarray(x, device=device) for x in (np.int32([1]), numbers, table)]
        out = tg.inout(tg.zeros((31, 31), dtype=tg.int64, device=device))
        (got,) = tg.launch(kernel, 1, *operands, out, divisor=divisor)
        np.testing.assert_array_equal(got.numpy(), table[1, numbers % divisor])


def test_a_reduction_over_a_tile_that_is_longer_than_its_values(device):
    @tl.kernel
    def largest_magnitude(x, result):
        result[0] = tl.max(abs(x[0:768]))

    values = generator().standard_normal(576, np.float32)
    values[-1] = -9
    (result,) = tg.launch(largest_magnitude, 1, tg.asarray(values, device=device), tg.out((1,), tg.float32))
    assert result.item() == 9


@cases("threads", [64, 128])
def test_threads_share_a_long_row_and_part_the_sums(device, threads):
    def project(codes, x, y):
        tl.hint(threads=threads)
        terms = codes[:16, :512].astype(tg.float32) * (x[:512] * 2 + 1)
        y[:16] = tl.sum(terms, 1) + 1

    codes = generator(threads).integers(-8, 8, (16, 512), np.int8)
    x = generator(1).integers(-8, 8, 512).astype(np.float32)
    given = tg.asarray(codes, device=device), tg.asarray(x, device=device)
    (y,) = tg.launch(project, 1, *given, tg.out((16,), tg.float32))
    # A row is a warp's, so its sum needs no barrier: this one is for `x`.
    assert tg.explain(y, emit="cuda").kernels[-1].source.count("__syncthreads();") == 1
    assert_equal(y, codes @ (x * 2 + 1) + 1)
