"""Branches and loops against the same functions with Python's own `if` and `for`, in PyTorch."""

import time

import numpy as np
import pytest
import torch

import tegula as tg
from oracle import assert_close, assert_equal, cases, need_hardware, normal, raises


class Eager:
    """The meaning of each construct."""

    tanh, sin, where = torch.tanh, torch.sin, torch.where

    @staticmethod
    def cond(pred, true_fun, false_fun, *operands):
        return (true_fun if pred else false_fun)(*operands)

    @staticmethod
    def while_loop(test, body, carry):
        while test(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def fori_loop(lower, upper, body, carry):
        for i in range(lower, upper):
            carry = body(i, carry)
        return carry

    @staticmethod
    def scan(f, carry, xs, reverse=False):
        ys = [None] * len(xs)
        for i in sorted(range(len(xs)), reverse=reverse):
            carry, ys[i] = f(carry, xs[i])
        return carry, torch.stack(ys)

    @staticmethod
    def remat(function):
        return function


def recurrent(m, w, xs):
    last, states = m.scan(lambda h, x: (m.tanh(h @ w.T + x),) * 2, xs[0] * 0, xs)
    return states * last


def backwards(m, w, xs):
    (a, b), ys = m.scan(lambda c, x: ((c[1] * 0.5 + x, c[0]), (c[0] * x).sum()), (w[0], w[1]), xs, reverse=True)
    return ys[:, None] + a * b


def counted(m, w, xs):
    return m.fori_loop(1, 4, lambda i, total: m.sin(total) + xs[i] * w[0] * i, 0.0 * w[1])


def branching(m, w, xs):
    return m.cond(xs[0, 0] > 0, lambda x: m.sin(x @ w), lambda x: x, xs)


def nested(m, w, xs):
    def step(h, x):
        inner = m.fori_loop(0, 2, lambda _, y: m.tanh(y @ w + x), h)
        return m.cond(x[0] > 0, lambda: inner, lambda: h * w[0]), inner

    last, ys = m.scan(step, xs[1], xs)
    return ys + last


def recomputed(m, w, xs):
    layer = m.remat(lambda x: m.tanh(x @ w))
    return m.remat(lambda x: layer(layer(x)) * x)(xs)


def converging(m, w, xs):
    return m.while_loop(lambda c: (c[0] ** 2).sum() > 0.1, lambda c: (c[0] * 0.5, c[1] + m.sin(c[0] @ w)), (xs, xs))[1]


DIFFERENTIABLE = [recurrent, backwards, counted, branching, nested, recomputed]
ALL = [*DIFFERENTIABLE, converging]


def operands(device, batch=(), seed=0, size=3):
    """Rows of 3 floats do not start on 16 bytes, and rows of 4 do."""
    made = [normal((*batch, *shape), tg.float32, device, seed) for shape in [(size, size), (5, size)]]
    return [x for x, _ in made], [torch.tensor(x) for _, x in made]


def in_software_only(function, device):
    if function is not nested:
        need_hardware(device)


@cases("function", ALL)
@cases("size", [3, 4])
def test_values(device, function, size):
    if size == 4:
        need_hardware(device)
    compiled = tg.jit(lambda *xs: function(tg, *xs))
    for seed in range(4):
        ours, theirs = operands(device, seed=seed, size=size)
        assert_close(compiled(*ours), function(Eager, *theirs), tg.float32)
    assert_close(function(tg, *ours), function(Eager, *theirs), tg.float32)
    assert compiled.cache_size() == 1


@cases("function", DIFFERENTIABLE)
@cases("wrap", [tg.jit, lambda f: f])
def test_gradients(device, function, wrap):
    in_software_only(function if wrap is tg.jit else None, device)
    for seed in range(3):
        ours, theirs = operands(device, seed=seed)
        got = wrap(tg.grad(lambda *xs: (function(tg, *xs) ** 2).sum(), (0, 1)))(*ours)
        want = torch.func.grad(lambda *xs: (function(Eager, *xs) ** 2).sum(), (0, 1))(*theirs)
        for g, w in zip(got, want, strict=True):
            assert_close(g, w, tg.float32)


@cases("function", ALL)
@cases("argument", [0, 1])
def test_tangents(function, argument):
    (ours, theirs), (our_way, their_way) = operands("cpu"), operands("cpu", seed=1)

    def of_one(m, xs):
        return lambda x: function(m, *xs[:argument], x, *xs[argument + 1 :])

    got = tg.jvp(of_one(tg, ours), (ours[argument],), (our_way[argument],))[1]
    want = torch.func.jvp(of_one(Eager, theirs), (theirs[argument],), (their_way[argument],))[1]
    assert_close(got, want, tg.float32)


@cases("function", DIFFERENTIABLE)
def test_second_derivatives(function):
    def curvature(m, grad, w, xs):
        return grad(lambda w: (grad(lambda w: (function(m, w, xs) ** 2).sum())(w) ** 2).sum())(w)

    for seed in range(2):
        ours, theirs = operands("cpu", seed=seed)
        assert_close(curvature(tg, tg.grad, *ours), curvature(Eager, torch.func.grad, *theirs), tg.float32)


@cases("function", ALL)
@cases("axes", [(0, None), (None, 0), (0, 0)])
@cases("wrap", [tg.jit, lambda f: f])
def test_batches(function, axes, wrap):
    (ours, theirs), (our_one, their_one) = operands("cpu", (6,)), operands("cpu")
    arguments = [one if axis is None else x for x, one, axis in zip(ours, our_one, axes, strict=True)]
    examples = [[one] * 6 if axis is None else x for x, one, axis in zip(theirs, their_one, axes, strict=True)]
    want = torch.stack([function(Eager, *example) for example in zip(*examples, strict=True)])
    assert_close(wrap(tg.vmap(lambda *xs: function(tg, *xs), axes))(*arguments), want, tg.float32)


@cases("function", DIFFERENTIABLE)
def test_batches_and_gradients_in_either_order(function):
    ((_, xs), (_, their_xs)), ((w, _), (their_w, _)) = operands("cpu", (4,)), operands("cpu")
    want = torch.stack([torch.func.grad(lambda w, x: function(Eager, w, x).sum())(their_w, x) for x in their_xs])
    assert_close(tg.vmap(tg.grad(lambda w, x: function(tg, w, x).sum()), (None, 0))(w, xs), want, tg.float32)
    total = tg.grad(lambda w: tg.vmap(lambda x: function(tg, w, x))(xs).sum())(w)
    assert_close(total, want.sum(0), tg.float32)


def test_only_one_arm_runs(device):
    x = tg.arange(4, device=device)
    pick = tg.jit(lambda i: tg.cond(i < 4, lambda: tg.take(x, i[None], axis=0)[0], lambda: -1))
    assert [pick(tg.asarray(i, device=device)).item() for i in (2, 9)] == [2, -1]


def test_a_failed_check_reaches_only_what_depends_on_it(device):
    x = tg.arange(4, device=device)
    total, rows = tg.scan(lambda c, i: (c + i, tg.take(x, i[None], axis=0)), 0, tg.asarray([1, 7, 2], device=device))
    tg.eval(total, rows)
    assert total.item() == 10
    with pytest.raises(tg.Error, match="index 7"):
        rows.numpy()


def test_numbers_take_the_dtype_that_the_body_gives_them():
    xs = tg.ones(3, dtype=tg.float64, device="cpu")
    total, steps = tg.scan(lambda c, x: (c + x, 1), 0.1, xs)
    assert (total.dtype, total.item(), steps.tolist()) == (tg.float64, 3.1, [1, 1, 1])
    assert tg.cond(xs[0] > 0, lambda: 0.1, lambda: xs[0]).item() == 0.1
    assert tg.while_loop(lambda n: n < xs[0] * 40, lambda n: 2 * n, 1).item() == 64


def test_numbers_under_jit():
    x = tg.ones((), device="cpu")
    power = tg.jit(lambda x, a, n, flag: tg.cond(flag, lambda: tg.fori_loop(0, n, lambda _, y: y * a, x), lambda: x))
    assert [power(x, *numbers).item() for numbers in [(2.0, 3, True), (3.0, 3, True), (3.0, 2, False)]] == [8, 27, 1]
    assert tg.grad(lambda a: tg.fori_loop(0, 3, lambda _, y: y * a, x))(2.0).item() == 12


def test_bounds_that_are_tensors():
    total = tg.jit(lambda n: tg.fori_loop(1, n, lambda i, c: c + i, 0))
    assert [total(tg.asarray(n, device="cpu")).item() for n in (5, 101, -3)] == [10, 5050, 0]
    assert tg.vmap(total)(tg.asarray([5, 0, 3], device="cpu")).tolist() == [10, 0, 3]


def test_containers_and_nothing():
    x = tg.arange(3.0, device="cpu")
    carry, ys = tg.scan(lambda c, _: ({"b": c["a"], "a": c["b"]}, None), {"a": x, "b": -x}, length=3)
    assert (carry["a"].tolist(), carry["b"].tolist(), ys) == ([0, -1, -2], [0, 1, 2], None)
    carry, ys = tg.scan(lambda c, x: (c + x, [c, c[:0]]), x, tg.zeros((0, 3), device="cpu"))
    assert (carry.tolist(), ys[0].shape, ys[1].shape) == ([0, 1, 2], (0, 3), (0, 0))


@cases("dtype", [tg.bool, tg.int8, tg.float16, tg.int64])
def test_rows_of_any_dtype_and_layout(device, dtype):
    if dtype != tg.int8:
        need_hardware(device)
    values = (np.arange(35).reshape(5, 7) % 3).astype(dtype.name)
    xs = tg.asarray(values, device=device)
    last, ys = tg.scan(lambda c, x: (x, c[::-1]), xs[:, 0], xs.T[::-1])
    assert_equal(last, values[:, 0])
    assert_equal(ys, np.roll(values.T[::-1], 1, 0)[:, ::-1])


def test_a_loop_changes_no_tensor_from_outside(device):
    x = tg.ones(64, device=device)
    tg.eval(x)
    a, b = tg.jit(lambda x: tg.fori_loop(0, 3, lambda _, c: (c[0] + x, c[1] * 2), (x, x)), donate=[0])(x * 1)
    c = tg.fori_loop(0, 3, lambda _, c: c + x, x)
    assert [y[0].item() for y in (a, b, c, x)] == [4, 8, 4, 1]


def test_a_pullback_keeps_what_its_loop_has_captured():
    shared = torch.full((2, 2), 2.0)
    w, x = tg.from_dlpack(shared), tg.ones(2, device="cpu")
    _, pullback = tg.vjp(lambda x: tg.fori_loop(0, 2, lambda _, y: y * w.T[0], x), x)
    shared.zero_()
    assert pullback(x)[0].tolist() == [4, 4]


def test_the_steps_of_half_precision_gradients_are_summed_in_float32():
    w = tg.ones((), dtype=tg.bfloat16, device="cpu")
    xs = tg.ones(1024, dtype=tg.bfloat16, device="cpu")
    assert tg.grad(lambda w: tg.scan(lambda c, x: (c, x * w), None, xs)[1].sum())(w).item() == 1024


def test_the_gradient_of_a_long_recurrence_compiles_as_fast_as_that_of_a_short_one():
    gradient = tg.jit(tg.grad(lambda w, xs: recurrent(tg, w, xs)[-1].sum()))

    def explained(steps):
        arguments = tg.zeros((32, 32), device="cpu"), tg.zeros((steps, 32), device="cpu")
        began = time.process_time()
        return gradient.explain(*arguments).launches, time.process_time() - began

    (short, short_time), (long, long_time) = (min(explained(steps) for _ in range(5)) for steps in (10, 10_000))
    assert long <= short + 1
    assert long_time < 3 * short_time


def test_remat_cuts_the_peak_of_activations():
    def peak(wrap, limit):
        device = tg.device("cpu", memory_limit=limit)  # One of its own.
        weights, x = tg.ones((24, 2, 16, 64), device=device), tg.ones((2048, 16), device=device)

        def loss(weights):
            y = x
            for layer in weights:
                y = wrap(lambda y, w: y + tg.gelu(y @ w[0]) @ w[1].T / 1e3)(y, layer)
            return y.sum()

        tg.eval(weights, x)
        tg.jit(tg.grad(loss))(weights).numpy()
        return device.memory_usage().peak

    assert peak(tg.remat, 2**30 + 1) < peak(lambda f: f, 2**30 + 2) / 3


def test_python_cannot_branch_on_a_traced_tensor():
    with raises("invalid_argument", "use cond"):
        tg.jit(lambda x: x if x > 0 else -x)(tg.ones((), device="cpu"))


@cases(
    ("call", "message"),
    [
        (lambda x: tg.cond(x, lambda: x, lambda: x), r"predicate must be one value, not float32\[3\]"),
        (lambda x: tg.cond(x[0], lambda: x, lambda: x[0]), r"float32\[3\] where the other gives float32\[\]"),
        (lambda x: tg.cond(x[0], lambda: (x,), lambda: x), "cond: the trees differ"),
        (lambda x: tg.cond(x[0], lambda: "a", lambda: "b"), "'a' where the other has 'b'"),
        (lambda x: tg.while_loop(lambda c: c[0] > 0, lambda c: c > 0, x), r"starts as float32\[3\], but .* bool\[3\]"),
        (lambda x: tg.fori_loop(0, 2.5, lambda i, c: c, x), "fori_loop"),
        (lambda x: tg.scan(lambda c, x: c, x, x), "must give a pair"),
        (lambda x: tg.scan(lambda c, x: (c, x), x, (x, x[1:])), r"3 steps, but a tensor of shape \[2\]"),
        (lambda x: tg.scan(lambda c, x: (c, x), x), "or a length"),
        (tg.grad(lambda x: tg.while_loop(lambda c: c[0] > 1, tg.sin, x).sum()), "while_loop has no gradient"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(tg.Error, match=message):
        call(tg.ones(3, device="cpu"))
