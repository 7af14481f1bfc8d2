"""Values to and from NumPy and PyTorch."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import tegula as tg
from oracle import (
    INTEGERS,
    assert_equal,
    cases,
    generator,
    integers,
    need,
    normal,
    raises,
)


@cases("dtype", [tg.bool, *INTEGERS, tg.float16, tg.float32, tg.float64])
def test_numpy_round_trip(device, dtype):
    need(device, dtype)
    a = generator().integers(0, 3, (3, 5, 7)).astype(dtype.name)
    for view in [a, a.T[::-2], a[0, 0, 0], a[:, :0], a.astype(a.dtype.newbyteorder())]:
        assert_equal(tg.asarray(view, device=device), view)


def test_a_large_round_trip(device):
    x, a = integers(21_000_003, tg.uint8, device)
    assert np.array_equal(x.numpy(), a)


def test_asarray_copies(device):
    for source in [np.ones(3, np.float32), torch.ones(3, dtype=torch.bfloat16)]:
        x = tg.asarray(source, device=device)
        source[:] = 0
        x.numpy()[:] = 5
        assert x.tolist() == [1, 1, 1]


def test_python_numbers(device):
    assert_equal(tg.asarray([[True], [False]], device=device), [[True], [False]])
    assert_equal(tg.asarray(2**40, device=device), 2**40)
    assert_equal(tg.asarray([1, 0.1], device=device), np.array([1, 0.1], np.float32))
    assert_equal(tg.asarray([1.004, -3], "bfloat16", device), [1.0078125, -3], tg.bfloat16)
    x = tg.asarray([2.5], device=device)
    assert (float(x), int(x), bool(x), np.asarray(x, np.float64).tolist()) == (2.5, 2, True, [2.5])
    assert repr(x) == f"Tensor([2.5], dtype=float32, device='{device.name}')"


def test_pythons_protocols():
    x = tg.asarray([[1, 2], [3, 4]], device="cpu")
    assert (f"{x[0, 1] / 3:.2f}", f"{x}", "abcd"[x[0, 1]], 4 in x, 5 in x) == ("0.67", repr(x), "c", True, False)
    with pytest.raises(TypeError, match="index"):
        range(x[0, 1] / 1)


def test_pickles_and_copies(device):
    x, a = normal((3, 2), tg.bfloat16, device)
    for ours, want in [(x, a), (x[:0], a[:0])]:
        assert_equal(pickle.loads(pickle.dumps(ours)), want, tg.bfloat16)
    for twin in [copy.copy(x), copy.deepcopy(x)]:
        assert twin.device == device
        assert_equal(twin, a, tg.bfloat16)


def test_moves_between_devices(device):
    x, a = normal((4, 5), tg.bfloat16, tg.device("cpu"))
    moved = x.T.to_device(device)
    assert moved.device == device
    assert_equal(tg.asarray(-moved, device="cpu"), -a.T, tg.bfloat16)


@cases("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_dlpack_shares_strided_memory_both_ways(place, dtype):
    theirs = (torch.arange(60, device=place) % 7).to(dtype).reshape(6, 10)[1:, 1::3].T
    ours = tg.from_dlpack(theirs)
    assert (ours.device.name, ours.tolist()) == (place, theirs.tolist())
    back = torch.from_dlpack(ours)
    assert (back.data_ptr(), back.stride(), back.dtype) == (theirs.data_ptr(), theirs.stride(), dtype)


def test_any_byte_but_zero_is_a_true_bool(place):
    flags = torch.tensor([0, 1, 2, 255] * 5, dtype=torch.uint8, device=place)
    x, want = tg.from_dlpack(flags.view(torch.bool)), np.array([0, 1, 1, 1] * 5, np.uint8)
    others = tg.asarray(want, tg.bool, x.device)
    assert tg.sum(x).item() == 15
    for same in [x, x & others, tg.sort(x[:, None])[:, 0], tg.take(x, tg.arange(20, device=x.device))]:
        np.testing.assert_array_equal(same.numpy().view(np.uint8), want)
    assert (tg.all(x == others).item(), (x[3] + 1).item()) == (True, 2)


def test_a_negated_view_keeps_its_sign():
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert tg.asarray(negated, device="cpu").tolist() == [-2, -4]
    with raises("invalid_argument", "negated view"):
        tg.from_dlpack(negated)


def test_dlpack_exports_results(device, place):
    x, a = normal((5, 6), tg.float32, device)
    for ours, want in [(x + x, a + a), (x[::-1, 2:], a[::-1, 2:]), (x[0, 0], a[0, 0]), (x[:0], a[:0])]:
        assert torch.from_dlpack(ours).tolist() == want.tolist()
    assert torch.from_dlpack(x.__dlpack__()).tolist() == a.tolist()
    torch.from_dlpack(x.__dlpack__(copy=True)).zero_()
    assert_equal(x, a, tg.float32)


def test_work_on_borrowed_memory_is_enqueued_at_the_call(place):
    theirs = torch.ones(1000, device=place)
    ours = tg.from_dlpack(theirs) * 2
    tg.synchronize(place)
    theirs.zero_()
    assert ours.tolist() == [2] * 1000


def test_dlpack_orders_the_two_libraries(place):
    size = 64 if place == "cpu" else 2048
    theirs = torch.ones(size, size, device=place)
    for _ in range(6):
        ours = tg.from_dlpack(theirs @ theirs / size + 1)
        theirs = torch.from_dlpack(ours @ tg.ones_like(ours) / (2 * size))
    assert (theirs == 1).all()


def test_dlpack_keeps_the_owner_just_long_enough():
    array = np.arange(4.0)
    watcher = weakref.ref(array)
    x = tg.from_dlpack(array)
    del array
    x.__dlpack__()
    assert np.from_dlpack(x).tolist() == [0, 1, 2, 3]
    assert watcher() is not None
    del x
    tg.synchronize("cpu")
    gc.collect()
    assert watcher() is None


def test_any_device_exports_to_the_host(device):
    x = tg.asarray([1, 2], device=device)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]


def test_what_is_no_tensor_is_refused():
    for bad in [["a"], [1j], [None], [2**70]]:
        with raises("unsupported", "asarray"):
            tg.asarray(bad, device="cpu")
    with raises("invalid_argument", "asarray"):
        tg.asarray([[1], [2, 3]], device="cpu")
    with raises("invalid_argument", "from_dlpack.*list"):
        tg.from_dlpack([1])
    with pytest.raises(TypeError):
        np.ones(2) + tg.ones(2, device="cpu")


def test_a_consumer_that_writes_changes_no_other_tensor(place):
    x = tg.asarray([1.0], device=place)
    before, of_view = x * 2 + 1, x[::-1] * 2
    shared = torch.from_dlpack(x)
    after = x * 4
    shared += 5
    assert (before.item(), of_view.item(), after.item()) == (3, 2, 4)
    del shared
    assert tg.explain(x * 2).launches == 1


def test_memory_that_others_use_unseen_is_lent_as_a_copy(place):
    x = tg.asarray([1.0], device=place)
    twins = [x * 2, x * 2]
    tg.eval(twins)
    function = tg.jit(lambda x: (x * 2, x * 2, tg.asarray([2.0], device=place)))
    results = function(x)
    _, pullback = tg.vjp(lambda x: x * x, x)
    for lent in (twins[0], results[0], results[2], x):
        torch.from_dlpack(lent).add_(5)
    ones = tg.ones(1, device=place)
    assert [y.item() for y in (twins[1], results[1], function(ones)[2], *pullback(ones))] == [2] * 4


def test_a_pullback_keeps_the_values_of_its_call(place):
    theirs, factor = torch.full((1,), 3.0, device=place), torch.full((1,), 2.0, device=place)
    w = tg.from_dlpack(factor)
    _, pullback = tg.vjp(lambda x: x[::-1] * x * w, tg.from_dlpack(theirs))
    theirs += 5
    factor += 5
    assert pullback(tg.ones(1, device=place))[0].item() == 12


def test_an_owner_may_overwrite_its_memory_as_soon_as_an_operator_returns(place):
    size = 64 if place == "cpu" else 4096
    theirs = torch.ones(size, size, device=place)
    x = tg.from_dlpack(theirs)
    results = [x @ x for _ in range(5)]
    theirs.zero_()
    assert [tg.min(y).item() for y in results] == [size] * 5
