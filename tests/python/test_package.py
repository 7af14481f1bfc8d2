"""The Python package itself: importing it, its devices and its errors."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import tegula as tg
from oracle import cases, raises


def test_a_copy_of_the_package_is_a_quiet_guest(tmp_path):
    package = shutil.copytree(Path(tg.__file__).parent, tmp_path / "tegula")
    script = f"""
import tegula as tg
assert tg.__file__.startswith({str(package)!r})
kept = tg.arange(4, device="cpu") * 2
assert kept.tolist() == [0, 2, 4, 6]
assert "torch" not in __import__("sys").modules
maps = open("/proc/self/maps").read()
assert not any(driver in maps for driver in ["libcuda", "libnvrtc", "libvulkan"])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert "def attention(" in (package / "_core" / "__init__.pyi").read_text()


def test_devices():
    assert tg.device("cpu") in tg.devices()
    assert tg.zeros(1).device == tg.device() == tg.devices()[0]
    assert len({tg.device("cpu"), tg.device("cpu:0"), tg.device("cpu", threads=1)}) == 2
    assert repr(tg.device("cpu", threads=1)) == "tegula.device('cpu', threads=1)"
    assert all(missing.reason for missing in tg.missing_backends())
    with raises("invalid_argument", "'tpu'"):
        tg.zeros(1, device="tpu")
    with raises("unavailable", "cuda:99"):
        tg.zeros(1, device="cuda:99")


@cases("name", ["int8", np.int8, np.dtype("int8"), tg.int8])
def test_a_dtype_may_be_named(name):
    dtype = tg.zeros(1, dtype=name, device="cpu").dtype
    assert (dtype is tg.int8, str(dtype), repr(dtype), dtype.itemsize) == (True, "int8", "tegula.int8", 1)


def test_running_out_of_memory_leaves_the_device_working(device):
    huge = tg.arange(2**45, device=device)
    can_be_bound = huge.nbytes <= device.target.max_binding_bytes
    with raises("out_of_memory", "bytes") if can_be_bound else raises("unsupported", "bindings"):
        tg.eval(tg.contiguous(huge))
    assert tg.arange(3, device=device).tolist() == [0, 1, 2]


def test_the_memory_limit(device):
    limited = tg.device(device.name, memory_limit=1 << 20)
    with raises("out_of_memory", "limit"):
        tg.arange(1 << 20, device=limited).numpy()
    assert tg.sum(tg.arange(100, device=limited)).item() == 4950
    assert 0 < limited.memory_usage().peak <= 1 << 20


@pytest.fixture
def ticks():
    """A list that another thread adds to, whenever this one lets go of Python's lock by itself."""
    counted, done = [], threading.Event()

    def count():
        while not done.wait(0.0005):
            counted.append(None)

    usual = sys.getswitchinterval()
    sys.setswitchinterval(100)
    thread = threading.Thread(target=count)
    thread.start()
    yield counted
    done.set()
    thread.join()
    sys.setswitchinterval(usual)


def test_other_threads_run_while_it_computes(ticks, tmp_path):
    x = tg.ones((128, 128), device="cpu") + 1
    borrowed = tg.from_dlpack(np.ones((128, 128), np.float32))
    squared = tg.jit(lambda x: x @ x)
    for name, work in {
        "numpy": lambda: (x @ x).numpy(),
        "item": lambda: tg.sum(x @ x).item(),
        "eval": lambda: tg.eval(x @ x),
        "jit": lambda: squared(x),
        "save": lambda: tg.save(tmp_path / "x.safetensors", {"x": x @ x}),
        "borrowed": lambda: borrowed @ borrowed,
    }.items():
        before = len(ticks)
        assert any((work(), len(ticks) > before)[1] for _ in range(5000)), name


def test_an_error_survives_pickling():
    error = pickle.loads(pickle.dumps(tg.Error(tg.ErrorCode.io, "lost")))
    assert (type(error), error.code, str(error)) == (tg.Error, tg.ErrorCode.io, "lost")


@cases("thread", ["enqueue()", "threading.Thread(target=enqueue).start()"])
def test_a_program_may_end_with_work_in_flight(device, thread):
    script = f"""
import threading, tegula as tg
def enqueue():
    x = tg.ones((8, 40), device={device.name!r}) + tg.arange(40, device={device.name!r})
    tg.sum(x).item()
    tg.eval(tg.softmax(x @ x.T))
{thread}
"""
    # With its cache off, lavapipe is still compiling when the script ends.
    environment = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
