"""Vector atomics, memory orders and racing stores in kernels of Python's."""

import numpy as np
import pytest

import tegula as tg
import tegula.lang as tl
from oracle import cases, need, raises

STARTS_ALONE = {
    "pairs": lambda c, a: tl.atomic_addx2(c[0, tl.iota(4) * 2], a[tl.iota(4) * 2]),
    "fours": lambda c, a: tl.atomic_addx4(c[0, tl.iota(2) * 4], a[tl.iota(2) * 4]),
    "stepped_slice": lambda c, a: tl.atomic_addx2(c[0, 0:8:2], a[0:8:2]),
    "across_rows": lambda c, a: tl.atomic_addx2(c[tl.iota(2), tl.iota(2)], a[:2]),
    "rank_2": lambda c, a: tl.atomic_addx2(c[:2, tl.iota(2) * 2], 1),
}


@cases("form", STARTS_ALONE)
def test_vector_atomics_refuse_an_index_tile_that_leaves_out_neighbours(device, form):
    a = tg.arange(1, 9, dtype=tg.float32, device=device)
    with raises("out_of_range", "atomic_addx.: an index tile must name neighbours"):
        tg.launch(STARTS_ALONE[form], 1, tg.out((2, 8), tg.float32, 0), a)[0].numpy()


def test_vector_atomics_take_index_tiles_that_name_each_element(device):
    def add(c, a, starts):
        j = starts[:3][:, None] + tl.iota(2)
        tl.atomic_addx2(c[0, j], a[j])
        tl.atomic_addx4(c[1, tl.minimum(tl.iota(4) + 5, 7)], a[:4], mask=tl.iota(4) < 3)
        tl.atomic_addx2(c[2, 2:4], a[5])

    a, starts = tg.arange(1, 9, dtype=tg.float32, device=device), tg.asarray([4, -2, 1], tg.int32, device)
    (c,) = tg.launch(add, 1, tg.out((3, 8), tg.float32, 0), a, starts)
    assert c.tolist() == [[0, 2, 3, 0, 5, 6, 0, 0], [0, 0, 0, 0, 0, 1, 2, 3], [0, 0, 6, 7, 0, 0, 0, 0]]


UPDATES = {
    "tile": lambda c, x, order: tl.atomic_add(c[:8], 1, order),
    "scalar": lambda c, x, order: tl.atomic_add(c[0], 1, order),
    "view": lambda c, x, order: tl.atomic_add(c, x, order),
    "picked": lambda c, x, order: tl.atomic_add(c[x[:8]], 1, order),
    "bulk": lambda c, x, order: tl.atomic_add(c[:8], 1, order, use_tma=True),
    "unused_previous": lambda c, x, order: tl.atomic_add(c[:8], 1, order, return_prev=True),
    "pairs": lambda c, x, order: tl.atomic_addx2(c[0], 1, memory_order=order),
    "fours": lambda c, x, order: tl.atomic_addx4(c[:8], 1, memory_order=order),
    "max": lambda c, x, order: tl.atomic_max(c[:8], 1, order),
    "min": lambda c, x, order: tl.atomic_min(c[0], 1, order),
    "and": lambda c, x, order: tl.atomic_and(c[:8], 1, order),
    "or": lambda c, x, order: tl.atomic_or(c[0], 1, order),
    "xor": lambda c, x, order: tl.atomic_xor(c[0], 1, order),
    "exchange": lambda c, x, order: tl.atomic_exchange(c[0], 1, order),
    "cas": lambda c, x, order: tl.atomic_cas(c[:8], 0, 1, order),
}


@tl.kernel
def meet(flags, c, seen, x, *, update, orders):
    flags[tl.block_id(0)] = 1
    for order in orders:
        update(c, x, order)
    seen[tl.block_id(0)] = flags[1 - tl.block_id(0)]


@cases("form", UPDATES)
def test_every_form_of_atomic_keeps_its_order_or_is_refused(form):
    arrays = *(tg.out(8, tg.int32, 0) for _ in range(3)), tg.zeros(8, dtype=tg.int32, device="cpu")

    def source(emit, *orders, grid=2):
        return str(meet.explain(grid, *arrays, update=UPDATES[form], orders=orders, emit=emit))

    for orders in [("acq_rel",), ("seq_cst",), ("release", "acquire"), ("release", "consume")]:
        with raises("unsupported", "cannot keep the memory order"):
            source("wgsl", *orders)
        assert "storageBarrier" in source("wgsl", *orders, grid=1)
        cuda = source("cuda", *orders)
        assert ".acq_rel.gpu" in cuda or (".release.gpu" in cuda and ".acquire.gpu" in cuda)
        assert ("fence.sc.gpu" in cuda) == (orders == ("seq_cst",))
    assert "@compute" in source("wgsl", "relaxed")


@cases("dtype", [tg.uint8, tg.int16, tg.bfloat16, tg.uint64, tg.float64])
def test_one_of_the_racing_stores_wins(device, dtype):
    need(device, dtype)

    def race(values, y):
        y[tl.iota(64) // 8] = values[tl.iota(64) % 8]
        y[8 + tl.block_id(0) // 8] = values[tl.block_id(0) % 8]

    # No two share a bit, or a word.
    bits = np.array([(1 << i) * 0x0101010101010101 >> (64 - 8 * dtype.itemsize) for i in range(8)], np.uint64)
    word = getattr(tg, f"uint{8 * dtype.itemsize}")
    bits[6:] = bits[:2]
    values = tg.bitcast(tg.asarray(bits.astype(word.name), device=device), dtype)
    (y,) = tg.launch(race, 512, values, tg.out(72, dtype))
    assert set(tg.bitcast(y, word).tolist()) <= set(bits.tolist())


@pytest.mark.parametrize(
    ("store", "may_race"),
    [
        (lambda y, x: tl.store(y, (0, tl.block_id(0) * 64), x[:64]), False),
        (lambda y, x: tl.store(y, (tl.block_id(0), 1), x[0]), False),
        (lambda y, x: tl.store(y, (0, tl.block_id(0) * 32), x[:64]), True),
        (lambda y, x: tl.store(y, (tl.block_id(0), tl.iota(64) // 2), x[:64]), True),
        (lambda y, x: tl.store(y, (tl.block_id(1), 0), x[:64]), True),
    ],
)
def test_a_block_stores_its_own_part_without_retrying(store, may_race):
    wgsl = tl.kernel(store).explain(
        3, tg.out((3, 191), tg.float16), tg.ones(64, dtype=tg.float16, device="cpu"), emit="wgsl"
    )
    assert ("loop { atomicAnd" in str(wgsl)) == may_race
