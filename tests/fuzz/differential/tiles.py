"""Runs a tile program. A block reads the arrays named x, has its own part of each y, and shares each z by atomics."""

import itertools
import linecache

import numpy as np

import tegula as tg

from . import tile_model
from .arrays import Array, require

# With "opaque" every constant is known only at run time, so nothing folds, and no loop or branch is resolved.
MODES = ["plain", "opaque"]


def _parts(case):
    grid, *body = case.body()
    grid = eval(grid.removeprefix("grid = "))
    require(len(grid) == 2 and all(grid))
    inputs = case.inputs()
    for name, data in inputs.items():
        if name.startswith("y"):
            inputs[name] = data._replace(shape=(grid[0] * grid[1], *data.shape))
    return grid, inputs, body


def _kernel(names, body, tl):
    prologue = [
        "const = lambda value, dtype: tl.where(true, tl.full((), value, dtype), tl.full((), 0, dtype))",
        *(f"{name} = {name}[block]" for name in names if name.startswith("y")),
    ]
    lines = [f"def body(true, block, row, column, {', '.join(names)}):", *("    " + line for line in prologue + body)]
    text = "\n".join(lines) + "\n"
    # Tegula rewrites a kernel from its source.
    file = f"case_{hash(text):x}.py"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {"tl": tl, "__name__": "case"}
    exec(compile(text, file, "exec"), scope)
    return scope["body"]


def expect(case):
    (rows, columns), inputs, body = _parts(case)
    memory = {name: tile_model.Memory(data.array()) for name, data in inputs.items()}
    kernel = _kernel(inputs, body, tile_model)
    for row, column in itertools.product(range(rows), range(columns)):
        place = (Array(i, "int32") for i in (row * columns + column, row, column))
        kernel(Array(True, "bool"), *place, *(each.view() for each in memory.values()))
    return {name: each.array() for name, each in memory.items() if not name.startswith("x")}


def _block(true, *views, body, opaque):
    row, column = tg.lang.block_id(0), tg.lang.block_id(1)
    body(true if opaque else np.True_, row * tg.lang.grid_size(1) + column, row, column, *views)


def run(case, device, mode):
    """The lazy results, by name."""
    grid, inputs, body = _parts(case)
    tensors = {name: data.tensor(device) for name, data in inputs.items()}
    arguments = [tensor if name.startswith("x") else tg.inout(tensor) for name, tensor in tensors.items()]
    constants = {"body": _kernel(inputs, body, tg.lang), "opaque": mode == "opaque"}
    results = tg.launch(_block, grid, True, *arguments, device=device, **constants)
    return dict(zip((name for name in inputs if not name.startswith("x")), results, strict=True))
