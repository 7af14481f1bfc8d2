"""ONNX's standard back-end interface. Only this module needs the `onnx` package.

A device is ONNX's "CPU" or "CUDA:1", any name of Tegula's, or a `Device`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from .. import _core
from .._core import Device, Dtype, ErrorCode, Tensor
from .._error import Error
from . import Model, load

_NUMPY_LACKS = {
    Dtype.bfloat16: onnx.TensorProto.BFLOAT16,
    Dtype.float8_e4m3fn: onnx.TensorProto.FLOAT8E4M3FN,
    Dtype.float8_e5m2: onnx.TensorProto.FLOAT8E5M2,
}


def _open(device: Device | str) -> Device:
    return _core.device(device.lower()) if isinstance(device, str) else device


def _to_numpy(tensor: Tensor) -> NDArray[Any]:
    array = tensor.numpy()
    element_type = _NUMPY_LACKS.get(tensor.dtype)
    return array if element_type is None else array.astype(helper.tensor_dtype_to_np_dtype(element_type))


class TegulaRep(BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in the model's order, or its only one."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(self.model.inputs):
                raise Error(ErrorCode.invalid_argument, f"{len(given)} inputs given for {self.model.inputs}")
            inputs = {info.name: x for info, x in zip(self.model.inputs, given, strict=True)}
        results = self.model(inputs)
        names = [output.name for output in self.model.outputs]
        return namedtupledict("Outputs", names)(*(_to_numpy(results[name]) for name in names))


class TegulaBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: Device | str = "CPU", **kwargs: Any) -> TegulaRep:
        return TegulaRep(load(model.SerializeToString(), device=_open(device)))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: Device | str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            _open(device)
        except Error:
            return False
        return True


is_compatible = TegulaBackend.is_compatible
prepare = TegulaBackend.prepare
run_model = TegulaBackend.run_model
run_node = TegulaBackend.run_node
supports_device = TegulaBackend.supports_device
