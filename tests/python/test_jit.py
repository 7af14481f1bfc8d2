import collections
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch.nn.functional as F

import tegula as tg
from oracle import (
    assert_close,
    assert_equal,
    cases,
    in_torch,
    normal,
    raises,
)


def test_replays_with_new_values_and_keeps_old_results(device):
    weight, w = normal((48, 48), tg.float32, device)

    @tg.jit
    def layers(x, gain):
        for _ in range(3):
            x = tg.softmax(x @ weight * gain) + x
        return x

    inputs = [(*normal((5, 48), tg.float32, device, seed), 0.1 * seed) for seed in range(5)]
    results = [layers(x, gain) for x, _, gain in inputs]
    for got, (_, a, gain) in zip(results, inputs, strict=True):
        for _ in range(3):
            a = in_torch(F.softmax)(a @ w * gain, -1) + a
        assert_close(got, a, tg.float32)
    assert layers.cache_size() == 1


def test_nested_containers(device):
    Pair = collections.namedtuple("Pair", "left right")

    @tg.jit
    def combine(tree, *, how):
        left, right = tree["pair"].left, tree["list"][1] * tree["pair"].right
        return {"value": (left + right if how == "add" else left - right,), "same": Pair(left, None), "how": how}

    x = tg.asarray([1, 2], tg.int32, device)
    tree = {"pair": Pair(x, 10), "list": [None, x]}
    added, subtracted = combine(tree, how="add"), combine(tree, how="subtract")
    assert_equal(added["value"][0], [11, 22], tg.int32)
    assert_equal(subtracted["value"][0], [-9, -18], tg.int32)
    assert (added["same"].left.tolist(), added["same"].right, added["how"]) == ([1, 2], None, "add")
    with raises("invalid_argument", "ndarray"):
        combine(np.zeros(2), how="add")


def test_traces_once_for_each_shape_and_forgets(device):
    traced = []
    double = tg.jit(lambda x: traced.append(x.shape) or x * 2, cache_capacity=2)
    for length in [3, 3, 5, 3, 7, 5]:
        assert double(tg.asarray(np.ones(length, np.float32), device=device)).tolist() == [2] * length
    assert traced == [(3,), (5,), (7,), (5,)]
    assert double.cache_size() == 2


def test_fuses_a_product_with_what_follows(device):
    (x, _), (w, _), (b, _) = (normal(shape, tg.float32, device) for shape in [(8, 64), (64, 32), (32,)])
    block = tg.jit(lambda x: tg.gelu(x @ w + b))
    assert block.explain(x).launches == 1
    assert "matmul" in str(tg.explain(x @ w))
    for emit, words in [("tile", "store"), ("cuda", "__global__"), ("wgsl", "@compute"), ("spirv", "OpEntryPoint")]:
        assert words in block.explain(x, emit=emit).kernels[0].source


def test_a_donated_cache_is_updated_in_place(device):
    append = tg.jit(lambda cache, row, at: tg.update_slice(cache, row, [at, 0]), donate=[0])
    cache = tg.asarray(np.zeros((4096, 64), np.float32), device=device)
    row = tg.asarray(np.ones((1, 64), np.float32), device=device)
    before = device.memory_usage().current
    for at in range(4):
        cache, old = append(cache, row, at), cache
    assert device.memory_usage().current - before < cache.nbytes
    assert cache.numpy().sum(1).tolist() == [64] * 4 + [0] * 4092
    with pytest.raises(tg.Error, match="donated"):
        old.numpy()


@cases(
    ("function", "in_place"),
    [
        (lambda x, y: x * 2 + y, True),
        (lambda x, y: x - x.max(axis=1, keepdims=True), True),
        (lambda x, y: (x @ y) @ y, True),
        (lambda x, y: x + x.T, False),
        (lambda x, y: x[::-1] + y, False),
        (lambda x, y: x - x[0], False),
        (lambda x, y: x @ y, False),
    ],
)
def test_a_result_takes_donated_memory_only_where_that_is_safe(function, in_place):
    device = tg.device("cpu", checked=True)
    (x, a), (y, b) = (normal((160, 160), tg.float32, device, seed) for seed in range(2))
    address = np.from_dlpack(x).ctypes.data
    got = tg.jit(function, donate=[0])(x, y)
    assert_close(got, function(a, b), tg.float32)
    assert (np.from_dlpack(got).ctypes.data == address) == in_place


def test_donated_memory_waits_for_its_last_reader(device):
    (x, a), (y, b) = (normal((3, 100), tg.float32, device, seed) for seed in range(2))
    first, second = tg.jit(lambda x, y: (x + 1, y * x), donate=[0, 1])(x, y)
    assert_close(first, a + 1, tg.float32)
    assert_close(second, b * a, tg.float32)


def test_donation_spares_other_holders(device):
    x = tg.asarray([1.0, 2.0], device=device)
    view = x[::-1]
    assert tg.jit(lambda x, y: tg.update_slice(x, y[1:], [0]), donate=[0])(x, x).tolist() == [2, 2]
    assert view.tolist() == [2, 1]


def test_a_donated_view_that_is_still_held_keeps_its_strides(device):
    x, a = normal((2, 3), tg.float32, device)
    clear_first = tg.jit(lambda view: tg.update_slice(view.T, tg.zeros_like(view[:1, :1]), [0, 0]), donate=[0])
    assert_equal(clear_first(x.T), a * [[0, 1, 1], [1, 1, 1]], tg.float32)
    assert_equal(x, a, tg.float32)


def test_a_replay_raises_index_errors(device):
    x, a = normal((4, 8), tg.float32, device)
    pick = tg.jit(lambda index: tg.sum(tg.take(x @ x.T, index, axis=0) @ x))
    for index in [0, 1, 2, 9, 3]:
        if index < 4:
            terms = (a @ a.T)[index] @ a
            assert_close(pick(tg.asarray([index], device=device)), terms.sum(), tg.float32, abs(terms).sum())
            continue
        with raises("out_of_range", "take.*9"):
            pick(tg.asarray([index], device=device)).item()


def test_errors_in_the_function_pass_through(device):
    x = tg.ones(2, device=device)
    with pytest.raises(ZeroDivisionError):
        tg.jit(lambda x: 1 // 0, donate=[0])(x)
    with raises("invalid_argument", "jit"):
        tg.jit(lambda x: x.numpy())(x)
    assert tg.jit(repr)(x).startswith("Tensor(<shape [2]>")
    assert tg.jit(lambda x: tg.jit(tg.negative)(x) + 3)(x).tolist() == [2, 2]


def test_an_error_before_the_first_launch_spares_what_was_donated(device):
    limited = tg.device(device.name, memory_limit=1 << 20)
    step = tg.jit(lambda x, batch, n: (x + n, batch * 2), donate=[0])
    x, one = tg.asarray(np.arange(64), tg.int8, limited), tg.ones(1, device=limited)
    spoilt = tg.take(one, tg.asarray([7], device=limited))
    with raises("out_of_range", "take"):
        spoilt.numpy()
    for code, words, batch, n in [
        ("out_of_memory", "limit", tg.broadcast_to(one, 1 << 20), 1),
        ("invalid_argument", "different devices", tg.ones(1, device=device), 1),
        ("invalid_argument", "300 does not fit", one, 300),
        ("out_of_range", "work that failed", spoilt, 1),
    ]:
        with raises(code, words):
            step(x, batch, n)
        assert x.tolist() == list(range(64))
    assert step(x, one, 1)[0].tolist() == list(range(1, 65))


def test_named_tuples_of_one_name_are_told_apart():
    difference = tg.jit(lambda pair: pair.left - pair.right)
    for fields in ("left right", "right left"):
        pair = collections.namedtuple("Pair", fields)(left=tg.full(1, 5, device="cpu"), right=tg.ones(1, device="cpu"))
        assert difference(pair).item() == 4


def test_threads_share_a_function(device):
    x, a = normal((16, 16), tg.float32, device)
    scaled = tg.jit(lambda x, gain: (x * gain) @ x @ x @ x)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda gain: assert_close(scaled(x, gain), gain * a @ a @ a @ a, tg.float32), range(1, 25)))
