"""Large graphs and long runs."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tegula as tg
from oracle import cases


def of(*values):
    return tg.asarray(values, tg.float32, "cpu")


# Each makes a graph of about `nodes` operations, and gives its result and what that should be.


def many_inputs(nodes):
    return sum((of(1) for _ in range(nodes)), of(0)), nodes


def wide(nodes):
    x = of(1)
    return tg.sum(tg.concat([(x + i) - i for i in range(nodes // 5)])), nodes // 5


def diamonds(nodes):
    x = of(1)
    for _ in range(nodes // 3):
        x = tg.maximum(-x, x * x)
    return x, 1


def long_lives(nodes):
    """Each value is a launch of its own, and lives until the second half."""
    values = [of(1, 0)]
    for _ in range(nodes // 10):
        values.append(tg.cumsum(values[-1], 0) * of(1, 0))
    return sum(values[::2] + values[1::2])[0], len(values)


def updates(nodes):
    x = tg.zeros(64, device="cpu")
    for i in range(nodes // 4):
        x = tg.update_slice(x, of(1), (i % 64,))
    return tg.sum(x), 64


@cases("graph", [many_inputs, wide, diamonds, long_lives, updates])
def test_a_huge_graph_takes_linear_time_and_little_stack(graph):
    def seconds(nodes):
        start = time.thread_time()
        result, want = graph(nodes)
        assert result.item() == want
        return time.thread_time() - start

    usual = threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as thread:
            small, large = thread.map(seconds, [10_000, 100_000])
    finally:
        threading.stack_size(usual)
    assert large < 35 * small  # A quadratic pass would make it 100.


def test_changing_shapes_hold_memory_flat():
    # In a process of its own, so that no earlier test has raised the peak.
    script = """
import numpy as np, tegula as tg
def peak():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
def layer(x):
    return tg.sum(tg.tanh(x), -1)
compiled = tg.jit(layer)
for call in range(10_000):
    rows, columns = divmod(call * 7919 % 10_000, 100)
    x = tg.asarray(np.zeros((1 + rows, 1 + columns), np.float32), device="cpu")
    assert not (compiled if call % 2 else layer)(x).numpy().any()
    if call in (4999, 9999):  # By the first, the caches of kernels, programs and traces are full.
        print(peak(), x.device.memory_usage().peak)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    early, late = np.array(output.split(), int).reshape(2, 2)
    assert (late - early < 2 << 20).all(), output
