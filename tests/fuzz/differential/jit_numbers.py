"""A function of tensors and Python's numbers, under `jit`. The model is the same function without it, on the CPU.

A line such as `a0 = (1, 2.5)` gives an argument two values. The function is traced with one, and then called with the
other.
"""

import contextlib
import math
import random
from typing import NamedTuple

import numpy as np

import tegula as tg

from .arrays import DTYPES, TOLERANCE, Undefined, require
from .case import Case

# In "nested", the call is within another trace, and its numbers are constants there.
MODES = ["traced", "replayed", "nested"]

_INTEGERS = [0, 1, -1, 2, 3, -7, 127, 128, 300, 2**24 + 1, 2**31, 2**53 + 1, -(2**63), 2**63, 2**64 - 1]
_REALS = [0.0, -0.0, 0.1, 0.5, -2.5, 2.0, 1e-8, 65536.0, 16777216.5, 1.7e9, 1.7e9 + 30, 1e300, "math.inf", "math.nan"]
_KINDS = [_INTEGERS, _REALS, [False, True], ["np.float32(0.1)", "np.float64(0.1)", "np.int8(100)", "np.True_"]]
_OF_NUMBERS = [
    *(f"{{}} {symbol} {{}}" for symbol in ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<", ">=", "==", "and", "or"]),
    *(f"{name}({{}})" for name in ["-", "abs", "round", "int", "float", "not", "math.floor", "math.sqrt", "np.exp"]),
    *["{} ** ({} % 5 - 2)", "{} << {} % 70", "min({}, {})", "{} if {} else {}"],
]
_WITH_TENSOR = [
    *(f"{{x}} {symbol} {{n}}" for symbol in ["+", "-", "*", "/", "&", "<", "<=", "==", "!="]),
    *(f"{{n}} {symbol} {{x}}" for symbol in ["-", "*", ">", "=="]),
    *["tg.maximum({x}, {n})", "tg.where({x} > 0, {x}, {n})", "tg.clip({x}, {n})", "tg.full_like({x}, {n})"],
    *["{x} ** ({n} % 3)", "{x} // {n}", "{x} % {n}", "{x} * tg.asarray({n}, device=device)", "{x} * tg.add({n}, {n})"],
]


class NumberWriter:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def case(self):
        rng = self.rng
        lines = [f"x{i} = Data((5,), {rng.choice(DTYPES)!r}, {rng.randrange(100)})" for i in range(2)]
        numbers = [f"a{i}" for i in range(rng.randint(1, 3))]
        for name in numbers:
            kind = rng.choice(_KINDS)
            lines.append(f"{name} = ({rng.choice(kind)}, {rng.choice(kind)})")
        for i in range(rng.randint(0, 3)):
            operands = [rng.choice([*numbers, *numbers, "3", "0.1"]) for _ in range(3)]
            lines.append(f"n{i} = {rng.choice(_OF_NUMBERS).format(*operands)}")
            numbers.append(f"n{i}")
        for i in range(rng.randint(1, 2)):
            lines.append(f"y{i} = {rng.choice(_WITH_TENSOR).format(x=f'x{i}', n=numbers[-1 - i % len(numbers)])}")
        return Case("numbers", tuple(lines))


class _Expected(NamedTuple):
    values: np.ndarray
    dtype: str
    slack: float

    @property
    def shape(self):
        return self.values.shape


def _parts(case, device):
    """The function, and its arguments for the first and the second call."""
    scope = {"tg": tg, "math": math, "np": np, "device": device}
    pairs = {}
    exec("\n".join(line for line in case.body() if line.startswith("a")), scope, pairs)
    tensors = {name: data.tensor(device) for name, data in case.inputs().items()}

    def function(arguments):
        variables = dict(arguments)
        with np.errstate(all="ignore"):
            exec("\n".join(line for line in case.body() if not line.startswith("a")), scope, variables)
        return {name: value for name, value in variables.items() if name.startswith("y")}

    return function, *(tensors | {name: pair[call] for name, pair in pairs.items()} for call in range(2))


def expect(case):
    function, _, arguments = _parts(case, tg.device("cpu"))
    try:
        results = function(arguments)
        require(all(isinstance(y, tg.Tensor) for y in results.values()))
        values = {name: y.numpy() for name, y in results.items()}
    except (tg.Error, ArithmeticError) as error:
        raise Undefined from error

    def slack(name):
        # A GPU may round a quotient otherwise. A float64 that went through float32 is still far outside this.
        largest = np.abs(values[name][np.isfinite(values[name])]).max(initial=0)
        return TOLERANCE.get(results[name].dtype.name, 0) * float(largest)

    return {name: _Expected(values[name], y.dtype.name, slack(name)) for name, y in results.items()}


def run(case, device, mode):
    function, first, second = _parts(case, device)
    compiled = tg.jit(function)
    if mode == "lazy":
        return function(second)
    if mode == "nested":
        tensors = {name: x for name, x in second.items() if isinstance(x, tg.Tensor)}
        return tg.jit(lambda tensors: compiled(second | tensors))(tensors)
    if mode == "replayed":
        with contextlib.suppress(tg.Error, ArithmeticError, TypeError, ValueError):
            compiled(first)
    return compiled(second)
