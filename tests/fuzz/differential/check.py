"""Draws a case, and holds what a device makes of it against the model."""

import ctypes
import functools
import itertools
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tegula as tg

from . import derivatives, digits, exports, graphs, jit_numbers, tiles
from .case import INVALID, difference
from .export_writer import ExportWriter
from .graph_writer import DerivativeWriter, GraphWriter
from .tile_writer import TileWriter

WRITERS = {
    "tile": TileWriter,
    "graph": GraphWriter,
    "derivative": DerivativeWriter,
    "onnx": ExportWriter,
    "digits": digits.DigitsWriter,
    "numbers": jit_numbers.NumberWriter,
}
RUNNERS = {
    "tile": tiles,
    "graph": graphs,
    "derivative": derivatives,
    "onnx": exports,
    "digits": digits,
    "numbers": jit_numbers,
}
DEVICES = ["cpu", "cpu_checked", "vulkan", "vulkan_baseline", "webgpu", "webgpu_baseline", "cuda", "cuda_baseline"]
# In place of a device. A case becomes CUDA for an H100, and then machine code, or WGSL and SPIR-V. Nothing runs.
STAND_INS = ["sources", "nvrtc"]


class Outcome(NamedTuple):
    # "agreed", "skipped", "refused" by name as the documentation allows, or a fault: "wrong", "error", "crash", "hang"
    kind: str
    detail: str = ""

    @property
    def is_fault(self):
        return self.kind not in ("agreed", "skipped", "refused")


def expect(case):
    """The model's results, or None if the case has none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return RUNNERS[case.language].expect(case) or None
    except INVALID:
        return None


def draw(language, seed):
    """A case, and the model's results."""
    for attempt in itertools.count():
        with warnings.catch_warnings(action="ignore"):
            case = WRITERS[language](f"{seed}.{attempt}").case()
        if expected := expect(case):
            return case, expected


def open_device(name):
    backend, _, option = name.partition("_")
    return tg.device(backend, **{option: True} if option else {})


def is_available(device):
    try:
        open_device(device)
    except tg.Error as error:
        if error.code != tg.ErrorCode.unavailable:
            raise
        return False
    return True


def _explain(case, mode, **options):
    if case.language == "onnx":
        return exports.explain(case, mode, **options)
    pending = RUNNERS[case.language].run(case, tg.device("cpu"), mode if case.language == "tile" else "lazy")
    return tg.explain(pending, **options)


def _validate_spirv(source):
    tools, options = Path(sys.executable).parent, ["--target-env", "vulkan1.3", "-"]
    words = subprocess.check_output([tools / "spirv-as", "-o", "-", *options], input=source.encode())
    subprocess.run([tools / "spirv-val", *options], input=words, check=True)


def _wgsl_bytes(case, device, mode):
    kernels = _explain(case, mode, emit="wgsl", target=open_device(device).target).kernels
    return sum(len(kernel.source) for kernel in kernels)


def check(case, expected, device, mode, most_wgsl=None):
    try:
        if most_wgsl and device.startswith("webgpu") and _wgsl_bytes(case, device, mode) > most_wgsl:
            return Outcome("skipped")
        if device in STAND_INS:
            kernels = _explain(case, mode, emit="cuda").kernels
            if device == "sources":
                for kernel in _explain(case, mode, emit="spirv").kernels:
                    _validate_spirv(kernel.source)
                _explain(case, mode, emit="wgsl")
            for kernel in kernels if device == "nvrtc" else []:
                _compile_cuda(kernel.source)
            return Outcome("agreed")
        results = RUNNERS[case.language].run(case, open_device(device), mode)
        tg.eval(results)
        with np.errstate(all="ignore"):
            found = [f"{name} {how}" for name, want in expected.items() if (how := difference(results[name], want))]
    except tg.Error as error:
        refused = error.code == tg.ErrorCode.unsupported and not device.startswith("cpu")
        return Outcome("refused" if refused else "error", str(error))
    return Outcome("wrong", found[0]) if found else Outcome("agreed")


@functools.cache
def _nvrtc():
    return ctypes.CDLL("libnvrtc.so.13")


def _compile_cuda(source):
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = [b"--gpu-architecture=sm_90a", b"--std=c++17", b"--minimal", b"--no-cache"]
    _nvrtc().nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    failed = _nvrtc().nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    _nvrtc().nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    _nvrtc().nvrtcGetProgramLog(program, log)
    _nvrtc().nvrtcDestroyProgram(ctypes.byref(program))
    if failed:
        raise tg.Error(tg.ErrorCode.internal, f"NVRTC failed: {log.value.decode()}")
