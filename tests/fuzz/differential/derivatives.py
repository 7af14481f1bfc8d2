"""Differentiates a tensor graph along a random direction. The model does so by finite differences, in float64."""

import numpy as np

import tegula as tg

from . import arrays, graph_model, graphs
from .arrays import FLOATS, NARROW, Array, require
from .inputs import Data

MODES = ["jit", "lazy"]
STEP, TOLERANCE = 1e-5, 1e-3


def _inputs(case):
    """All inputs, with floats that do not tie, and the direction of each float."""
    require(not any(dtype in str(case) for dtype in NARROW))
    inputs, directions = case.inputs(), {}
    for name, data in inputs.items():
        if data.dtype in FLOATS:
            inputs[name] = data._replace(spread="real", layout=data.layout.replace("broadcast", "dense"))
            directions[name] = inputs[name]._replace(seed=data.seed + 1000)
    return inputs, directions


def _weights(result, dtype):
    return Data(result.shape, dtype, 2000, "real")


def expect(case):
    """The tangent of each result, and for each input the product of its gradient with its direction."""
    inputs, directions = _inputs(case)
    point = {name: data.array() for name, data in inputs.items()}

    def results_at(step, names):
        with arrays.unrounded():
            moved = {x: Array(point[x].values + step * directions[x].array().values, point[x].dtype) for x in names}
            results = graphs.evaluate(case, graph_model, None, point | moved)
        return {name: y for name, y in results.items() if y.dtype in FLOATS}

    def slopes(names):
        before, after = results_at(-STEP, names), results_at(STEP, names)
        for name, y in centre.items():
            left, right = (y.values - before[name].values) / STEP, (after[name].values - y.values) / STEP
            # Otherwise there is a kink or a jump within a step.
            require((np.abs(right - left) <= TOLERANCE * (0.1 + np.abs(right))).all())
            yield name, (left + right) / 2

    centre, expected = results_at(0, []), {}
    require(centre and directions)
    for name, slope in slopes(directions):
        expected[f"the tangent of {name}"] = Array(slope, centre[name].dtype, TOLERANCE * np.abs(slope).max(initial=1))
    for x in directions:
        terms = [slope * _weights(slope, centre[name].dtype).array().values for name, slope in slopes([x])]
        terms = np.concatenate(terms, axis=None)
        slack = TOLERANCE * (1 + np.linalg.norm(terms))
        expected[f"the gradient of {x}"] = Array(terms.sum(), point[x].dtype, slack)
    return expected


def run(case, device, mode):
    inputs, directions = ({name: data.tensor(device) for name, data in each.items()} for each in _inputs(case))

    def function(floats):
        results = graphs.evaluate(case, tg, device, inputs | floats)
        return {name: y for name, y in results.items() if y.dtype.name in FLOATS}

    def differentiate(floats):
        _, tangents = tg.jvp(function, [floats], [directions])
        results, pull_back = tg.vjp(function, floats)
        (gradients,) = pull_back({name: _weights(y, y.dtype.name).tensor(device) for name, y in results.items()})
        along = {f"the gradient of {x}": tg.sum(gradients[x] * directions[x]) for x in directions}
        return along | {f"the tangent of {name}": tangent for name, tangent in tangents.items()}

    return (tg.jit(differentiate) if mode == "jit" else differentiate)({x: inputs[x] for x in directions})
