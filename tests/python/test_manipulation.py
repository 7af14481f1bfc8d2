import numpy as np

import tegula as tg
from oracle import (
    assert_close,
    assert_equal,
    cases,
    generator,
    integers,
    normal,
    raises,
)

S = np.s_
WIDTHS = [tg.uint8, tg.int16, tg.int32, tg.int64]

REARRANGEMENTS = {
    "permute": lambda xp, x: xp.permute_dims(x, (2, 0, 1)),
    "reshape_view": lambda xp, x: xp.reshape(x[1:], (-1, 5, 2)),
    "reshape_copy": lambda xp, x: xp.reshape(xp.swapaxes(x, 0, -1), (7, -1)),
    "flip": lambda xp, x: xp.flip(x),
    "broadcast": lambda xp, x: xp.broadcast_to(xp.expand_dims(x[:, 0], 1), (2, 5, 3, 10)),
    "concat": lambda xp, x: xp.concat([x[..., :3], x[..., :0], xp.flip(x, 1), x[..., 9:]], axis=-1),
    "stack": lambda xp, x: xp.stack(xp.split(x, [2, 4], 1)[:2], axis=1),
    "split": lambda xp, x: xp.squeeze(xp.split(x, 5)[3], 0).mT,
}


@cases("dtype", WIDTHS)
@cases("name", REARRANGEMENTS)
def test_rearranging(device, name, dtype):
    x, a = integers((5, 7, 10), dtype, device)
    assert_equal(REARRANGEMENTS[name](tg, x), REARRANGEMENTS[name](np, a))


def test_basic_indexing(device):
    x, a = integers((5, 7, 10), tg.int32, device)
    keys = [
        S[2],
        S[-1, -7, 9],
        S[:, ::2],
        S[..., ::-3],
        S[None, 1:, ..., None, 4],
        S[4:1:-1, 3],
        S[3:3],
        S[-99 : 2**70],
        (),
    ]
    for key in keys:
        assert_equal(x[key], a[key])
    assert [row.shape for row in x] == [(7, 10)] * len(x)
    with raises("out_of_range", "7 is outside an axis of 7"):
        x[0, 7]
    for key in [S[0, 0, 0, 0], S[..., ...], S[::0], S[1.0], S[[0.5]], S[True], S["a"]]:
        with raises("invalid_argument", "index|slice"):
            x[key]


def test_indexing_by_arrays(device):
    x, a = integers((5, 7, 10), tg.int32, device)
    rows = np.array([[4], [-5]])
    keys = [S[[1, -1]], S[:, rows], S[[]], S[rows, [0, -7, 6]], S[rows, ::2, [9, 0]], S[0, :, [3]], S[None, :, 2, rows]]
    for key in keys:
        assert_equal(x[key], a[key])
    assert_equal(x[tg.asarray(rows, device=device)], a[rows])
    assert_equal(tg.jit(lambda x, row: x[row])(x, -2), a[-2])
    with raises("out_of_range", "7 is out of range for an axis of length 7"):
        x[[0], [7]].numpy()
    with raises("unsupported", "mask"):
        x[x > 0]


def test_the_argument_forms_of_numpy():
    x, a = integers((2, 1, 3, 1), tg.int32, "cpu")
    for form in [
        lambda xp, x: xp.squeeze(x),
        lambda xp, x: xp.squeeze(x[None], (0, -1)),
        lambda xp, x: xp.flip(x, (0, 2)),
        lambda xp, x: xp.concat([x, x[0]], axis=None),
        lambda xp, x: xp.broadcast_to(x[0, 0, 0], 4),
        lambda xp, x: x.reshape(3, -1)[xp.newaxis].max(1, keepdims=True),
        lambda xp, x: x.reshape(-1).argmin(),
    ]:
        assert_equal(form(tg, x), form(np, a))
    assert tg.broadcast_shapes(3, (2, 1), (4, 1, 1)) == (4, 2, 3)
    assert tg.result_type(x, tg.uint32, "int8") == tg.int64
    with raises("invalid_argument", "flip: axis -4 is repeated"):
        tg.flip(x, (0, -4))


@cases("dtype", [tg.float32, tg.bfloat16])
def test_a_large_transpose(device, dtype):
    x, a = normal((259, 515), dtype, device)
    assert_equal(tg.contiguous(x.T), a.T, dtype)


def test_more_rows_than_a_grid_has(device):
    x, a = integers((196_608, 3), tg.uint8, device)
    assert_equal(tg.contiguous(x[::-1, :2]), a[::-1, :2])


def test_an_operand_larger_than_a_webgpu_binding(device):
    rows = 33 * 1024
    a = np.zeros((rows, 1024), np.float32)
    a[:, -1] = np.arange(rows)
    x = tg.asarray(a, device=device)
    picked = [0, rows // 2, rows - 1]
    assert_equal(tg.take(x, tg.asarray(picked, device=device), axis=0), a[picked])
    assert_equal(x[:, -1] + 1, a[:, -1] + 1)


def test_creation(device):
    assert_equal(tg.zeros((3, 0), device=device), np.zeros((3, 0), np.float32))
    assert_equal(tg.ones((), dtype=tg.bool, device=device), True)
    assert_equal(tg.full(5, -(2**40), device=device), np.full(5, -(2**40)))
    assert_equal(tg.full_like(tg.zeros(3, dtype=tg.int8, device=device), 7), np.full(3, 7, np.int8))
    assert_equal(tg.arange(1031, device=device), np.arange(1031))
    assert_equal(tg.arange(10, -5, -4, dtype=tg.int32, device=device), np.arange(10, -5, -4, np.int32))
    assert_close(tg.arange(0.5, 3, 0.3, device=device), np.arange(0.5, 3, 0.3), tg.float32)


@cases("dtype", [tg.uint8, tg.int16, tg.int32])
@cases("axis", [None, 0, 1, -1])
def test_take(device, axis, dtype):
    x, a = integers((6, 5, 19), dtype, device)
    picked = generator(axis).integers(-5, 5, (3, 7))
    assert_equal(tg.take(x[::-1], tg.asarray(picked, device=device), axis), np.take(a[::-1], picked, axis))


@cases("axis", [0, -1])
def test_take_along_axis(device, axis):
    x, a = normal((9, 11), tg.bfloat16, device)
    picked = generator(axis).integers(-9, 9, (9, 11), np.int32)
    got = tg.take_along_axis(x, tg.asarray(picked, device=device), axis)
    assert_equal(got, np.take_along_axis(a, picked, axis), tg.bfloat16)


def test_an_index_that_float32_cannot_hold(device):
    a = np.zeros(2**24 + 2, np.uint8)
    a[2**24 + 1] = 9
    assert tg.take(tg.asarray(a, device=device), tg.asarray([2**24, 2**24 + 1], device=device)).tolist() == [0, 9]


@cases("index", [3, -4, 2**32 + 1])
@cases("operator", [tg.take, tg.take_along_axis])
def test_a_bad_index_raises_and_the_device_goes_on(device, operator, index):
    x = tg.asarray([1.0, 2.0, 3.0], device=device)
    with raises("out_of_range", f"{operator.__name__}.*{index}"):
        operator(x, tg.asarray([0, index], device=device)).numpy()
    assert operator(x, tg.asarray([2, -1], device=device)).tolist() == [3, 3]
    assert operator(x, tg.asarray([1, index, -1], device=device), mode="drop").tolist() == [2, 0, 0]


def test_take_from_and_of_nothing(device):
    x = tg.ones((3, 4), device=device)
    assert tg.take(x, tg.zeros(0, dtype=tg.int32, device=device), axis=0).numpy().shape == (0, 4)
    with raises("out_of_range", "take"):
        tg.take(x[:0], tg.asarray([0], device=device), axis=0).numpy()
    with raises("invalid_argument", "take.*float32"):
        tg.take(x, x)


@cases("dtype", [tg.uint8, tg.int16, tg.int32])
def test_update_slice(device, dtype):
    (x, a), (y, b) = integers((4, 9, 7), dtype, device), integers((2, 3, 5), dtype, device)
    want = a.copy()
    want[1:3, 6:9, 1:6] = b
    assert_equal(tg.update_slice(x, y, [1, tg.asarray(6, device=device), 1]), want)
    assert_equal(x, a)
    with raises("out_of_range", "update_slice"):
        tg.update_slice(x, y, [1, tg.asarray(7, device=device), 1]).numpy()


def test_an_update_follows_the_copy_of_its_target(device):
    x, a = normal((2, 3), tg.float32, device)
    assert tg.explain(tg.update_slice(x, -x[:1], [1, 0])).launches == 2
    got = tg.update_slice(x, x[:1] - tg.max(x[:1], -1, keepdims=True), [1, 0])
    assert_close(got, [a[0], a[0] - a[0].max()], tg.float32)
