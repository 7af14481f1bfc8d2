"""A failed check on the device reaches the results that depend on it, and no others."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tegula as tg
from oracle import cases, raises


@pytest.fixture
def pick(device):
    table = tg.asarray([10, 20, 30], tg.int32, device)
    return lambda index: tg.take(table, tg.asarray([index], tg.int32, device))


@cases("together", [False, True])
def test_only_dependants_fail(device, pick, together):
    bad, good, worse = pick(777), pick(1), pick(888)
    after = tg.cumsum(bad)
    for batch in [[bad, good, worse, after]] if together else [bad, good, worse, after]:
        tg.eval(batch)
    assert good.tolist() == [20]
    for x, index in [(worse, 888), (after, 777), (bad, 777)]:
        with raises("out_of_range", f"index {index} "):
            x.tolist()
    tg.synchronize(device)
    assert pick(2).tolist() == [30]


def test_results_that_share_a_launch_keep_apart(device, pick):
    bad, good = pick(777), pick(1)
    tg.eval(bad, good)
    results = [bad * 2, good * 2, pick(888), good + 1]
    assert tg.explain(results).launches < len(results)
    tg.eval(results)
    assert (results[1].item(), results[3].item()) == (40, 21)
    for x, index in [(results[0], 777), (results[2], 888)]:
        with raises("out_of_range", f"index {index} "):
            x.item()


def test_what_is_computed_on_the_way_survives(device):
    doubled = tg.cumsum(tg.ones(3, device=device)) * 2
    with raises("out_of_range", "777"):
        tg.take(doubled, tg.asarray([777], device=device)).tolist()
    assert doubled.tolist() == [2, 4, 6]


def test_each_result_of_a_program_has_its_own_fate(device):
    both = tg.jit(lambda x, i, j: (tg.take(x, i), tg.take(x, j), x + 1))
    x, good, bad = (tg.asarray(values, device=device) for values in ([5, 6], [1], [777]))
    calls = [both(x, good, bad), both(x, bad, good)] * 2 + [both(x, good, good) for _ in range(3)]
    assert [call[2].tolist() for call in calls] == [[6, 7]] * 7
    assert [calls[0][0].item(), calls[1][1].item(), calls[-1][0].item(), calls[-1][1].item()] == [6] * 4
    for spoilt in (calls[0][1], calls[1][0]):
        with raises("out_of_range", "777"):
            spoilt.item()


def test_a_failure_is_remembered_across_more_launches_than_there_are_reports(device):
    take = tg.jit(tg.take)
    x, good = tg.asarray([5, 6], device=device), tg.asarray([1], device=device)
    bad = take(x, tg.asarray([777], device=device))
    results = [take(x, good) for _ in range(4200)]
    assert {results[i].item() for i in (0, 4094, 4095, 4096, -1)} == {6}
    with raises("out_of_range", "777"):
        bad.item()


def test_synchronize_raises_a_threads_own_failure_once(device, pick):
    with ThreadPoolExecutor(1) as other:
        other.submit(lambda: tg.eval(pick(777))).result()
        tg.synchronize(device)
        with raises("out_of_range", "777"):
            other.submit(tg.synchronize, device).result()
        other.submit(tg.synchronize, device).result()


def test_threads_do_not_fail_each_other(pick):
    def work(thread):
        for _ in range(60):
            if thread > 1:
                assert pick(thread % 3).item() == 10 * (thread % 3 + 1)
                continue
            with raises("out_of_range", f"index {700 + thread} "):
                pick(700 + thread).item()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
