"""ONNX models, compiled through the same graph, fusion and kernels as any other function of tensors."""

import os
from collections.abc import Mapping
from typing import Any

from .._arrays import asarray
from .._core import Device, Explanation, Target, Tensor, _onnx
from .._core._onnx import TensorInfo as TensorInfo
from .._core._onnx import supported_operators as supported_operators


class Model:
    """What `load` gives. Call it with its inputs as keywords, or in a dict, and get a dict of its outputs."""

    def __init__(self, compiled: _onnx.Model) -> None:
        self._compiled = compiled
        self.inputs: list[TensorInfo] = compiled.inputs
        self.outputs: list[TensorInfo] = compiled.outputs
        self.device: Device = compiled.device

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Tensor]:
        """Takes tensors, or any library's arrays. It plans once for each set of shapes, and enqueues the work."""
        results = self._compiled(self._tensors({**(inputs or {}), **named}))
        return {output.name: results[output.name] for output in self.outputs}

    def explain(self, inputs: Mapping[str, Any], *, emit: str = "graph", target: Target | None = None) -> Explanation:
        """The programs that a call would run, and the cuts between them. Those before a cut do run."""
        return self._compiled.explain(self._tensors(inputs), emit, target)

    def _tensors(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        return {name: x if isinstance(x, Tensor) else asarray(x, device=self.device) for name, x in inputs.items()}


def load(model: str | os.PathLike[str] | bytes, *, device: Device | str | None = None) -> Model:
    """Reads a model from its path, or from the contents of its file, and copies its weights to the device."""
    return Model(_onnx.load_bytes(model, device) if isinstance(model, bytes) else _onnx.load_path(model, device))
