"""Resize in every form, against ONNX Runtime, and against PyTorch through its exporter."""

import io
import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

import tegula as tg
from oracle import cases, generator

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

SCALES = [1 / 7, 0.2, 0.3, 1 / 3, 0.4, 0.5, 0.6, 2 / 3, 0.7, 0.8, 1.01, 1.1, 1.2, 1.5, 1.6, 5 / 3, 2.0, 3.0]
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
    "tf_crop_and_resize",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
FILTERS = [
    *({"mode": "nearest", "nearest_mode": rounding} for rounding in ROUNDINGS),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]


def image(height, width):
    return generator((height, width)).standard_normal((1, 1, height, width), np.float32)


def resizes(targets, producer="", **attributes):
    """A model that resizes its input's last two axes to each pair of sizes, or by each pair of scales."""
    nodes, constants = [], [numpy_helper.from_array(np.float32([0, 0, 0.25, -0.125, 1, 1, 0.75, 1.25]), "region")]
    for i, target in enumerate(targets):
        has_sizes = isinstance(target[0], int)
        values = [*target] if "axes" in attributes else [1, 1, *target]
        constants.append(numpy_helper.from_array(np.array(values, np.int64 if has_sizes else np.float32), f"to{i}"))
        region = "region" if attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize" else ""
        nodes.append(helper.make_node("Resize", ["x", region, *[""] * has_sizes, f"to{i}"], [f"y{i}"], **attributes))
    x, *ys = (helper.make_tensor_value_info(name, 1, None) for name in ["x", *(node.output[0] for node in nodes)])
    graph = helper.make_graph(nodes, "g", [x], ys, constants)
    opsets = [helper.make_opsetid("", 19)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name=producer).SerializeToString()


def agree(x, targets, device="cpu", **attributes):
    file = resizes(targets, **attributes)
    got, want = tg.onnx.load(file, device=device)(x=x).values(), onnxruntime.InferenceSession(file).run(None, {"x": x})
    for target, ours, theirs in zip(targets, got, want, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-4, err_msg=f"{x.shape} to {target}, {attributes}")


@cases("transform", TRANSFORMS)
def test_as_onnx_runtime(transform):
    scales = list(zip(SCALES, reversed(SCALES), strict=True))
    sizes = [(1, 2), (3, 45), (10, 14), (20, 9), (18, 63)]
    for x, attributes in itertools.product([image(30, 21), image(7, 60)], FILTERS):
        # There ONNX Runtime's rounding at times parts from PyTorch's, which `test_nearest_as_pytorch` holds us to.
        is_pytorchs = transform == "asymmetric" and attributes.get("nearest_mode") == "floor"
        agree(x, scales if is_pytorchs else scales + sizes, coordinate_transformation_mode=transform, **attributes)


@cases("attributes", FILTERS[4:])
def test_antialiasing(attributes):
    agree(image(30, 21), [(0.2, 0.7), (1 / 3, 1.6), (0.5, 0.5), (7, 8)], antialias=1, **attributes)


@cases("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy):
    for attributes in FILTERS[:5]:
        agree(image(30, 21), [(10, 10), (7, 50), (45, 9)], axes=[2, 3], keep_aspect_ratio_policy=policy, **attributes)


class Interpolations(torch.nn.Module):
    def __init__(self, targets, **options):
        super().__init__()
        self.calls = [{"size" if isinstance(to, int) else "scale_factor": to} | options for to in targets]

    def forward(self, x):
        return [torch.nn.functional.interpolate(x, **call) for call in self.calls]


def agree_with_pytorch(x, targets, device="cpu", **options):
    module, file = Interpolations(targets, **options), io.BytesIO()
    torch.onnx.export(module, (torch.from_numpy(x),), file, input_names=["x"], dynamo=False)
    model = onnx.load_from_string(file.getvalue())
    model.producer_name = "onnx.quantize"
    got = tg.onnx.load(model.SerializeToString(), device=device)(x=x).values()
    for target, ours, theirs in zip(targets, got, module(torch.from_numpy(x)), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-4, err_msg=f"{x.shape} to {target}, {options}")


@cases("options", [{"mode": "nearest"}, {"mode": "bilinear", "align_corners": True}])
def test_as_pytorch_on_each_device(device, options):
    agree_with_pytorch(image(30, 7), [1 / 3, 1.6], device, **options)


def test_nearest_as_pytorch():
    agree_with_pytorch(image(60, 60), [1 / 3, 0.2, 0.4, 0.8, 1.1, 1.6])
    for length in [14, 26, 30, 44]:
        agree_with_pytorch(np.arange(length, dtype=np.float32).reshape(1, 1, -1), range(1, 83))


@cases("align_corners", [True, False])
@cases("mode", ["bilinear", "bicubic"])
def test_filters_as_pytorch(mode, align_corners):
    agree_with_pytorch(image(7, 7), [0.3, 0.5, 1.5, 1.6, 3, 10], mode=mode, align_corners=align_corners)


@cases("producer", ["pytorch", "onnx.quantize", ""])
def test_corners_are_aligned_whoever_wrote_the_file(producer):
    file = resizes([(1.0, 0.5)], producer, mode="linear", coordinate_transformation_mode="align_corners")
    x = np.arange(5, dtype=np.float32).reshape(1, 1, 1, 5)
    assert tg.onnx.load(file, device="cpu")(x=x)["y0"].tolist() == [[[[0, 4]]]]
