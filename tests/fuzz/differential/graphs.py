"""Runs a tensor graph. Its results are the variables that nothing uses, and those whose line ends in "# kept"."""

import tegula as tg

from . import graph_model
from .case import NAME

# "unfused" computes each line before it sees the next.
MODES = ["jit", "donated", "lazy", "unfused"]


def _evaluate(case, module, device, inputs, after_each=lambda value: None):
    body = case.body()
    names = NAME.findall("\n".join(body))
    scope, results = {"tg": module, "device": device, **inputs}, {}
    for line in body:
        exec(line, scope)
        name = line.partition(" ")[0]
        after_each(scope[name])
        if names.count(name) == 1 or line.endswith("# kept"):
            results[name] = scope[name]
    return results


def expect(case):
    return _evaluate(case, graph_model, None, {name: data.array() for name, data in case.inputs().items()})


def run(case, device, mode):
    """The results, by name."""
    inputs = {name: data.tensor(device) for name, data in case.inputs().items()}
    if mode == "lazy":
        return _evaluate(case, tg, device, inputs)
    if mode == "unfused":
        return _evaluate(case, tg, device, inputs, tg.eval)
    function = tg.jit(lambda inputs: _evaluate(case, tg, device, inputs), donate=[0] if mode == "donated" else [])
    if mode == "jit":
        function(inputs)  # What is checked is then a replay, in an arena that is not clean.
    return function(inputs)
