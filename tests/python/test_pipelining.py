"""Loads stay pipelined under `while` and `if`, through narrowed views and page tables, and when they are dequantised.

Each kernel is checked against NumPy, and its report for an H100 is read.
"""

import numpy as np

import tegula as tg
import tegula.lang as tl
from oracle import assert_close, cases, generator, need_hardware, normal

HALF = tg.float16


def report(kernel, grid, *arguments, **constants):
    on_cpu = [tg.asarray(x.numpy(), device="cpu") if isinstance(x, tg.Tensor) else x for x in arguments]
    return str(kernel.explain(grid, *on_cpu, emit="report", **constants))


def check(device, kernel, grid, arguments, want, says, **constants):
    out = tg.out(want.shape, HALF)
    assert_close(tg.launch(kernel, grid, *arguments, out, **constants)[0], want, HALF)
    if device.name == "cpu":
        text = report(kernel, grid, *arguments, out, **constants)
        assert all(words in text for words in says), text
        assert not any(words in text for words in ("when it is needed", "one at a time")), text


@tl.kernel
def product_in_while(a, b, c):
    total, k = tl.zeros((64, 64), tg.float32), tl.block_id(0) * 0
    while k < a.shape[1]:
        total = tl.dot(a[:64, k : k + 32], b[:64, k : k + 32].T, total)
        k += 32
    c[:64, :64] = total


@tl.kernel
def product_with_a_cursor(a, b, c):
    total, k = tl.zeros((64, 64), tg.float32), tl.block_id(0) * 0
    for _ in range((a.shape[1] + 31) // 32):
        total = tl.dot(a[:64, k : k + 32], b[:64, k : k + 32].T, total)
        k += 32
    c[:64, :64] = total


@tl.kernel
def product_in_parts(a, b, c):
    """As in stream-k, the parts are found by a `while`."""
    total, start = tl.zeros((64, 64), tg.float32), tl.block_id(0) * 0
    while start < a.shape[1]:
        stop = start * 2 + 32
        for k in range(start, stop, 32):
            total = tl.dot(a[:64, k : k + 32], b[:64, k : k + 32].T, total)
        start = stop
    c[:64, :64] = total


@cases("depth", [0, 24, 200])
@cases("kernel", [product_in_while, product_with_a_cursor, product_in_parts])
def test_loops_that_count_for_themselves(device, kernel, depth):
    if kernel is not product_in_while:
        need_hardware(device)
    (a, a64), (b, b64) = (normal((60, 200), HALF, device, seed) for seed in (0, 1))
    says = ["by TMA", "runs on into the next step"] if depth > 0 else []
    check(device, kernel, 1, (a[:, :depth], b[:, :depth]), a64[:, :depth] @ b64[:, :depth].T, says)


@tl.kernel
def product_until_large(a, b, c):
    total = tl.zeros((64, 64), tg.float32)
    for k in range(0, a.shape[1], 32):
        if tl.max(total) > 80:
            break
        total = tl.dot(a[:64, k : k + 32], b[:64, k : k + 32].T, total)
    c[:64, :64] = total


def test_a_loop_that_only_its_result_ends(device):
    need_hardware(device)
    ones = tg.ones((64, 320), dtype=HALF, device=device)
    (got,) = tg.launch(product_until_large, 1, ones, ones, tg.out((64, 64), HALF))
    assert_close(got, np.full((64, 64), 96), HALF)


@tl.kernel
def sparse_product(a, b, taken, c, *, form):
    total = tl.zeros((64, 64), tg.float32)
    for s in range(taken.shape[0]):
        k = s * 32
        if form == "continue":
            if taken[s] == 0:
                continue
            total = tl.dot(a[:64, k : k + 32], b[:64, k : k + 32].T, total)
        elif taken[s] != 0:
            total = tl.dot(a[:64, k : k + 32], b[:64, k : k + 32].T, total)
        elif form == "else":
            total += 1
    c[:64, :64] = total


STEPS_TAKEN = [(0, 0, 0, 0, 0, 0, 0), (0, 0, 0, 0, 0, 0, 1), (1, 0, 1, 1, 1, 1, 0)]


@cases("taken", STEPS_TAKEN)
@cases("form", ["if", "continue", "else"])
def test_a_product_under_a_branch(device, form, taken):
    if form != "if":
        need_hardware(device)
    (a, a64), (b, b64) = (normal((64, 224), HALF, device, seed) for seed in (0, 1))
    want = a64 * np.repeat(taken, 32) @ b64.T + (taken.count(0) if form == "else" else 0)
    says = ["by TMA"] if form == "else" else ["by TMA", "runs on into the next step"]
    check(device, sparse_product, 1, (a, b, tg.asarray(taken, tg.int32, device)), want, says, form=form)


@tl.kernel
def sparse_chain(q, k, v, taken, out, *, rows):
    queries, total = q[:rows, :32], tl.zeros((rows, 32), tg.float32)
    for s in range(taken.shape[0]):
        if taken[s] != 0:
            scores = tl.dot(queries, k[s * 32 : s * 32 + 32, :32].T) + s
            total = tl.dot(scores.astype(HALF), v[s * 32 : s * 32 + 32, :32], total * 0.5)
    out[:rows, :32] = total


@cases("taken", STEPS_TAKEN)
@cases("rows", [64, 128])
def test_two_products_under_a_branch(device, rows, taken):
    need_hardware(device)
    (q, q64), (k, k64), (v, v64) = (normal((n, 32), HALF, device, seed) for seed, n in enumerate((rows, 224, 224)))
    want = np.zeros((rows, 32))
    for s in np.flatnonzero(taken):
        want = (q64 @ k64[s * 32 : s * 32 + 32].T + s) @ v64[s * 32 : s * 32 + 32] + want / 2
    arguments = q, k, v, tg.asarray(taken, tg.int32, device)
    check(device, sparse_chain, 1, arguments, want, ["by TMA", "starts a step late"], rows=rows)


@tl.kernel
def narrowed_product(a, b, span, c):
    x = a.narrow(0, span[0], span[1])
    total = tl.zeros((64, 64), tg.float32)
    for k in range(0, a.shape[1], 32):
        total = tl.dot(x[:64, k : k + 32], b[:64, k : k + 32].T, total)
    c[:64, :64] = total


def test_a_narrowed_view(device):
    need_hardware(device)
    (a, a64), (b, b64) = (normal((64, 168), HALF, device, seed) for seed in (0, 1))
    want = np.pad(a64[5:42], [(0, 27), (0, 0)]) @ b64.T
    says = ["by the producer's asynchronous copies", "runs on into the next step"]
    check(device, narrowed_product, 1, (a, b, tg.asarray([5, 37], tg.int32, device)), want, says)


@tl.kernel
def paged_product(x, pages, table, out, *, rows, page):
    total = tl.zeros((rows, 32), tg.float32)
    for j in range(0, x.shape[1], 32):
        if page == 32:
            first = table[j // page] * page
            values = pages[first : first + 32, :32]
        else:
            position = j + tl.iota((32,))
            values = pages[table[position // page] * page + position % page, :32]
        total = tl.dot(x[:rows, j : j + 32], values, total)
    out[:rows, :32] = total


@cases("page", [8, 32])
@cases("rows", [16, 64])
def test_a_page_table(device, rows, page):
    if (rows, page) != (16, 8):
        need_hardware(device)
    (x, x64), (pages, pages64) = normal((rows, 160), HALF, device), normal((256, 32), HALF, device)
    table = generator(page).permutation(256 // page)[: 160 // page]
    want = x64 @ pages64.reshape(-1, page, 32)[table].reshape(-1, 32)
    says = ["[32, 32] arrives by " + ("TMA" if page == 32 else "the producer's")]
    check(device, paged_product, 1, (x, pages, tg.asarray(table, tg.int32, device)), want, says, rows=rows, page=page)


@tl.kernel
def four_bit_product(x, packed, scales, out, *, rows):
    tl.hint(persistent=True)
    j = tl.block_id(0) * 32
    total = tl.zeros((rows, 32), tg.float32)
    for s in range(scales.shape[1]):
        pairs = packed[j : j + 32, s * 32 : s * 32 + 32]
        codes = tl.concat([(pairs & 15)[:, :, None], (pairs >> 4)[:, :, None]], axis=2).reshape((32, 64))
        weights = (codes.astype(HALF) - 8) * scales[j : j + 32, s : s + 1]
        total = tl.dot(x[:rows, s * 64 : s * 64 + 64], weights.T, total)
    out[:rows, j : j + 32] = total


@cases("rows", [16, 64, 128])
def test_weights_that_are_dequantised(device, rows):
    if rows != 16:
        need_hardware(device)
    (x, x64), (scales, scales64) = normal((rows, 320), HALF, device), normal((70, 5), HALF, device)
    packed = generator(rows).integers(0, 256, (70, 160), np.uint8)
    weights = (np.stack([packed & 15, packed >> 4], 2).reshape(70, 320) - 8.0) * np.repeat(scales64, 64, 1)
    says = ["uint8[32, 32] arrives by " + ("asynchronous copies" if rows == 16 else "TMA"), "one step ahead"]
    says += [] if rows == 16 else ["runs on into the next step"]
    arguments = x, tg.asarray(packed, device=device), scales
    check(device, four_bit_product, 3, arguments, x64 @ weights.T, says, rows=rows)


@tl.kernel
def gated_products(x, w, u, shifts, out, *, rows, regroups):
    """As in attention's derivative, two products and a row of numbers make the left operand of a third."""
    held, total = x[:rows, :32], tl.zeros((rows, 32), tg.float32)
    for j in range(0, w.shape[0], 32):
        step = w[j : j + 32, :32]
        gate, up = tl.dot(held, step.T), tl.dot(held, u[j : j + 32, :32].T)
        total = tl.dot(((gate - shifts[:1, j : j + 32]) * up).astype(x.dtype), step, total)
        if regroups:  # Which takes a barrier while a warpgroup has its turn.
            total -= tl.sum(total, axis=0, keepdims=True) / rows
    out[:rows, :32] = total / 64


@cases("rows, regroups", [(64, False), (128, False), (128, True)])
def test_products_run_on_until_they_are_needed(device, rows, regroups):
    need_hardware(device)
    (x, x64), (w, w64), (u, u64) = (normal((n, 32), HALF, device, seed) for seed, n in enumerate((rows, 140, 140)))
    shifts, shifts64 = normal((2, 140), tg.float32, device)
    want = ((x64 @ w64.T - shifts64[0]) * (x64 @ u64.T)) @ w64 / 64
    says = ["float32[1, 32] arrives by TMA", "runs on until its result is needed"]
    want -= want.mean(0) * regroups
    check(device, gated_products, 1, (x, w, u, shifts), want, says, rows=rows, regroups=regroups)


@tl.kernel
def product_of_long_rows(a, b, c):
    held, total = a[:64, :512], tl.zeros((64, 64), tg.float32)
    for j in range(0, b.shape[0], 64):
        total = tl.dot(held, b[j : j + 64, :512].T, total)
    c[:64, :64] = total


def test_a_second_stage_may_fill_shared_memory():
    a = tg.zeros((128, 512), dtype=HALF, device="cpu")
    assert "float16[64, 512] arrives by TMA, 2 stages" in report(product_of_long_rows, 1, a, a, tg.out((64, 64), HALF))


@tl.kernel
def product_in_clusters(a, b, c, *, triangular):
    tl.hint(cluster=2)
    i = tl.block_id(0) * 64
    total = tl.zeros((64, 64), tg.float32)
    for k in range(0, i + 64 if triangular else a.shape[1], 32):
        total = tl.dot(a[i : i + 64, k : k + 32], b[k : k + 32, :64], total)
    c[i : i + 64, :64] = total


@cases(
    "triangular, says", [(False, "multicast to the 2 blocks"), (True, "lost: the cluster, since this `for` depends")]
)
def test_a_cluster_shares_its_loads_unless_its_blocks_take_different_steps(device, triangular, says):
    need_hardware(device)
    (a, a64), (b, b64) = normal((192, 192), HALF, device), normal((192, 64), HALF, device)
    read = np.kron(np.tri(3), np.ones((64, 64))) if triangular else 1
    check(device, product_in_clusters, 3, (a, b), (a64 * read) @ b64, [says], triangular=triangular)


@tl.kernel
def product_in_odd_steps(a, b, c):
    """What lies beside a step's columns is not the step's to use."""
    total = tl.zeros((64, 64), tg.float32)
    for k in range(-64, a.shape[1], 64):
        total = tl.dot(tl.load(a, (0, k), (64, 48)), tl.load(b, (k, 0), (48, 64)), total)
    c[:64, :64] = total


def test_steps_that_are_no_power_of_two(device):
    need_hardware(device)
    a, b = generator().integers(-3, 4, (2, 168, 168)).astype(np.float16)
    is_used = np.arange(168) % 64 < 48
    want = a[:64, is_used].astype(np.float64) @ b[is_used, :64]
    a[:, ~is_used] = b[~is_used] = np.nan
    arguments = [tg.asarray(x, device=device) for x in (a, b)]
    check(device, product_in_odd_steps, 1, arguments, want, ["asynchronous copies, 3 stages"])
