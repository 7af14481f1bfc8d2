"""ONNX Runtime's WebGPU provider as a peer. It needs the PyPI packages onnxruntime-webgpu and onnx."""

import importlib
import io
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

PROVIDER = "WebGpuExecutionProvider"

type Function = Callable[..., torch.Tensor]


class UnavailableError(Exception):
    pass


class Probed(torch.nn.Module):
    """Gives one element of the result too. Reading that back is the only way to wait for the GPU."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, *operands: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.function(*operands)
        return result, result.reshape(-1)[:1]


def open_session(function: Function, operands: Sequence[torch.Tensor]) -> Any:
    runtime = importlib.import_module("onnxruntime")
    if PROVIDER not in runtime.get_available_providers():
        raise ImportError("the installed onnxruntime has no WebGPU provider")
    model: Any = io.BytesIO()
    names = [f"x{i}" for i in range(len(operands))]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Probed(function), tuple(operands), model, input_names=names, output_names=["y", "probe"], dynamo=False
        )
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    return runtime.InferenceSession(model.getvalue(), options, providers=[PROVIDER], enable_fallback=0)


def upload(x: torch.Tensor) -> Any:
    """Only a session's results can be put on the GPU."""
    session = open_session(torch.neg, [x])
    binding = session.io_binding()
    binding.bind_cpu_input("x0", (-x).cpu().numpy())
    binding.bind_output("y", "webgpu")
    session.run_with_iobinding(binding)
    return session, binding, binding.get_outputs()[0]


class OnnxPeer:
    """`function`, exported from PyTorch, with its operands and its result kept on the GPU."""

    def __init__(self, function: Function, operands: Sequence[torch.Tensor]) -> None:
        try:
            self.session = open_session(function, operands)
            self.uploads = list(map(upload, operands))
            self.resident, self.read_back = self.session.io_binding(), self.session.io_binding()
            for binding in (self.resident, self.read_back):
                for i, (*_, value) in enumerate(self.uploads):
                    binding.bind_ortvalue_input(f"x{i}", value)
                binding.bind_output("y", "webgpu")
            self.read_back.bind_output("probe", "cpu")
            self.run(2)
        except Exception as error:
            raise UnavailableError(str(error).splitlines()[0]) from error

    def __del__(self) -> None:
        # Memory must go before the session that allocated it.
        self.resident = self.read_back = None

    def run(self, count: int) -> float:
        began = time.perf_counter()
        for _ in range(count - 1):
            self.session.run_with_iobinding(self.resident)
        self.session.run_with_iobinding(self.read_back)
        return time.perf_counter() - began

    def seconds(self) -> float:
        """Of one run, by the wall clock, less the wait for the last."""
        return statistics.median((self.run(9) - self.run(1)) / 8 for _ in range(3))
