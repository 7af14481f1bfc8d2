"""What cannot be recorded is refused at the line that is marked with the start of the message."""

import contextlib
import importlib
import inspect
import math
import random
import re
import types

import numpy as np
import pytest

import tegula as tg
import tegula.lang as tl
from oracle import cases, raises

COUNT = 0
TABLE = np.arange(4)


def appends(x, y):
    parts = []
    for i in range(x.shape[0]):
        parts.append(x[i])  # 'parts' is changed under a for


def updates_a_copy(x, y):
    row = y[0:4]
    for i in range(x.shape[0]):
        row += x[i]  # this updates a tile that was loaded, not its view


def sets_an_item_of_a_copy(x, y):
    row = y[0:4]
    row[1] += x[0]  # this updates a tile that was loaded, not its view


def sets_an_item(x, y):
    sums = [x[0], x[1]]
    for i in range(x.shape[0]):
        sums[0] += x[i]  # 'sums' is changed


def extends_in_place(x, y):
    parts = [1]
    if x[0] > 0:
        parts += [2]  # 'parts' is changed


def sets_an_attribute(x, y):
    state = types.SimpleNamespace(inner=types.SimpleNamespace(total=0))
    while x[0] > 0:
        state.inner.total += 1  # 'state' is changed


def sets_a_global(x, y):
    global COUNT
    if x[0] > 0:
        COUNT += 1  # 'COUNT' is changed


def mutates_in_a_helper(x, y):
    def note(table):
        table["seen"] = True  # 'seen' is changed
        return 1

    seen = {}
    y[0] = x[0] > 0 and note(seen)


def mutates_before_a_break(x, y):
    for group in [[], []]:
        group.append(1)  # 'the loop's item' is changed
        if x[0] > 0:
            break


def advances_an_iterator(x, y):
    weights = iter([1, 2, 3])
    for i in range(x.shape[0]):
        y[i] = next(weights)  # 'weights' is changed


def advances_an_iterator_of_tiles(x, y):
    pairs = enumerate([x[0], x[1]])
    for i in range(x.shape[0]):
        y[i] = next(pairs)[1]  # 'pairs' is changed


def advances_a_generator(x, y):
    def weights():
        yield from [1, 2, 3]

    rest = weights()
    next(rest)
    for i in range(x.shape[0]):
        y[i] = next(rest)  # 'rest' is changed


def resumes_an_iterator(x, y):
    weights = iter([1, 2, 3])
    for i, weight in enumerate(weights):
        if weight > x[i]:
            break
    y[0] = sum(weights)  # 'weights' is an iterator whose loop the device may have left early


def makes_a_global(x, y):
    global SEEN
    if x[0] > 0:
        SEEN = True  # 'globals()' is changed


def makes_a_class_attribute(x, y):
    class State:
        pass

    if x[0] > 0:
        State.seen = True  # 'State' is changed


def changes_a_picked_list(x, y):
    evens, odds = [0], [0]
    picked = odds if x[0] % 2 else evens
    picked[0] += 1  # whether another name shares this list is decided on the device
    y[0] = odds[0]


def changes_what_a_loop_may_have_kept(x, y):
    best = first = {"at": 0}
    for i in range(x[0]):
        best = {"at": i}
    first["at"] = -1  # whether another name shares this dict
    y[0] = best["at"]


def asks_which_list(x, y):
    evens, odds = [0], [1]
    y[0] = (odds if x[0] % 2 else evens) is odds  # whether these two are one object


def asks_for_two_flags(x, y):
    y[0] = (x[0] > 0) is (x[1] > 0)  # a tile has no value until the kernel runs, so `is`


def chains_an_identity(x, y):
    y[0] = (x[0] > 0) is True is not None  # a tile has no value until the kernel runs, so `is`


def branches_on_a_range(x, y):
    y[0] = 1 if range(x[0]) else 0  # this range runs on the device


def draws_a_number(x, y):
    for i in range(x.shape[0]):
        y[i] = random.random()  # 'random.random' is changed


def writes_a_host_array(x, y):
    for _ in range(x.shape[0]):
        TABLE[0] += 1  # 'TABLE' is changed


def takes_bool(x, y):
    y[0] = bool(x[0])  # a tile has no value until the kernel runs, so Python cannot take it as its truth


def takes_int(x, y):
    y[0] = [1, 2][x[0]]  # a tile has no value until the kernel runs, so Python cannot take it as an integer


def takes_float(x, y):
    y[0] = math.exp(x[0])  # a tile has no value


def asks_for_an_identity(x, y):
    started = False
    for _ in range(x.shape[0]):
        y[0] += started is not True  # a tile has no value until the kernel runs, so `is`
        started = True


def matches_a_truth(x, y):
    match 1, x[0] > 0:  # a tile has no value until the kernel runs, so `is` and `case`
        case _, True:
            y[0] = 1


def formats(x, y):
    print(f"{x[0]}")  # a tile has no value


def sizes_a_tile(x, y):
    tl.zeros((x.shape[0],), tg.float32)  # a tile has no value


def filters(x, y):
    y[0] = len([i for i in range(3) if x[i] > 0])  # a tile has no value


def comprehends(x, y):
    y[0] = sum(x[i] for i in range(x.shape[0]))  # this range runs on the device


def binds_in_one_branch(x, y):
    if x[0] > 0:
        value = 1
    y[0] = value  # 'value' is bound on only some of the paths


def binds_before_a_break(x, y):
    for i in range(2):
        if x[i] > 0:
            value = 1
        if x[i] > 1:
            break
        value = 2
    y[0] = value  # 'value' is bound on only some of the paths


def binds_after_a_break(x, y):
    for i in range(2):
        if x[i] > 1:
            break
        value = i
    y[0] = value  # 'value' is bound on only some of the paths


def binds_after_a_continue(x, y):
    for i in range(2):
        if x[i] > 1:
            continue
        value = i
    y[0] = value  # 'value' is bound on only some of the paths


def binds_in_a_loop(x, y):
    for i in range(x.shape[0]):
        last = x[i]
    y[0] = last  # 'last' is bound only within a loop


def changes_shape(x, y):
    row = x[:2]
    for _ in range(x.shape[0]):
        row = tl.concat([row, row])  # 'row' is <tile of int32[2]> on one path that leads here and <tile of int32[4]>


def picks_a_view(x, y):
    y[0] = (x if x[0] > 0 else y)[0]  # this expression is <view


def returns_sometimes(x, y):
    def helper():
        if x[0] > 0:  # the result of this function is None on one path that leads here and 1
            return 1

    y[0] = helper()


def branches_on_a_tile(x, y):
    if x[:4] > 0:  # a condition must be a scalar
        pass


def catches(x, y):
    with contextlib.suppress(KeyError):
        if x[0] > 0:  # this region was left before its end
            raise KeyError


def never_ends(x, y):
    while True:  # this loop is unrolled more than
        tl.block_id(0)


def counts_from_the_end(x, y):
    y[0] = x[-1]  # a view does not count from its end


def stores_without_a_length(x, y):
    y[:] = 0  # a store needs a position


def computes_with_a_view(x, y):
    y[0] = x[0] + x[: x[0]]  # expected a tile or a number, not View


def fills_beyond_the_dtype(x, y):
    y[:4] = tl.load(x.reinterpret(tg.uint8), 14, 4, fill=-1)  # the number -1 does not fit in uint8


def writes_an_input(x, y):
    x[0] = 1  # store: the view is an input


def changes_a_parameter(x, y):
    def clear(tile):
        tile[0] = 0  # a tile never changes

    clear(x[:4])


def captures(x, y):
    y[:4] = x[:4] + TABLE  # a kernel cannot capture an array


def mismatches(x, y):
    y[:4] = x[:4] + x[:3]  # add: shapes [4] and [3] do not broadcast


def adds_to_a_value(x, y):
    tl.atomic_add(y[0] + 1, 1)  # atomic_add: works on a view or on its subscript


def mismatches_an_atomic(x, y):
    tl.atomic_add(y[:4], x[:3])  # atomic_add: dst has extents [4] but value has extents [3]


def releases_a_load(x, y):
    tl.atomic_load(y[0], "release")  # atomic_load: a load cannot release


def names_no_order(x, y):
    tl.atomic_add(y[0], 1, memory_order="strong")  # atomic_add: memory_order must be one of


KERNELS = [value for value in list(globals().values()) if inspect.isfunction(value) and value.__module__ == __name__]


def launch(kernel):
    return tg.launch(kernel, 1, tg.ones(4, dtype=tg.int32, device="cpu"), tg.out(4, tg.int32, 0))[0]


@cases("kernel", KERNELS)
def test_the_error_is_at_the_marked_line(kernel):
    lines, first = inspect.getsourcelines(kernel)
    ((number, message),) = [
        (first + i, line.split("  # ")[1].strip()) for i, line in enumerate(lines) if "  # " in line
    ]
    with raises("invalid_argument", "^" + re.escape(f"{__file__}:{number}: {message}")):
        launch(kernel)


def test_an_unknown_order_is_also_a_key_error():
    with pytest.raises(KeyError, match="'strong'"):
        launch(names_no_order)


def test_tiles_stay_in_their_kernel():
    kept = []
    launch(lambda x, y: kept.append(x[0]))
    with raises("invalid_argument", "after the end of the kernel"):
        launch(lambda x, y: tl.store(y, 0, kept[0]))
    with raises("invalid_argument", "outside a kernel"):
        tl.block_id(0)
    with raises("invalid_argument", "returns nothing"):
        launch(lambda x, y: x[0])


def test_without_its_source_a_function_cannot_branch(tmp_path, monkeypatch):
    source = "def plain(x, y):\n    y[0] = x[0] + 1\ndef branching(x, y):\n    if x[0] > 0:\n        y[0] = x[0] + 1\n"
    made = {}
    exec(source, made)
    (tmp_path / "edited.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    edited = vars(importlib.import_module("edited"))
    (tmp_path / "edited.py").write_text(source.replace("+", "-"))
    for functions in [made, edited]:
        assert launch(functions["plain"]).tolist() == [2, 0, 0, 0]
        with raises("invalid_argument", ":4: .*its source is missing, edited"):
            launch(functions["branching"])
