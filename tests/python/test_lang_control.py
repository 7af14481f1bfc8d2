"""Python's statements in kernels. The oracle is Python itself, running the same function on plain numbers."""

import functools
import math
import random
import runpy
from typing import NamedTuple

import numpy as np
import pytest

import tegula as tg
import tegula.lang as tl
from oracle import assert_equal, cases


def branches(n):
    if n < 0:
        kind = -1
    elif n == 0:
        kind = n
    elif 3 <= n < 7 != n + 2:
        kind = 100
    else:
        kind = n * 2
    return kind


def logic(n):
    a = (n > 2 and n % 2 == 0) or not n
    b = n % 3 or n % 5 and 7  # noqa: RUF021
    return (10 if a else 20) + b + (1000 if n > 4 and [1] else 0) + min(n, 3, 5) * max(n, -2) + abs(n) ** 3


def arithmetic(n):
    n //= 2
    n -= 3
    quotient, rest = divmod(n, -3)
    return (quotient << 2) + rest + (n / 2 > -1.75) + (~n & 6 | 1) + (5 - n) % 4


def aliases(n):
    a = b = n
    for _ in range(n):
        a += 2
        a, b = b, a + 1
    return a * 100 + b


def ranges(n):
    total, i = 0, -5
    for i in range(n, -2, -2):
        total += i
    for j in range(0, 9, n - 3 or 1):
        total += j * 10
    for k in range(8, 0, n - 3 or 1):
        total += k * 100
    for k in reversed(range(1, n, 3)):
        total = total * 2 + k
    return total + i


def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def jumps(n):
    total = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        for j in range(i):
            if j * i > 10:
                break
            total += j
        else:
            total += 1000
            if i == 4:
                continue
        if total > 4020:
            break
        total += 1
    else:
        total = -total
    return total


def unrolled_jumps(n):
    total = 0
    for i, weight in enumerate([3, 5, 7, 11]):
        if n > 5:
            if i + n == 8:
                continue
            bonus = 1
        else:
            bonus = 2
        if i == n:
            break
        total += weight * bonus
    return total * 10 + i


def first_factor(n):
    if n < 2:
        return 0, n
    for i in range(2, n):
        if n % i == 0:
            return i, n // i
    return 1, 1


def returns(n):
    a, b = first_factor(n)
    return a * 100 + b


def endless(n):
    k = 0
    while True:
        k += 1
        if k == 2:
            continue
        if k * k > n:
            return k


def walrus(n):
    count = 0
    while (rest := n - count * 3) > 0:
        count += 1
        if count == 3:
            break
    else:
        rest *= 2
    return count * 100 + rest


class Pair(NamedTuple):
    low: int
    high: int


def containers(n):
    pair, table, row = Pair(0, 1), {"sum": 0, "name": "x"}, [1, 2, 3]
    for i in range(n):
        pair = Pair(pair.high, pair.low + pair.high)
        table = {**table, "sum": table["sum"] + i}
        row = [value + i for value in row]
        scratch = []
        scratch.append(i)
    return pair.low + table["sum"] * len(table["name"]) + sum(row)


def closures(n):
    total = 0

    def add(value):
        nonlocal total
        if value % 2:
            total += value
            return
        total -= 1

    for i in range(n):
        add(i)
    halve, negate = (lambda x: x // 2 if x > 0 else x), (lambda x: -x if x > 3 else x)
    return halve(total) * 100 + negate(total)


def widening(n):
    a = b = 0
    for _ in range(n):
        a = a + b
        b = b + 0.5
    return a * 2


class Limiter:
    def __call__(self, x, top):
        return top if x > top else x


class Clamp(Limiter):
    def __call__(self, x, top):
        if x < 0:
            return 0
        return super().__call__(x, top)


def power(n, exponent):
    return 1 if exponent == 0 else n * power(n, exponent - 1) if n != 2 else -1


def callables(n):
    return functools.partial(Clamp(), top=6)(n) + power(n, 3)


def assigns_in_order(n):
    row, plain = tl.zeros(3, tg.int32) + n % 3 if isinstance(n, tl.Tile) else [n % 3] * 3, [1, 2]

    def replace():
        nonlocal plain
        plain = [3, 4]
        return 5

    row[0], row[row[0]] = 2, 7
    plain[0] = replace()
    return row[0] + row[1] * 10 + row[2] * 100 + plain[0] * 1000 + plain[1] * 10000


def changes_what_it_alone_holds(n):
    row = first = [n, 1]
    pairs = enumerate([4, 5, first[1]])
    for i in range(n):
        row = [value + i for value in row]
    for i, weight in pairs:
        if i > n:
            break
        n += weight
    row[1] += n
    row.append(2)
    return row[0] + row[1] * row[2]


PROGRAMS = [branches, logic, arithmetic, aliases, ranges, collatz, jumps, unrolled_jumps, returns, endless, walrus]
PROGRAMS += [containers, closures, widening, callables, assigns_in_order, changes_what_it_alone_holds]


@tl.kernel
def tabulate(x, y, programs):
    i = tl.block_id(0)
    for row, program in enumerate(programs):
        y[row, i] = program(x[i])


def assert_as_in_python(programs, device):
    inputs = range(-3, 14)
    x = tg.asarray(inputs, tg.int32, device)
    (y,) = tg.launch(tabulate, len(inputs), x, tg.out((len(programs), len(inputs)), tg.int32), programs)
    assert y.tolist() == [[program(n) for n in inputs] for program in programs]


@cases("program", PROGRAMS)
def test_a_function_does_what_it_does_in_python(program):
    assert_as_in_python([program], "cpu")


def test_every_device_agrees_with_python(device):
    assert_as_in_python(PROGRAMS, device)


def random_block(draw, depth, in_loop):
    """Lines of Python on the variables a, b and c, of which only a starts as a tile."""

    def value():
        return draw.choice(["a", "b", "c", "1", "2", "n"])

    def test():
        simple = f"({value()} + {value()}) % 3 {draw.choice(['==', '!=', '<'])} 1"
        return f"{simple} {draw.choice(['and', 'or', 'and not'])} {test()}" if draw.random() < 0.3 else simple

    def suite(head, loops, *first):
        return [head, *("    " + line for line in [*first, *random_block(draw, depth - 1, loops)])]

    lines = []
    for _ in range(draw.randint(1, 3)):
        kind = draw.choice(["assign", "jump", *["if", "for", "while"] * (depth > 0)])
        if kind == "assign":
            lines.append(f"{draw.choice('abc')} = ({value()} * 3 + ({value()} if {test()} else {value()})) % 101")
        elif kind == "jump":
            lines += [f"if {test()}:", "    " + draw.choice(["return a - b", *["break", "continue"] * 2 * in_loop])]
        else:
            if kind == "if":
                lines += suite(f"if {test()}:", in_loop)
            elif kind == "for":
                lines += suite(f"for {draw.choice('bc_')} in range({value()} % 3):", True)
            else:
                head = f"while {draw.choice(['True', test()])}:"
                lines += [f"w{depth} = 0", *suite(head, True, f"w{depth} += 1", f"if w{depth} > n % 3: break")]
            lines += suite("else:", in_loop) if draw.random() < 0.4 else []
    return lines


@cases("seed", range(40))
def test_a_random_function_does_what_it_does_in_python(seed, tmp_path):
    lines = ["a, b, c = n, 0, 1", *random_block(random.Random(seed), 2, False), "return a + 101 * b + 10201 * c"]
    (tmp_path / "drawn.py").write_text("\n    ".join(["def program(n):", *lines]))
    assert_as_in_python([runpy.run_path(str(tmp_path / "drawn.py"))["program"]], "cpu")


def test_a_number_takes_the_type_of_what_a_loop_gives_it(device):
    @tl.kernel
    def fold(x, y, z):
        top, digest, size = -math.inf, 0, 4
        for i in tl.range(0, 12, 4):
            top = tl.maximum(top, x[i : i + 4])
            digest = (digest * 33 + tl.bitcast(x[i], tg.uint32)) >> 1
            if x.ndim == 2:
                size = 8
        assert (top.dtype, top.shape, digest.dtype, size) == (tg.float32, (4,), tg.uint32, 4)
        y[:size] = top
        z[()] = digest

    a = -np.arange(12, dtype=np.float32) * [1, -1, 1, 1, 1, 1, -1, 1, -1, 1, 1, 1] - 20
    y, z = tg.launch(fold, 1, tg.asarray(a, tg.float32, device), tg.out(4, tg.float32), tg.out((), tg.uint32))
    assert y.tolist() == a.reshape(3, 4).max(0).tolist()
    bits = a.astype(np.float32).view(np.uint32)[::4].tolist()
    assert z.item() == functools.reduce(lambda digest, word: (digest * 33 + word) % 2**32 >> 1, bits, 0)


@cases("start", [np.int64(-(2**40)), np.uint32(2**32 - 9)])
def test_a_loop_counts_beyond_the_index_dtype(device, start):
    @tl.kernel
    def count(x, y):
        for i in range(x[0], x[0] + 8, 3):
            y[0] += i
        for i in range(x[0] + 8, x[0], -1):
            if i % 4 == 0:
                break
            y[1] += i

    (y,) = tg.launch(count, 1, tg.asarray(np.array([start]), device=device), tg.out(2, tg.int64, 0))
    first = int(start)
    assert y.tolist() == [3 * first + 9, sum(range(first + 8, (first + 8) // 4 * 4, -1))]


@cases("dtype", [tg.uint8, tg.uint32, tg.int8])
def test_a_reversed_range_does_not_wrap(dtype):
    @tl.kernel
    def count(x, y):
        for row, bounds in enumerate([(x[0],), (x[0], x[1]), (x[0], x[2], x[1])]):
            for i in reversed(range(*bounds)):
                y[row] = y[row] * 2 + i + 1
                if i > 127:
                    break

    (y,) = tg.launch(count, 1, tg.asarray([0, 50, 127], dtype, "cpu"), tg.out(3, tg.int64, 0))
    assert y.tolist() == [0, 49 * 2**50 + 1, 101 * 4 + 51 * 2 + 1]


def test_numbers_in_min_and_max_are_not_rounded_before_they_meet_a_tile():
    x = tg.asarray([1], tg.float64, "cpu")
    assert tg.launch(lambda x, y: tl.store(y, 0, min(0.2, 0.1, x[0])), 1, x, tg.out(1, tg.float64))[0].item() == 0.1


def test_powers_of_integers_are_exact():
    @tl.kernel
    def powers(x, y):
        for row, value in enumerate([3 ** x[:2], x[:2] ** x[1], tl.pow(x[:2], 7), tl.round(x[:2] ** -1 * 38)]):
            y[row, :2] = value

    def run(*values):
        return tg.launch(powers, 1, tg.asarray(values, tg.int32, "cpu"), tg.out((4, 2), tg.int32))[0].tolist()

    assert run(19, 2) == [[3**19, 9], [361, 4], [19**7, 128], [2, 19]]
    with pytest.raises(tg.Error, match=r"test_lang_control.py:\d+: .*negative integer power"):
        run(-1, 2)


def test_the_right_of_and_runs_only_if_needed(device):
    @tl.kernel
    def count(counts):
        i = tl.block_id(0)
        if i % 2 == 0 and tl.atomic_add(counts[0], 1, return_prev=True) >= 0:
            tl.atomic_add(counts[1], 1)
        _ = i < 3 or tl.atomic_add(counts[2], 1, return_prev=True)

    assert_equal(tg.launch(count, 10, tg.out(3, tg.int32, 0), device=device)[0], [5, 5, 7], tg.int32)


def test_a_block_waits_for_an_earlier_one(device):
    @tl.kernel
    def relay(flags, values):
        i = tl.block_id(0)
        before = 0
        if i > 0:
            flag = flags[i - 1]
            while tl.atomic_load(flag, memory_order="acquire") == 0:
                pass
            before = values[i - 1]
        values[i] = before + i
        tl.atomic_store(flags[i], 1, memory_order="release")

    _, values = tg.launch(relay, 300, tg.out(300, tg.int32, 0), tg.out(300, tg.int32), device=device)
    if device.name.startswith("webgpu"):
        with pytest.raises(tg.Error, match=r"test_lang_control.py:\d+: .*only relaxed atomics between blocks"):
            values.numpy()
    else:
        assert_equal(values, np.arange(300).cumsum(), tg.int32)


def test_a_block_waits_on_a_whole_view(device):
    @tl.kernel
    def wait(flag, done):
        while tl.atomic_load(flag, memory_order="acquire") == 0:
            pass
        done[0] = 7

    flag = tg.ones(1, dtype=tg.int32, device=device)
    assert tg.launch(wait, 1, tg.inout(flag), tg.out(1, tg.int32))[1].tolist() == [7]


def test_assert_and_print_run_on_the_device(device, capfd):
    @tl.kernel
    def report(x, y):
        i = tl.block_id(0)
        assert x[i] < 5, "too large"
        if x[i] < 0:
            print("block", i, "has", x[i : i + 2], "in", [x.shape, "x"])
            tl.print("{} of {}", i, x.shape[0])
        y[i] = 0

    def run(values):
        tg.launch(report, 3, tg.asarray(values, tg.int32, device), tg.out(3, tg.int32))[0].numpy()

    run([1, -2, 3])
    assert capfd.readouterr().out == "block 1 has [-2, 3] in [(3,), 'x']\n1 of 3\n"
    with pytest.raises(tg.Error, match=r"test_lang_control.py:\d+: too large"):
        run([1, 2, 5])
