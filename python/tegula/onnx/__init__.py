"""ONNX models, compiled through the same graph, fusion and kernels as any other function of tensors."""

import os
from collections.abc import Buffer, Mapping
from typing import Any

from .._arrays import asarray
from .._core import Device, ErrorCode, Explanation, Target, Tensor, _onnx
from .._core._onnx import TensorInfo as TensorInfo
from .._core._onnx import supported_operators as supported_operators
from .._error import Error


class Model:
    """What `load` gives. Call it with its inputs as keywords, or in a dict, and get a dict of its outputs."""

    def __init__(self, compiled: _onnx.Model) -> None:
        self._compiled = compiled
        self.inputs: list[TensorInfo] = compiled.inputs
        self.outputs: list[TensorInfo] = compiled.outputs
        self.device: Device = compiled.device

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Tensor]:
        """Takes tensors, or any library's arrays. It plans once for each set of shapes, and enqueues the work."""
        results = self._compiled(self._tensors(inputs, **named))
        return {output.name: results[output.name] for output in self.outputs}

    def explain(
        self, inputs: Mapping[str, Any], *, emit: str = "graph", target: Target | None = None, after: str | None = None
    ) -> Explanation:
        """The programs that a call would run, and the cuts between them. Those before a cut do run."""
        return self._compiled.explain(self._tensors(inputs), emit, target, after)

    def _tensors(self, inputs: Any = None, /, **named: Any) -> dict[str, Tensor]:
        if inputs is not None and not hasattr(inputs, "keys"):
            complaint = f"inputs go by name, as keywords or in a dict, not as a bare {type(inputs).__name__}"
            raise Error(ErrorCode.invalid_argument, f"{complaint}; the model takes {self.inputs}")
        given = {**(inputs or {}), **named}
        return {name: x if isinstance(x, Tensor) else asarray(x, device=self.device) for name, x in given.items()}


def load(model: str | os.PathLike[str] | Buffer, *, device: Device | str | None = None, mmap: bool = False) -> Model:
    """Reads a model from its path, or from the contents of its file, and copies its weights to the device.

    With `mmap` the CPU uses external data where it lies in its file, which nothing may then write into or shorten.
    """
    if isinstance(model, str | os.PathLike):
        return Model(_onnx.load_path(model, device, mmap))
    if not isinstance(model, Buffer):
        advice = "a path, or the file's bytes, which a ModelProto's SerializeToString() gives"
        raise Error(ErrorCode.invalid_argument, f"onnx.load takes {advice}, not a {type(model).__name__}")
    return Model(_onnx.load_bytes(bytes(model), device, mmap))
