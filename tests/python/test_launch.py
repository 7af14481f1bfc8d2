"""A kernel of Python's as an operator: its arguments, `jit`, the cache of recordings, and other libraries' arrays."""

import enum
import functools
import sys
import types

import numpy as np
import pytest
import torch

import tegula as tg
import tegula.lang as tl
from oracle import assert_equal, cases, raises


@tl.kernel
def axpy(a, x, y, block=64):
    i = tl.block_id(0) * block
    y[i : i + block] += a * x[i : i + block]


def blocks(size):
    return (size + 63) // 64


def source(kernel, *arguments, **constants):
    return str(kernel.explain(1, *arguments, **constants))


def test_inout_leaves_its_tensor_alone(device):
    x = tg.arange(100, dtype=tg.float32, device=device)
    for a in [2.0, -0.5]:
        (y,) = tg.launch(axpy, 2, a, x[::-1], tg.inout(x))
        assert_equal(y, np.arange(100) + a * np.arange(100)[::-1], tg.float32)
    assert_equal(x, np.arange(100), tg.float32)


def test_one_recording_serves_every_row(device):
    a = np.arange(24, dtype=np.float32).reshape(4, 6)
    x = tg.asarray(a, device=device)
    for row in range(4):
        assert_equal(tg.launch(axpy, 1, 2.0, x[row], tg.out(6, tg.float32, row))[0], 2 * a[row] + row)


def test_numbers_are_run_time_values_unless_they_are_constants():
    @tl.kernel
    def fill(y, unused, a, b: int, c: tl.Tile, d=1, *, e=1):
        y[:5] = tl.concat([tl.full(1, value, tg.int64) for value in (a, b, c, d, e)])

    y = tg.out(5, tg.int64)
    assert tg.launch(fill, 1, y, 9, 1, 2, True, d=4, e=5, device="cpu")[0].tolist() == [1, 2, 1, 4, 5]
    assert tg.launch(fill, 1, y, 8, 2**40, 2, False, d=4, e=5, device="cpu")[0].tolist() == [2**40, 2, 0, 4, 5]
    text = source(fill, y, 0, 1, 2, 3)
    assert text == source(fill, y, 0, 5, 2, 6)
    assert len({text, source(fill, y, 0, 1, 7, 3), source(fill, y, 0, 1, 2, 3, d=7)}) == 3


def test_inside_jit(device):
    @tg.jit(donate=[2])
    def step(a, x, y):
        return tg.launch(axpy, 2, a, x + 1, tg.inout(y))[0]

    x, y = tg.arange(100, dtype=tg.float32, device=device), tg.asarray(np.zeros(100, np.float32), device=device)
    for a in [1.0, 2.0, 4.0]:
        y = step(a, x, y)
    assert_equal(y, 7 * np.arange(1, 101), tg.float32)
    assert step.cache_size() == 1
    assert [kernel.name for kernel in step.explain(1.0, x, y).kernels][-1] == "axpy"


def test_an_integer_from_jit_is_an_index():
    def mark(n, y):
        for i in range(n):
            y[i] = i + 1

    first = tg.jit(lambda n: tg.launch(mark, 1, n, tg.out(4, tg.int32, 0), device="cpu")[0])
    assert (first(1).tolist(), first(3).tolist()) == ([1, 0, 0, 0], [1, 2, 3, 0])
    assert first.cache_size() == 1
    last = tg.jit(lambda n: tg.launch(lambda n, y: mark(n - 2**32, y), 1, n, tg.out(4, tg.int32, 0), device="cpu")[0])
    assert (last(1).tolist(), last(2**32 + 2).tolist()) == ([0, 0, 0, 0], [1, 2, 0, 0])


def test_a_number_from_jit_may_be_a_constant():
    def fill(y, a: int, *, b):
        y[:a] = b

    filled = tg.jit(lambda a, b: tg.launch(fill, 1, tg.out(3, tg.int32, 0), a, b=b, device="cpu")[0])
    assert [filled(*numbers).tolist() for numbers in [(1, 5), (2, 5), (2, 6)]] == [[5, 0, 0], [5, 5, 0], [6, 6, 0]]

    def captured(a, b):
        return tg.launch(lambda y: tl.store(y, 0, a * y[0] + a), 1, tg.out(1, tg.float64, b), device="cpu")[0]

    traced = tg.jit(captured)
    for numbers in [(0.1, 0.3), (0.2, 0.3), (0.2, 0.7)]:
        assert traced(*numbers).item() == captured(*numbers).item() == numbers[0] * numbers[1] + numbers[0]


def test_a_kernel_is_shown_for_the_target_that_is_asked_for():
    @tl.kernel
    def count(y):
        tl.atomic_add(y[0], tl.target().max_threads + 70000)

    shown = functools.partial(source, count, tg.out(1, tg.int32, 0), device="cpu")
    assert "atomic add relaxed" in shown()
    assert "__global__" in shown(emit="cuda")
    assert "constant 70001" in shown()
    assert hex(71024) in shown(emit="cuda")
    assert "atomicAdd" in shown(emit="wgsl")
    (lazy,) = tg.launch(count, 1, tg.out(1, tg.int32, 0), device="cpu")
    assert "atomicAdd" in str(tg.explain(lazy, emit="wgsl"))


def test_wrong_arguments():
    x = tg.ones(4, device="cpu")
    with raises("invalid_argument", "axpy: missing.*'y'"):
        tg.launch(axpy, 1, 1.0, x)
    with raises("invalid_argument", "axpy: a kernel needs an out"):
        tg.launch(axpy, 1, 1.0, x, x)
    with raises("invalid_argument", "axpy: a grid has one to three axes, not 4"):
        tg.launch(axpy, (1, 1, 1, 1), 1.0, x, tg.inout(x))
    with raises("invalid_argument", r"extents \[-1, 1, 1\]"):
        tg.launch(axpy, -1, 1.0, x, tg.inout(x))
    with raises("invalid_argument", "no run-time scalar holds"):
        tg.launch(axpy, 1, 2**70, x, tg.inout(x))
    with raises("invalid_argument", "inout: expected an array, not list"):
        tg.inout([1])


SCALE = 1
SETTINGS = types.ModuleType("settings")
SETTINGS.offset = 0


class Model:
    gain = 1

    def __init__(self):
        self.taps = {"first": [1]}

    @property
    def tap(self):
        return self.taps["first"][0] * self.gain


def scaled(x, extra=0):
    return x * SCALE + extra + SETTINGS.offset


def test_a_recording_is_kept_until_what_it_read_changes(monkeypatch):
    model, table, bias, sign = Model(), np.ones(2), 0, [0.0]

    def value():
        return scaled(model.tap) + table[1] + bias

    @tl.kernel
    def constant(y, sign):
        y[0] = value()
        y[1] = 1 / tl.full((), sign[0], tg.float32)

    recordings = []
    record = tl.Kernel._record
    monkeypatch.setattr(tl.Kernel, "_record", lambda *given: recordings.append(record(*given)))

    def assert_records_once():
        recordings.clear()
        for _ in range(3):
            (y,) = tg.launch(constant, 1, tg.out(2, tg.float32), sign, device="cpu")
            assert y.tolist() == [value(), np.copysign(np.inf, sign[0])]
        assert len(recordings) == 1

    assert_records_once()
    bias = 3
    assert_records_once()
    for change in [
        lambda: monkeypatch.setitem(globals(), "SCALE", 2),
        lambda: monkeypatch.setattr(SETTINGS, "offset", 5),
        lambda: monkeypatch.setattr(scaled, "__defaults__", (7,)),
        lambda: monkeypatch.setattr(Model, "gain", 11),
        lambda: model.taps["first"].insert(0, 13),
        lambda: table.fill(17),
        lambda: sign.insert(0, -0.0),
        lambda: monkeypatch.setitem(globals(), "scaled", lambda x: -x),
    ]:
        change()
        assert_records_once()


def test_a_kernel_sees_changes_through_its_own_imports_and_subclasses(monkeypatch):
    class Table(dict):
        pass

    table = Table()
    settings = types.ModuleType("kernel_settings")
    monkeypatch.setitem(sys.modules, "kernel_settings", settings)

    @tl.kernel
    def total(y):
        from kernel_settings import gain

        y[0] = gain + table.bias

    for settings.gain, table.bias in [(1, 10), (2, 10), (2, 20)]:
        assert tg.launch(total, 1, tg.out(1, tg.int32), device="cpu")[0].item() == settings.gain + table.bias


def test_a_kernel_sees_changes_through_the_methods_of_an_enum(monkeypatch):
    class Mode(enum.Enum):
        SCALED = 1

        def gain(self):
            return SCALE

    kernel = tl.kernel(lambda y, mode: tl.store(y, 0, mode.gain()))
    for scale in (2, 3):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert tg.launch(kernel, 1, tg.out(1, tg.int32), Mode.SCALED, device="cpu")[0].item() == scale


def test_what_cannot_be_watched_is_recorded_each_time():
    weights = torch.ones(1)
    kernel = tl.kernel(lambda y: tl.store(y, 0, weights.item()))
    for value in [2, 3]:
        weights.fill_(value)
        assert tg.launch(kernel, 1, tg.out(1, tg.float32), device="cpu")[0].tolist() == [value]


@cases("dtype", [torch.float32, torch.bfloat16])
def test_in_place_on_strided_tensors_of_pytorch(place, dtype):
    whole = torch.arange(120, device=place).to(dtype).reshape(40, 3)
    want, x, y = whole.clone(), torch.ones(39, dtype=dtype, device=place), whole[1:, 1]
    for a in [2.0, 3.0]:
        assert tg.launch(axpy, 1, a, x, tg.inout(y))[0] is y
        want[1:, 1] += a
        assert torch.equal(whole, want)
    tg.launch(axpy, 1, 1.0, x, tg.inout(x))
    assert (x == 2).all()
    tg.launch(axpy, 1, 1.0, x[:0], tg.inout(y[:0]))


def test_tensors_and_arrays_mix(device, place):
    @tl.kernel
    def spread(x, theirs, ours, fresh, filled):
        for view in (theirs, ours, filled):
            view[:4] += x[:4]
        fresh[:4] = x[:4]

    x, theirs = tg.arange(4, dtype=tg.float32, device=device), torch.ones(4, device=place)
    outs = tg.out(4, tg.int32), tg.out(4, tg.float32, 5)
    results = tg.launch(spread, 1, x * 2, tg.inout(theirs), tg.inout(x), *outs)
    assert [y.tolist() for y in results] == [[1, 3, 5, 7], [0, 3, 6, 9], [0, 2, 4, 6], [5, 7, 9, 11]]
    assert x.tolist() == [0, 1, 2, 3]


def test_equal_fills_beside_arrays_have_memory_of_their_own(place):
    def mark(theirs, first, second):
        theirs[0], first[0], second[1] = 1, 2, 3

    fill = tg.out(2, tg.int32, 0)
    results = tg.launch(mark, 1, tg.inout(torch.zeros(2, device=place)), fill, fill)
    assert [y.tolist() for y in results] == [[1, 0], [2, 0], [0, 3]]


def test_one_program_serves_other_numbers_arrays_and_rows(device, place):
    rows = tg.arange(16.0, device=device).reshape((4, 4))
    for a in range(4):
        y, theirs = torch.ones(4, device=place), torch.full((4,), a, dtype=torch.float32, device=place)
        tg.launch(axpy, 1, a / 2, rows[a], tg.inout(y))
        assert y.tolist() == [1 + a / 2 * (4 * a + i) for i in range(4)]
        for start, out in [(a, tg.out(4, tg.float32, a)), (0, tg.inout(rows[0] * 0))]:
            assert tg.launch(axpy, 1, a, theirs, out, device=device)[0].tolist() == [start + a * a] * 4
    assert rows.reshape(16).tolist() == list(range(16))


def test_a_trace_keeps_the_array_that_it_captures(place):
    def shifted(y):
        return tg.launch(axpy, 1, 1.0, torch.full((64,), 5.0, device=place), tg.inout(y))[0]

    compiled, y = tg.jit(shifted), tg.ones(64, device=place)
    for _ in range(3):
        litter = [torch.zeros(64, device=place) for _ in range(8)]
        assert compiled(y).tolist() == [6] * len(litter[0])


def test_launches_are_in_order_with_the_current_stream(place):
    size = 64 if place == "cpu" else 4096
    for stream in [None] if place == "cpu" else [None, torch.cuda.Stream()]:
        with torch.cuda.stream(stream):
            ones = torch.ones(size, size, device=place)
            total = torch.zeros(size * size, device=place)
            for _ in range(8):
                x = (ones @ ones).flatten()  # Slow, so a launch that does not wait reads too early.
                tg.launch(axpy, blocks(size * size), 1 / size, x, tg.inout(total))
                (ours,) = tg.launch(axpy, blocks(size * size), 1 / size, x, tg.out(size * size, tg.float32, 0))
                x.fill_(float("nan"))
                total *= 2
            assert (total == 510).all()
            assert (torch.from_dlpack(ours) == 1).all()


def test_arrays_of_the_host_serve_only_the_cpu(device):
    for x in [np.ones(4, np.float32), torch.ones(4)]:
        arguments = 1.0, x, tg.inout(tg.ones(4, device=device))
        if device.name == "cpu":
            assert tg.launch(axpy, 1, *arguments)[0].tolist() == [2] * 4
            continue
        with raises(
            "invalid_argument", "axpy: argument 1 (is on cpu, not on cuda|cannot be shared with (Vulkan|WebGPU))"
        ):
            tg.launch(axpy, 1, *arguments)


def test_in_place_on_numpy():
    y = np.zeros(6, np.float32)
    tg.launch(axpy, 1, 2.0, np.arange(3, dtype=np.float32), tg.inout(y[::-2]))
    assert y.tolist() == [0, 4, 0, 2, 0, 0]


def test_autograd_notices_a_write():
    x = torch.ones(4, requires_grad=True)
    y = x.exp()
    tg.launch(axpy, 1, 1.0, x, tg.inout(y))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_failed_check_is_raised_before_the_owner_reads(place):
    def verify(y):
        tl.check(y[0] > 0, "{} is not positive", y[0])
        y[1] = 1

    with raises("out_of_range", "-3 is not positive"):
        tg.launch(verify, 1, tg.inout(torch.full((2,), -3, device=place)))


def test_what_cannot_be_written_in_place():
    y = torch.zeros(8)
    with raises("invalid_argument", "axpy: 'y' is written in place, but overlaps 'x'"):
        tg.launch(axpy, 1, 1.0, y[1:], tg.inout(y[:-1]))
    with raises("invalid_argument", "axpy: 'y' is broadcast"):
        tg.launch(axpy, 1, 1.0, y, tg.inout(torch.zeros(1).expand(8)))
    with raises("invalid_argument", "axpy: argument 2 is a read-only array"):
        tg.launch(axpy, 1, 1.0, y, tg.inout(np.frombuffer(bytes(32), np.float32)))
    with raises("invalid_argument", "axpy: jit cannot replay"):
        tg.jit(lambda x: tg.launch(axpy, 1, 1.0, x, tg.inout(y)))(tg.ones(8, device="cpu"))
    assert not y.any()


def test_a_launch_that_is_submitted_in_parts_runs_each_block_once(device):
    @tl.kernel
    def count(steps, counts):
        # The estimate counts both sides of a branch.
        if counts[tl.block_id(0)] < 0:
            for i in range(steps):
                counts[i] = i
        counts[tl.block_id(0)] += tl.block_id(0) + 1

    twice = tg.jit(lambda x: tg.launch(count, 70_000, 10**7, tg.inout(x))[0])
    assert_equal(twice(twice(tg.zeros(70_000, dtype=tg.int32, device=device))), 2 * np.arange(1, 70_001), tg.int32)


def test_a_kernel_sees_files_and_names_that_it_computes(tmp_path, monkeypatch):
    path = tmp_path / "gain.npy"
    kernels = [
        tl.kernel(lambda y: tl.store(y, 0, np.load(path).item())),
        tl.kernel(lambda y: tl.store(y, 0, path.read_bytes()[-1])),
        tl.kernel(lambda y: tl.store(y, 0, getattr(SETTINGS, "OFFSET".lower()))),
        tl.kernel(lambda y: tl.store(y, 0, globals()["scale".upper()])),
    ]
    for value in (2, 3):
        np.save(path, np.uint8(value))
        monkeypatch.setattr(SETTINGS, "offset", value)
        monkeypatch.setitem(globals(), "SCALE", value)
        assert [tg.launch(kernel, 1, tg.out(1, tg.int32), device="cpu")[0].item() for kernel in kernels] == [value] * 4
