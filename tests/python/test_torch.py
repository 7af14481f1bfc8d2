"""`tg.torch.wrap`, and the example that trains with it."""

import os
import runpy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import tegula as tg
import tegula.lang as tl
from manual import ROOT
from oracle import cases, raises


def block(x, layer, *, gain):
    hidden = tg.tanh(x @ layer["w"] + layer["b"]) * gain
    return hidden, tg.argmax(hidden, axis=-1), tg.sum(hidden * hidden)


def block_in_torch(x, layer, *, gain):
    hidden = torch.tanh(x @ layer["w"] + layer["b"]) * gain
    return hidden, hidden.argmax(-1), (hidden * hidden).sum()


def draw(place, *shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype).to(place).requires_grad_() for shape in shapes]


def run(function, place, rows=5, gain=0.5):
    x, w, b = draw(place, (4, rows), (4, 3), (3,))
    hidden, best, total = function(x.T.detach(), {"w": w, "b": b}, gain=gain)
    return hidden, best, torch.autograd.grad(hidden.sum() + total, (w, b))


def test_values_and_gradients(place):
    wrapped = tg.torch.wrap(block)
    for rows, gain in [(5, 0.5), (5, 2), (7, 0.25), (0, 1.0)]:
        assert_close(run(wrapped, place, rows, gain), run(block_in_torch, place, rows, gain))


def test_first_and_second_derivatives_agree_with_differences(place):
    wrapped = tg.torch.wrap(lambda x, w: (tg.sin(x @ w), x * x))
    inputs = draw(place, (2, 3), (3, 2), dtype=torch.float64)
    assert torch.autograd.gradcheck(wrapped, inputs)
    assert torch.autograd.gradgradcheck(wrapped, inputs)


def test_the_backward_pass_does_not_repeat_the_forward_one(place):
    def network(x, w):
        return tg.tanh(tg.tanh(x @ w) @ w.T)

    x, w = draw(place, (8, 8), (8, 8))
    want = torch.autograd.grad(((x @ w).tanh() @ w.T).tanh().sum(), x)
    wrapped = tg.torch.wrap(network)
    loss, got = wrapped(x, w.detach()).sum(), []
    with torch.autograd.set_multithreading_enabled(False):
        launches = tg.profile(lambda: got.extend(torch.autograd.grad(loss, x))).launches
    assert sum(launch.flops for launch in launches) == 2 * 2 * 8**3
    assert_close(got, list(want))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.mT.contiguous(), lambda x: x.mT):
        assert_close(torch.autograd.grad(wrapped(x, w.detach()).sum(), x), want)


def test_a_kernel_with_its_own_derivative(place):
    @tl.kernel
    def floor_kernel(x, y):
        start = tl.block_id(0) * 64
        tl.store(y, start, tl.floor(tl.load(x, start, 64)))

    def floor(x):
        return tg.launch(floor_kernel, (x.size + 63) // 64, x, tg.out(x.shape, x.dtype))[0]

    [x] = draw(place, (100,))
    y = tg.torch.wrap(tg.custom_vjp(floor, lambda arguments, result, cotangent: (cotangent * 3,)))(x)
    assert_close((y, *torch.autograd.grad(y, x, x)), (x.floor(), x * 3))
    with raises("unsupported", "floor_kernel.*derivative"):
        tg.torch.wrap(floor)(x).sum().backward()


def test_results_are_pytorchs_to_write_to(place):
    constant = tg.arange(3.0, device=place)
    wrapped = tg.torch.wrap(lambda x: (x, x[::-1], constant))
    x = torch.arange(3.0, device=place)
    for _ in range(2):
        results = wrapped(x)
        assert [each.tolist() for each in results] == [[0, 1, 2], [2, 1, 0], [0, 1, 2]]
        for each in results:
            each.zero_()


def test_equal_results_and_their_views_have_memory_of_their_own(place):
    def several(x):
        y = x + 1
        return y, x + 1, y.T, y[0], y[:0]

    x = torch.arange(6.0, device=place).reshape(2, 3)
    for got, want in zip(tg.torch.wrap(several)(x), several(x), strict=True):
        assert_close(got, want)
        got.zero_()


def test_numbers_may_decide_the_results(place):
    wrapped, x = tg.torch.wrap(lambda x, n: [x[:n] * (1 / n)] * n), torch.ones(4, device=place)
    for n in (1, 2):
        assert_close(wrapped(x, n), [x[:n] / n] * n)


def test_calls_are_in_order_with_the_current_stream(place):
    size, halve = 64 if place == "cpu" else 4096, tg.torch.wrap(lambda x: x / 2)
    for stream in [None] if place == "cpu" else [None, torch.cuda.Stream()]:
        with torch.cuda.stream(stream):
            ones, total = torch.ones(size, size, device=place), 0
            for _ in range(8):
                x = ones @ ones  # Slow, so a call that does not wait reads too early.
                total = total + halve(x)
                x.fill_(float("nan"))
            assert (total == 4 * size).all()


def test_what_pytorch_only_notes_of_a_tensor_is_not_lost(place):
    double, x = tg.torch.wrap(lambda x: x * 2), torch.ones(2, device=place)
    assert double(torch._neg_view(x)).tolist() == [-2, -2]
    assert double(torch._efficientzerotensor(2, device=place)).tolist() == [0, 0]
    assert double(x.to("meta")).shape == (2,)
    assert "tegula.call" in make_fx(lambda x: double(x))(x).code
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        double(forward_ad.make_dual(x, x))


def test_within_a_transform_of_tegulas(place):
    double, theirs = tg.torch.wrap(lambda x: x * 2), torch.ones(2, device=place)
    slope = tg.grad(lambda x: tg.sum(x * tg.from_dlpack(double(theirs))))
    assert slope(tg.ones(2, device=place)).tolist() == [2, 2]


@cases("compiled", [False, True])
def test_autocast(compiled, place):
    def linear(x, w):
        return x @ w.T

    lowered, left_alone = tg.torch.wrap(linear), tg.torch.wrap(linear, autocast=False)

    def both(x, w):
        with torch.autocast(x.device.type, torch.bfloat16):
            return lowered(x, w), left_alone(x, w)

    x, w = draw(place, (5, 8), (3, 8))
    half, single = (torch.compile(both, backend="aot_eager", fullgraph=True) if compiled else both)(x, w)
    want = F.linear(x.bfloat16(), w.bfloat16())
    assert_close((half, single), (want, F.linear(x, w)))
    assert_close(torch.autograd.grad(half.sum(), w), torch.autograd.grad(want.sum(), w), rtol=1e-2, atol=1e-2)


@cases("backend", ["aot_eager", "inductor"])
def test_torch_compile_needs_no_graph_break(backend, place):
    if backend == "inductor" and not os.environ.get("TEGULA_SLOW_TESTS"):
        pytest.skip("it runs a C++ compiler, and needs TEGULA_SLOW_TESTS=1")
    torch.compiler.reset()

    def around(function):
        return lambda x, layer, gain: function(x.cos(), layer, gain=gain)

    compiled = torch.compile(around(tg.torch.wrap(block)), backend=backend, fullgraph=True)
    for rows, gain in [(5, 0.5), (6, 0.25), (7, 0.25)]:
        assert_close(run(compiled, place, rows, gain), run(around(block_in_torch), place, rows, gain))


def test_cuda_graphs_leave_the_operator_out(place):
    double = tg.torch.wrap(lambda x: x * 2)
    assert torch.Tag.cudagraph_unsafe in torch.ops.tegula.call.default.tags
    if place == "cpu":
        return
    torch.compiler.reset()
    compiled = torch.compile(lambda x: double(x.cos()).sin(), mode="reduce-overhead")
    for step in range(5):
        x = torch.full((8,), float(step), device=place)
        assert_close(compiled(x), (x.cos() * 2).sin())
    with raises("unsupported", "CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        double(x + 1)


def test_errors(place):
    x = torch.arange(3, device=place)
    with raises("out_of_range", "take.*4"):
        tg.torch.wrap(tg.take)(x, x * 2)
    with raises("invalid_argument", "matmul: shapes"):
        tg.torch.wrap(tg.matmul)(x, x[1:])
    with raises("invalid_argument", "add needs a tensor"):
        tg.torch.wrap(tg.add)(1, 2)
    with raises("unsupported", "complex64"):
        tg.torch.wrap(tg.negative)(x * 1j)


def test_two_processes_learn_what_one_does(tmp_path):
    script, alone, together = ROOT / "examples" / "distributed.py", tmp_path / "one.pt", tmp_path / "two.pt"
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback, script, together]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    losses = [float(line.split()[-1]) for line in done.stdout.splitlines() if line.startswith("step")]
    assert losses[-1] < losses[0] / 10

    runpy.run_path(str(script))["main"]([str(alone)])
    assert_close(*(torch.load(path, map_location="cpu") for path in (together, alone)), rtol=1e-4, atol=1e-5)
