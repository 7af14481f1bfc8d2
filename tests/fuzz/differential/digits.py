"""One operator, or its gradient, on floats far from zero, tiny or huge. PyTorch in float64 tells the digits it lost."""

import random

import numpy as np
import torch
import torch.nn.functional as F

import tegula as tg

from .arrays import TOLERANCE, require
from .case import Case, Digits
from .inputs import EXTREMES, LAYOUTS, Data

MODES = ["jit", "lazy"]


def _sigmoid(x):
    return F.logsigmoid(x).exp()


def _labels(x):
    return np.arange(x.shape[0]) % x.shape[1]


def _cross_entropy(x):
    is_target = F.one_hot(torch.tensor(_labels(x)), x.shape[1]).bool()
    lead = x - x[is_target][:, None]
    return torch.logaddexp(lead.masked_fill(is_target, -torch.inf).logsumexp(1), x.new_zeros(()))


def _centred(x):
    shifted = x - x.mean(-1, keepdim=True).detach()
    return shifted - shifted.mean(-1, keepdim=True)


def _rms_norm(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()


# Where PyTorch's own formula loses digits even in float64, or has another name.
REFERENCES = {
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "tanh": lambda x: torch.where(x.abs() < 1, x.tanh(), 2 * _sigmoid(2 * x) - 1),
    "expm1": lambda x: torch.where(x < -1, x.exp() - 1, x.expm1()),
    "gelu": lambda x: x * torch.erfc(-x * 0.5**0.5) / 2,
    "var": lambda x: _centred(x).square().mean(-1),
    "layer_norm": lambda x: _rms_norm(_centred(x)),
    "rms_norm": _rms_norm,
    "logsumexp": lambda x: (x - x.detach().amax(-1, keepdim=True)).logsumexp(-1) + x.detach().amax(-1),
    "cross_entropy": _cross_entropy,
}
EXPONENTIALS = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sinh", "cosh", "asinh", "acosh", "atanh"]
ANGLES = ["sin", "cos", "tan", "asin", "acos", "atan"]
OF_ONE = [*EXPONENTIALS, *ANGLES, "sqrt", "rsqrt", "reciprocal", "square", "tanh", "erf", "sigmoid", "silu", "gelu"]
OF_TWO = ["multiply", "divide", "pow", "atan2", "logaddexp", "remainder", "fmod"]
ALONG_ROWS = ["sum", "mean", "prod", "var", "logsumexp", "cumsum", "softmax", "log_softmax"]
LAYERS = ["layer_norm", "rms_norm", "cross_entropy"]


def _ours(name):
    if name == "cross_entropy":
        return lambda x: tg.cross_entropy(x, tg.asarray(_labels(x), device=x.device), reduction="none")
    return lambda *x: getattr(tg, name)(*x, **{"axis": -1} if name in ALONG_ROWS else {})


def _theirs(name):
    return REFERENCES.get(name) or (lambda *x: getattr(torch, name)(*x, *[-1] * (name in ALONG_ROWS)))


def _cotangent(y, dtype):
    return Data(tuple(y.shape), dtype, 2000, "real")


def _terms(name, x, g):
    """Where the value, or with `g` the gradient, is a sum that may cancel: the magnitudes of its terms."""
    if g is None:
        if name == "gelu":
            return x[0]
        largest = {"logsumexp": lambda: x[0].amax(-1), "logaddexp": lambda: torch.maximum(*x)}
        if name in ("sum", "mean", "cumsum"):
            return _theirs(name)(x[0].abs())
        return largest[name]() if name in largest else 0
    match name:
        case "cumsum":
            return g.abs().flip(-1).cumsum(-1)
        case "softmax":
            return g * x[0].softmax(-1)
        case "log_softmax":
            return g
        case "rms_norm" | "layer_norm":
            return g * ((x[0] if name == "rms_norm" else _centred(x[0])).square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        case "silu" | "gelu":
            return g * _theirs(name)(x[0]) / x[0]
    return 0


def _evaluate(case, value, gradient, inputs):
    scope = {"value": value, "gradient": gradient, **inputs}
    exec("\n".join(case.body()), scope)
    return {name: scope[name] for name in (line.partition(" ")[0] for line in case.body())}


def expect(case):
    inputs = {name: torch.tensor(data.array().values) for name, data in case.inputs().items()}
    (dtype,) = {data.dtype for data in case.inputs().values()}
    limits = torch.finfo(getattr(torch, dtype))

    def in_range(x):
        return x.numel() > 0 and (x.abs() <= limits.max / 2).all()

    def judged(want, terms):
        require(in_range(want))
        scale = max(float(torch.as_tensor(x).detach().double().norm()) for x in (want, terms))
        # Subnormals may flush.
        return Digits(want.detach().numpy(), dtype, TOLERANCE[dtype] * scale + 4 * limits.tiny * want.numel() ** 0.5)

    def value(name, *x):
        require(all(in_range(each) and each.shape == x[0].shape for each in x))
        require(all(((each == 0) | (each.abs() >= limits.tiny)).all() for each in x))
        # The limits that the manual states.
        require(name != "var" or dtype == "float16" or in_range(_centred(x[0]).square().sum(-1)))
        require(name != "prod" or x[0].shape[-1] <= 1024)
        return judged(_theirs(name)(*x), _terms(name, x, None))

    def gradient(name, place, *x):
        value(name, *x)
        x = [each.clone().requires_grad_() for each in x]
        y = _theirs(name)(*x)
        g = torch.tensor(_cotangent(y, dtype).array().values)
        return judged(torch.autograd.grad(y, x[place], g)[0], _terms(name, x, g))

    return _evaluate(case, value, gradient, inputs)


def run(case, device, mode):
    def value(name, *x):
        return _ours(name)(*x)

    def gradient(name, place, *x):
        y, pull_back = tg.vjp(_ours(name), *x)
        return pull_back(_cotangent(y, y.dtype.name).tensor(device))[place]

    def function(inputs):
        return _evaluate(case, value, gradient, inputs)

    inputs = {name: data.tensor(device) for name, data in case.inputs().items()}
    return (tg.jit(function) if mode == "jit" else function)(inputs)


class DigitsWriter:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def case(self):
        pick = self.rng.choice
        name = pick(pick([OF_ONE, OF_TWO, ALONG_ROWS, LAYERS]))
        shape = pick([1, 2, 7]), pick([2, 3, 17, 64, 333, 1000, 1024, 4099, 20_000])
        dtype = pick(["float32"] * 4 + ["float16", "bfloat16"])
        operands = ["x1", "x2"][: 1 + (name in OF_TWO)]
        lines = [
            f"{x} = Data({shape}, {dtype!r}, {self.rng.randrange(10**6)}, {pick(list(EXTREMES))!r}, {pick(LAYOUTS)!r})"
            for x in operands
        ]
        call = pick([f"value({name!r}", f"gradient({name!r}, {self.rng.randrange(len(operands))}"])
        return Case("digits", (*lines, f"v3 = {call}, {', '.join(operands)})"))
