"""The checked CPU: races between blocks, and reads of memory that was never written."""

import inspect

import numpy as np
import pytest
import torch

import tegula as tg
import tegula.lang as tl
from oracle import assert_close, cases, normal, raises


@pytest.fixture
def checked():
    return tg.device("cpu", checked=True, threads=8)


def line(function, offset):
    return f"test_checked.py:{inspect.getsourcelines(function)[1] + offset}"


def run(kernel, grid, device, *arguments, **constants):
    return [y.tolist() for y in tg.launch(kernel, grid, *arguments, device=device, **constants)]


def test_two_blocks_write_one_element(checked):
    def overlap(y):
        i, j = tl.block_id(0), tl.block_id(1) * 4
        y[1:][i, j : j + 5] = 1

    def twin(y):
        i, j = tl.block_id(0), tl.block_id(1) * 4
        y[1:][i, j : j + 5] = 1

    for kernel in [overlap, twin]:
        at = line(kernel, 2)
        message = rf"{at}: in kernel '{kernel.__name__}', block \[0, 1\] writes element \[1, 4\] of 'y', "
        with raises("invalid_argument", message + rf"which block \[0, 0\] writes at .*{at};"):
            run(kernel, (2, 2), checked, tg.out((3, 8), tg.int32, 0))
    assert run(overlap, (2, 1), checked, tg.out((3, 2), tg.int32, 0)) == [[[0, 0], [1, 1], [1, 1]]]


ACCESSES = {
    "writes": lambda y: tl.store(y, 0, 1),
    "reads": lambda y: tl.store(y, 1 + tl.block_id(0), y[0]),
    "atomically updates": lambda y: tl.atomic_add(y[0], 1),
    "atomically reads": lambda y: tl.store(y, 1 + tl.block_id(0), tl.atomic_load(y[0], "relaxed")),
}


@cases("second", ACCESSES)
@cases("first", ACCESSES)
def test_which_accesses_conflict(checked, first, second):
    def pair(y):
        if tl.block_id(0) == 0:
            ACCESSES[first](y)
        else:
            ACCESSES[second](y)

    if ("reads" in first and "reads" in second) or ("atomically" in first and "atomically" in second):
        assert run(pair, 2, checked, tg.out(3, tg.int32, 0))[0][0] == (first + second).count("updates")
    else:
        with raises("invalid_argument", rf"block \[1\] {second} element \[0\] of 'y', which block \[0\] {first} at"):
            run(pair, 2, checked, tg.out(3, tg.int32, 0))


def test_parts_of_one_word_race_only_if_they_overlap(checked):
    def halves(y, *, whole):
        y.reinterpret(tg.uint16)[tl.block_id(0)] = 1
        if whole and tl.block_id(0) == 2:
            y[0] = 0

    assert run(halves, 4, checked, tg.out(2, tg.int32), whole=False) == [[0x10001] * 2]
    with raises("invalid_argument", r"block \[2\] writes element \[0\] of 'y', which block \[0\]"):
        run(halves, 4, checked, tg.out(2, tg.int32), whole=True)


def relay(flags, values, *, release="release", acquire="acquire", late=False):
    """Each block adds the values of the one before it, and of the first."""
    i = tl.block_id(0)
    total = 1
    if i > 0:
        while tl.atomic_load(flags[i - 1], acquire) == 0:
            pass
        total = values[i - 1] + values[0]
    if not late:
        values[i] = total
    tl.atomic_store(flags[i], 1, release)
    if late:
        values[i] = total


def test_release_and_acquire_put_blocks_in_order(checked):
    outs = tg.out(500, tg.int32, 0), tg.out(500, tg.int32)
    assert run(relay, 500, checked, *outs)[1] == list(range(1, 501))
    for mistake in [{"release": "relaxed"}, {"acquire": "relaxed"}, {"late": True}]:
        with raises("invalid_argument", r"block \[1\] reads element \[0\] of 'values', which block \[0\] writes"):
            run(relay, 500, checked, *outs, **mistake)


def test_the_last_block_may_read_what_all_have_released(checked):
    def finish(count, parts, *, order):
        parts[tl.block_id(0)] = 2
        if tl.atomic_add(count[0], 1, order, return_prev=True) == 15:
            count[1] = tl.sum(parts[:16])

    outs = tg.out(2, tg.int32, 0), tg.out(16, tg.int32)
    assert run(finish, 16, checked, *outs, order="acq_rel")[0] == [16, 32]
    with raises("invalid_argument", r"block \[15\] reads element \[0\] of 'parts'"):
        run(finish, 16, checked, *outs, order="release")


def test_a_lock_guards_plain_accesses(checked):
    def locked(lock, total):
        while tl.atomic_cas(lock[0], 0, 1, "acquire") != 0:
            pass
        total[0] += tl.block_id(0)
        print(total[0])
        tl.atomic_store(lock[0], 0, "release")

    assert run(locked, 10, checked, tg.out(1, tg.int32, 0), tg.out(1, tg.int32, 0)) == [[0], [45]]


def test_an_output_is_read_before_it_is_written(checked):
    def accumulate(total):
        tl.atomic_add(total[1], 1)

    # The second time, the pool gives memory that has been written.
    for _ in range(2):
        with raises("invalid_argument", rf"{line(accumulate, 1)}: .*updates element \[1\] of 'total', which was never"):
            run(accumulate, 3, checked, tg.out(2, tg.int32))
        assert run(accumulate, 3, checked, tg.out(2, tg.int32, 0)) == [[0, 3]]


@cases("rows", [0, 2])
def test_a_kernel_leaves_part_of_its_output_unwritten(checked, rows):
    def short(y):
        for i in range(rows):
            y[i, :4] = 1

    def last(x, y):
        y[0] = x[0, 1]

    (y,) = tg.launch(short, 1, tg.out((3, 4), tg.int32), device=checked)
    assert y[:rows].tolist() == [[1] * 4] * rows
    with raises("invalid_argument", rf"the host reads .* kernel 'short' has not written element \[{rows}, 0\] of 'y'"):
        y.numpy()
    blame = (
        r"kernel 'last', .* reads element \[0, 1\] of 'x', .* kernel 'short' has not written element \[2, 1\] of 'y'"
    )
    (z,) = tg.launch(last, 1, y[::-1], tg.out(1, tg.int32))
    for _ in range(2):
        with raises("invalid_argument", blame):
            z.numpy()


def test_inside_jit_and_in_place(checked):
    def race(y):
        y[2, 1] = tl.block_id(0)

    with raises("invalid_argument", r"element \[2, 1\] of 'y'"):
        tg.jit(lambda x: tg.launch(race, 2, tg.inout(x + 1))[0] * 2)(tg.ones((3, 2), device=checked)).numpy()
    with raises("invalid_argument", r"element \[2, 1\] of 'y'"):
        tg.launch(race, 2, tg.inout(torch.zeros(2, 3).T), device=checked)


def test_only_the_cpu_can_be_checked():
    assert repr(tg.device("auto", checked=True)) == "tegula.device('cpu', checked=True)"
    with raises("unsupported", "only the CPU"):
        tg.device("webgpu", checked=True)


def eigenvalues(x):
    return tg.linalg.eigh(x[:20, :20] + x[:20, :20].T)[0]


OPERATORS = {
    "matmul": (lambda x: tg.gelu(x @ x.T), lambda x: torch.nn.functional.gelu(x @ x.T)),
    "softmax": (tg.softmax, lambda x: x.softmax(-1)),
    "sum": (lambda x: tg.sum(tg.broadcast_to(x * x, (40, 70, 90))), lambda x: 40 * (x * x).sum()),
    "concat": (lambda x: tg.concat([x, x[:, ::2] + 1], axis=1), lambda x: torch.cat([x, x[:, ::2] + 1], 1)),
    "update_slice": (
        lambda x: tg.update_slice(x, -x[:9], [5, 0]),
        lambda x: torch.cat([x[:5], -x[:9], x[14:]]),
    ),
    "attention": (
        lambda x: tg.attention(*[x[None, None]] * 3, causal=True),
        lambda x: torch.nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    ),
    "scatter_add": (
        lambda x: tg.scatter_add(x, tg.arange(70, device=x.device) % 3, x),
        lambda x: x.index_add(0, torch.arange(70) % 3, x),
    ),
    "scatter_add_by_atomics": (
        lambda x: tg.scatter_add(x, tg.arange(70, device=x.device) % 3, x, deterministic=False),
        lambda x: x.index_add(0, torch.arange(70) % 3, x),
    ),
    "sort": (lambda x: tg.sort(tg.concat([x.reshape(-1)] * 9)), lambda x: x.flatten().repeat(9).sort()[0]),
    "cumsum": (
        lambda x: tg.cumsum(tg.concat([x.reshape(-1)] * 9) ** 2),
        lambda x: (x.flatten().repeat(9) ** 2).cumsum(0),
    ),
    "conv1d": (
        lambda x: tg.conv1d(x[None], x.T[:8, :, None] * x[0, :3], padding=1),
        lambda x: torch.conv1d(x[None], x.T[:8, :, None] * x[0, :3], padding=1),
    ),
    "eigh": (eigenvalues, lambda x: torch.linalg.eigvalsh(x[:20, :20] + x[:20, :20].T)),
    "grouped_matmul": (
        lambda x: tg.grouped_matmul(x, tg.stack([x.T, -x.T]), tg.arange(70, device=x.device) % 2),
        lambda x: x @ x.T * torch.tensor(np.resize([1, -1], (70, 1))),
    ),
}


@cases("name", OPERATORS)
def test_the_library_passes(checked, name):
    ours, theirs = OPERATORS[name]
    x, a = normal((70, 90), tg.float32, checked)
    assert_close(ours(x), theirs(torch.tensor(a)), tg.float32)
