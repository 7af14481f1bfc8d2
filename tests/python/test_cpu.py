"""What only the CPU does: its paths for large arrays, and results that do not depend on its threads."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import tegula as tg


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape)).standard_normal(shape, dtype=dtype)


def indices(count, rows):
    return np.random.default_rng(0).integers(rows, size=count)


def on_cpu(*arrays, threads=0):
    return [tg.asarray(x, device=tg.device("cpu", threads=threads)) for x in arrays]


def gradient(function):
    return tg.grad(lambda *inputs: tg.sum(tg.sin(function(*inputs))), argnums=1)


SUMS = {
    "whole": (tg.sum, lambda: [normal(700_001)]),
    "columns": (lambda x: tg.sum(x, axis=0), lambda: [normal(3001, 70)]),
    "convolution": (lambda x, w: tg.conv2d(x, w, padding=1), lambda: [normal(1, 300, 5, 5), normal(20, 300, 3, 3)]),
    "product": (tg.matmul, lambda: [normal(250, 300), normal(300, 2000)]),
    "one row": (lambda x, w: x @ w.T, lambda: [normal(1, 320), normal(5000, 320)]),
    "a few rows": (lambda x, w: x @ w.T, lambda: [normal(7, 100), normal(4100, 100)]),
    "experts": (tg.grouped_matmul, lambda: [normal(300, 300), normal(3, 300, 70), indices(300, 3)]),
    "an expert a row": (
        lambda x, w, ids: tg.grouped_matmul(x, w.mT, ids),
        lambda: [normal(2, 64), normal(3, 4200, 64), indices(2, 3)],
    ),
    "scatter": (tg.scatter_add, lambda: [normal(9, dtype=float), indices(10**5, 9), normal(10**5, dtype=float)]),
    "scattered rows": (tg.scatter_add, lambda: [normal(50, 33), indices(5000, 50), normal(5000, 33)]),
    "scattered narrow rows": (tg.scatter_add, lambda: [normal(4000, 8), indices(5000, 50), normal(5000, 8)]),
    "running sums": (tg.cumsum, lambda: [normal(100_001)]),
    "attention": (lambda q, k: tg.attention(q, k, k), lambda: [normal(1, 4, 1, 16), normal(1, 2, 4100, 16)]),
    "gradient of keys": (
        gradient(lambda q, k: tg.attention(q, k, k)),
        lambda: [normal(1, 4, 20, 16), normal(1, 1, 30, 16)],
    ),
    "gradient of filters": (gradient(tg.conv2d), lambda: [normal(4, 4, 40, 40), normal(4, 4, 1, 1)]),
}


@pytest.mark.parametrize("name", SUMS)
def test_threads_change_no_bit(name):
    function, make = SUMS[name]
    arrays = make()
    assert len({function(*on_cpu(*arrays, threads=threads)).numpy().tobytes() for threads in (1, 2, 16, 37)}) == 1


@pytest.mark.parametrize("name", ["convolution", "product", "experts"])
def test_threads_change_no_bit_of_bfloat16(name):
    function, make = SUMS[name]
    arrays = make()

    def compute(threads):
        inputs = [x.astype(tg.bfloat16) if x.dtype == tg.float32 else x for x in on_cpu(*arrays, threads=threads)]
        return function(*inputs).astype(tg.float32).numpy().tobytes()

    assert len({compute(threads) for threads in (1, 2, 37)}) == 1


@pytest.mark.parametrize("shape", [(2053, 2051), (47, 90_001)])
def test_large_reductions_count_each_element_once(shape):
    x = np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)
    x[-1, -1], x[5, 0] = 9, -9
    (ours,) = on_cpu(x)
    for name in ("sum", "max", "min"):
        for axis in (None, 1):
            np.testing.assert_array_equal(getattr(tg, name)(ours, axis=axis).numpy(), getattr(np, name)(x, axis=axis))


@pytest.mark.parametrize("row", [(), (3,), (21,)])
def test_a_scatter_into_a_large_table_drops_what_lies_outside(row):
    rows, count = 40_000, 50_003
    places = indices(count, rows + 2000) - 1000
    updates = np.round(normal(count, *row) * 8)
    want = np.zeros((rows, *row), np.float32)
    got = tg.scatter_add(*on_cpu(want.copy(), places, updates), mode="drop").numpy()
    inside = (places >= 0) & (places < rows)
    np.add.at(want, places[inside], updates[inside])
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("shape", [(4, 4), (7, 18), (37, 9), (64, 67)])
def test_copies_cover_every_edge(shape):
    x = normal(*shape)
    (ours,) = on_cpu(x)
    for view in (lambda x: x.T, lambda x: x[:, ::2], lambda x: x[:, 1::2], lambda x: x[::-1].T):
        np.testing.assert_array_equal((view(ours) + 1).numpy(), view(x) + 1)


def test_rows_that_lie_together_are_taken_as_any_others():
    x = normal(400, 5)
    places = np.concatenate([np.arange(-3, 300), [7, 7, 8, 9, 500], np.arange(390, 404)])
    want = np.where(((places >= 0) & (places < 400))[:, None], x[places % 400], 0)
    rows, columns, picks = on_cpu(x, x.T.copy(), places)
    for table in (rows, columns.T):
        np.testing.assert_array_equal(tg.take(table, picks, axis=0, mode="drop").numpy(), want)


def test_captured_filters_are_laid_out_once():
    x, w = on_cpu(normal(1, 16, 1, 1), normal(24, 16, 3, 3))
    compiled = tg.jit(lambda x: tg.conv2d(x, w, padding=1))
    np.testing.assert_array_equal(compiled(x).numpy(), tg.conv2d(x, w, padding=1).numpy())
    assert [launch.name for launch in tg.profile(lambda: compiled(x)).launches] == ["convolution"]


def test_a_model_loaded_under_jit_lays_out_its_filters_once():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    w = numpy_helper.from_array(normal(240, 16, 3, 3), "w")
    graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)], "", [x], [y], [w])
    contents = helper.make_model(graph).SerializeToString()
    (image,) = on_cpu(normal(1, 16, 1, 1))
    compiled = tg.jit(lambda x: tg.onnx.load(contents, device=x.device)({"x": x})["y"])
    compiled(image)
    assert [launch.name for launch in tg.profile(lambda: compiled(image)).launches] == ["convolution"]


def test_captured_filters_that_another_library_owns_are_read_on_each_call():
    theirs = torch.ones(24, 16, 3, 3)
    w = tg.from_dlpack(theirs)
    x = tg.ones((1, 16, 3, 3), device=w.device)
    compiled = tg.jit(lambda x: tg.conv2d(x, w))
    assert (compiled(x).numpy() == 144).all()
    theirs *= 2
    assert (compiled(x).numpy() == 288).all()
