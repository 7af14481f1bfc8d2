"""ONNX's own node tests. Each passes, or is refused by name and listed in onnx_refusals.txt, which can only shrink."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import tegula as tg
from tegula.onnx import backend

PARTS = 16  # For the workers to share.
CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}
REFUSED = set(Path(__file__).with_name("onnx_refusals.txt").read_text().split())
# What these expect is one draw of NumPy's generator.
RANDOM = {"bernoulli_expanded", "bernoulli_double_expanded", "bernoulli_seed_expanded"}
# These expect an overflow to wrap round, where the specification and ONNX Runtime saturate.
WRAPPED = {f"qlinearmatmul_{rank}D_int8_float{bits}" for rank in [2, 3] for bits in [16, 32]}
# These align the corners of a length that is not yet rounded down, where PyTorch and ONNX Runtime align the result's.
UNROUNDED = {f"resize_downsample_scales_{mode}_align_corners" for mode in ["linear", "cubic"]}


def operators(name):
    graph = onnx.load(Path(CASES[name].model_dir, "model.onnx")).graph
    return tuple(node.op_type for node in graph.node)


PASSING = sorted(CASES.keys() - REFUSED)
# An emulated GPU takes minutes to compile them all, so unless asked it gets the last case of each lone operator.
SAMPLE = set({types: name for name in PASSING if len(types := operators(name)) == 1}.values())


def arrays(folder, kind):
    files = sorted(folder.glob(f"{kind}_*.pb"), key=lambda file: int(file.stem.rpartition("_")[2]))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def check(name, device):
    case = CASES[name]
    model = backend.prepare(onnx.load(Path(case.model_dir, "model.onnx")), device)
    for folder in Path(case.model_dir).glob("test_data_set_*"):
        inputs, want = arrays(folder, "input"), arrays(folder, "output")
        got = model.run(inputs)
        assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
        if name in RANDOM:
            assert np.isin(got[0], [0, 1]).all()
        elif name in UNROUNDED:
            session = onnxruntime.InferenceSession(Path(case.model_dir, "model.onnx"))
            theirs = session.run(None, {info.name: x for info, x in zip(session.get_inputs(), inputs, strict=True)})
            Runner.assert_similar_outputs(theirs, got, case.rtol, case.atol)
        elif name in WRAPPED:
            a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (x.astype(float) for x in inputs)
            exact = (a - a_zero) @ (b - b_zero) * a_scale * b_scale / scale + zero
            np.testing.assert_array_equal(got[0], np.where(exact < -128, -128, want[0]))
        else:
            Runner.assert_similar_outputs(want, got, case.rtol, case.atol)


@pytest.mark.parametrize("part", range(PARTS))
def test_nodes(device, part):
    is_sampled = device.target.emulated and not os.environ.get("TEGULA_SLOW_TESTS")
    failures = []
    for name in (sorted(SAMPLE) if is_sampled else PASSING)[part::PARTS]:
        try:
            check(name, device)
        except (AssertionError, tg.Error) as error:
            lacks_doubles = not device.target.has_float64 and getattr(error, "code", None) == tg.ErrorCode.unsupported
            if not (lacks_doubles and "float64" in str(error)):
                failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)


def test_the_rest_are_refused():
    for name in sorted(REFUSED):
        with pytest.raises(tg.Error, match="not support") as caught:
            check(name, "cpu")
        assert caught.value.code == tg.ErrorCode.unsupported, name
