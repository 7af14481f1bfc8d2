"""Exports lines of PyTorch to ONNX, and runs the file. PyTorch is the model, where ONNX Runtime agrees with it."""

import contextlib
import functools
import io
import warnings
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import torch

import tegula as tg

from .arrays import Array, Undefined, require
from .case import NAME

# With "dynamic" axes the file works its sizes out, and with "static" ones it holds them.
MODES = ["static", "dynamic"]
OPSETS = [11, 13, 17, 18, 20]
TOLERANCE = 1e-5
# Further from the exact result than this, PyTorch or ONNX Runtime means something else, and is not just rounding.
AGREEMENT = 1e-4


@contextlib.contextmanager
def undefined_if_refused():
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # The three libraries share no narrower class.
        raise Undefined(str(error)) from error


def scope():
    return {"torch": torch, "F": torch.nn.functional}


def to_torch(array, floats=torch.float32):
    values = torch.from_numpy(array.values.copy())
    return values.to(floats) if values.is_floating_point() else values


class Lines(torch.nn.Module):
    """The arrays named `x…` are its inputs, and the others its weights. It gives the variables that nothing uses."""

    def __init__(self, case, floats=torch.float32):
        super().__init__()
        self.body = case.body()
        used = NAME.findall("\n".join(self.body))
        arrays = {name: to_torch(data.array(), floats) for name, data in case.inputs().items() if name in used}
        self.inputs = {name: x for name, x in arrays.items() if name.startswith("x")}
        self.outputs = [name for name in used if name.startswith("v") and used.count(name) == 1]
        for name in sorted(arrays.keys() - self.inputs.keys()):
            self.register_buffer(name, arrays[name])

    def forward(self, *inputs):
        variables = scope() | dict(self.named_buffers()) | dict(zip(self.inputs, inputs, strict=True))
        exec("\n".join(self.body), variables)
        return tuple(variables[name] for name in self.outputs)

    def results(self):
        return dict(zip(self.outputs, (y.numpy() for y in self(*self.inputs.values())), strict=True))


@functools.lru_cache(maxsize=len(MODES))
def _export(case, mode):
    """The file, and the inputs that it has kept."""
    module, file = Lines(case).eval(), io.BytesIO()
    # Adaptive pooling is exported only for fixed extents.
    is_dynamic = mode == "dynamic" and "adaptive" not in str(case)
    free = {name: {axis: f"{name}_{axis}" for axis in range(x.ndim)} for name, x in module.inputs.items()}
    # The exporter would print each graph that it refuses.
    with undefined_if_refused(), mock.patch("torch._C._jit_onnx_log"):
        torch.onnx.export(
            module,
            tuple(module.inputs.values()),
            file,
            input_names=list(module.inputs),
            output_names=module.outputs,
            dynamic_axes=free if is_dynamic else None,
            opset_version=OPSETS[sum(data.seed for data in case.inputs().values()) % len(OPSETS)],
            dynamo=False,
        )
    graph = onnx.load_from_string(file.getvalue()).graph
    require(all(node.op_type in tg.onnx.supported_operators() for node in graph.node))
    return file.getvalue(), {info.name: module.inputs[info.name].numpy() for info in graph.input}


def _run_elsewhere(file, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    with undefined_if_refused():
        session = onnxruntime.InferenceSession(file, options)
        return dict(zip((info.name for info in session.get_outputs()), session.run(None, inputs), strict=True))


def expect(case):
    """PyTorch's results in float64. Ours may be a few times as far off as its own in float32, or the runtime's."""
    with undefined_if_refused():
        exact, single = Lines(case, torch.float64).results(), Lines(case).results()
    require(exact)
    peers = [single, *(_run_elsewhere(*_export(case, mode)) for mode in MODES)]
    expected = {}
    for name, want in exact.items():
        dtype = single[name].dtype
        require(all(name in peer and (peer[name].shape, peer[name].dtype) == (want.shape, dtype) for peer in peers))
        require(np.isfinite(want).all())
        size = np.abs(np.float64(want)).max(initial=1) if dtype == np.float32 else 0
        error = np.abs([np.float64(peer[name]) - want for peer in peers]).max(initial=0)
        require(error <= AGREEMENT * size)
        expected[name] = Array(want, dtype.name, TOLERANCE * size + 4 * error)
    return expected


def run(case, device, mode):
    file, inputs = _export(case, mode)
    return tg.onnx.load(file, device=device)(inputs)


def explain(case, mode, **options):
    file, inputs = _export(case, mode)
    return tg.onnx.load(file, device="cpu").explain(inputs, **options)
