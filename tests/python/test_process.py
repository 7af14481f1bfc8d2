"""Ctrl-C, forks, the exit, and memory that must not pile up."""

import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest

import tegula as tg
from child import run
from oracle import cases


@pytest.fixture
def name(device, request):
    if "baseline" in request.node.callspec.params["device"]:
        pytest.skip("the same code as without baseline")
    return device.name


def test_ctrl_c_ends_a_chain_of_products(name):
    run(
        """
        size, length = (1024, 600) if device.name == "cpu" else (256, 600) if device.target.emulated else (8192, 150)
        w = tg.asarray(np.eye(size, dtype=np.float32), device=device)

        def chain(x, length):
            for _ in range(length):
                x = x @ w
            return x

        tg.sum(chain(w * 2, 3)).item()
        long = tg.sum(chain(tg.asarray(np.ones((size, size), np.float32), device=device), length))
        assert delay_of_interrupt(long.item, after=1) < 1
        assert tg.sum(chain(w * 2, 3)).item() == 2 * size
        """,
        name,
    )


def test_ctrl_c_ends_one_long_launch():
    run("""
        x = tg.broadcast_to(tg.asarray(np.ones((1, 1 << 14), np.float32), device=device), (1 << 14, 1 << 14))
        assert delay_of_interrupt(lambda: tg.sum(x @ x.T).item()) < 1
        """)


def test_an_interrupted_result_can_be_read_afterwards():
    run("""
        w = tg.asarray(np.eye(1024, dtype=np.float32), device=device)
        x = tg.asarray(np.ones((1024, 1024), np.float32), device=device)
        for _ in range(100):
            x = (x + 1) @ w
        delay_of_interrupt(x.numpy, after=0.2)
        assert (x.numpy() == 101).all()
        """)


def test_ctrl_c_ends_an_onnx_loop(name):
    run(
        """
        import onnx.parser
        model = onnx.parser.parse_model('''
            <ir_version: 8, opset_import: ["": 17]>
            count (int64 n, float[1] x) => (float[1] y) {
              y = Loop (n, "", x) <body = step (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
                on = Identity (go)
                b = Neg (a)
              }>
            }''')
        model, x = tg.onnx.load(model.SerializeToString(), device=device), np.ones(1, np.float32)
        assert model(n=np.int64(2), x=x)["y"].item() == 1
        assert delay_of_interrupt(lambda: model(n=np.int64(10**12), x=x)) < 1
        assert model(n=np.int64(3), x=x)["y"].item() == -1
        """,
        name,
    )


def test_another_signal_may_have_ctrl_cs_handler():
    run("""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        x = tg.broadcast_to(tg.asarray(np.ones((1, 1 << 14), np.float32), device=device), (1 << 14, 1 << 14))
        assert delay_of_interrupt(lambda: tg.sum(x @ x.T).item(), number=signal.SIGTERM) < 1
        """)


def test_a_handler_that_does_not_raise_lets_the_work_finish():
    run("""
        heard = []
        signal.signal(signal.SIGINT, lambda *_: heard.append(tg.ones(1, device=device).item()))
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        x = tg.asarray(np.eye(3072, dtype=np.float32), device=device)
        assert tg.sum(x @ x @ x).item() == 3072
        time.sleep(0.2)
        assert heard == [1]
        """)


@cases(
    "work",
    [
        "(x @ x).numpy()",
        "tg.jit(lambda x, n: tg.grad(lambda x: tg.sum(x * x * (n + 1)))(x))(x, 2).tolist()",
    ],
)
def test_python_exits_while_daemon_threads_compute(name, work):
    script = f"""
        x = tg.asarray(np.ones((128, 128), np.float32), device=device)
        for _ in range(3):
            keep_computing(lambda: {work})
        time.sleep(0.5)
        """
    assert run(script, name) == ""


def test_an_exit_handler_may_still_use_a_thread():
    script = """
        import atexit, sys, threading
        def finish():
            go.set()
            worker.join()
        atexit.register(finish)
        import tegula as tg
        go = threading.Event()
        worker = threading.Thread(target=lambda: go.wait() and print(tg.ones(1, device="cpu").item()), daemon=True)
        worker.start()
        """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], timeout=60) == b"1.0\n"


def test_a_forked_child_has_the_cpu_and_is_refused_the_gpu(name):
    run(
        """
        x, on_cpu = (tg.asarray(np.ones((128, 128), np.float32), device=each) for each in (device, "cpu"))
        square = tg.jit(lambda x: tg.sum(x @ x))
        square(x).item()
        for each in (x, on_cpu):
            keep_computing(lambda each=each: square(each).item())
        for _ in range(5):
            time.sleep(0.02)
            if os.fork() == 0:
                signal.alarm(20)
                assert square(on_cpu).item() == tg.sum(on_cpu @ on_cpu).item() == 128**3
                uses = [x.numpy, lambda: square(x).item(), lambda: tg.exp(x).numpy(), lambda: tg.synchronize(device)]
                uses.append(lambda: tg.device(device.name, threads=1))
                for use in uses if device.name != "cpu" else []:
                    try:
                        use()
                    except tg.Error as error:
                        assert "fork" in str(error), error
                    else:
                        raise AssertionError("the GPU was used")
                sys.exit(0)
            assert os.wait()[1] == 0
        assert square(x).item() == 128**3
        """,
        name,
    )


def test_a_fork_does_not_wait_for_a_function_that_is_being_traced():
    run("""
        x, forked, inside = tg.ones(1, device=device), threading.Event(), threading.Semaphore(0)

        def wait(x):
            inside.release()
            forked.wait()
            return tg.sum(x)

        for transform in (tg.jit, tg.grad):
            threading.Thread(target=transform(wait), args=[x]).start()
            inside.acquire()
        if os.fork() == 0:
            os._exit(int((x + 1).item() != 2))
        forked.set()
        assert os.wait()[1] == 0
        """)


@cases("pattern", ["sum", "list", "jit"])
def test_results_that_nobody_reads_do_not_hold_their_inputs(device, pattern, request):
    baseline = "baseline" in request.node.callspec.params["device"]
    limited = tg.device(device.name, baseline=baseline, memory_limit=100 << 20)
    data, double = np.ones(1 << 18, np.float32), tg.jit(lambda x: x + x)
    total, means, stored = 0, [], tg.asarray(data, device=limited)
    for _ in range(300):
        mean = tg.mean(double(stored) / 2 if pattern == "jit" else tg.asarray(data, device=limited))
        if pattern == "list":
            means.append(mean)
        else:
            total = total + mean
    assert (sum(mean.item() for mean in means) if means else total.item()) == 300


def test_a_long_recipe_is_not_kept_whole():
    x = tg.zeros(1, device="cpu")
    for _ in range(30_000):
        x = x + 1
    assert tg.explain(x).graph.count("add") < 20_000
    assert x.item() == 30_000


def test_a_thread_that_compiles_holds_up_no_other():
    x = tg.asarray(np.ones((8, 8), np.float32), device="cpu")
    (x + 1).numpy()
    long = x
    for step in range(500):  # Too few to be computed early.
        long = tg.softmax(long @ x + step)
    span, calls = [], []

    def compile_it():
        span.append(time.monotonic())
        tg.eval(long)
        span.append(time.monotonic())

    compiling = threading.Thread(target=compile_it)
    compiling.start()
    while compiling.is_alive():
        (x + 1).numpy()
        calls.append(time.monotonic())
    shares = (np.array(calls) - span[0]) / (span[1] - span[0])
    assert ((shares > 0.25) & (shares < 0.75)).any()
