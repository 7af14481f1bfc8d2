"""Runs a tensor graph. Its results are the variables that nothing uses, and those whose line ends in "# kept"."""

import random

import tegula as tg

from . import graph_model
from .case import NAME

# "unfused" computes each line before it sees the next. "mapped" makes the case one example of a batch.
MODES = ["jit", "donated", "lazy", "unfused", "mapped"]


def evaluate(case, module, device, inputs, after_each=lambda value: None):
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
    return evaluate(case, graph_model, None, {name: data.array() for name, data in case.inputs().items()})


def _mapped(case, device, inputs):
    """Some inputs get a batch of three, along any axis, with the case's own values in the middle."""
    rng = random.Random(str(case))
    axes = {name: rng.randint(0, x.ndim) for name, x in inputs.items() if rng.random() < 0.6}
    if not axes:
        return evaluate(case, tg, device, inputs)
    batches = {}
    for name, axis in axes.items():
        first, last = (case.inputs()[name]._replace(seed=seed).tensor(device) for seed in (1000, 1001))
        batches[name] = tg.stack([first, inputs[name], last], axis)
    results = tg.vmap(lambda examples: evaluate(case, tg, device, inputs | examples), (axes,))(batches)
    return {name: batch[1] for name, batch in results.items()}


def run(case, device, mode):
    """The results, by name."""
    inputs = {name: data.tensor(device) for name, data in case.inputs().items()}
    if mode == "mapped":
        return _mapped(case, device, inputs)
    if mode == "lazy":
        return evaluate(case, tg, device, inputs)
    if mode == "unfused":
        return evaluate(case, tg, device, inputs, tg.eval)
    function = tg.jit(lambda inputs: evaluate(case, tg, device, inputs), donate=[0] if mode == "donated" else [])
    if mode == "jit":
        function(inputs)  # What is checked is then a replay, in an arena that is not clean.
    return function(inputs)
