"""Each elementwise derivative at the ends of its range, point by point, against PyTorch in float64."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F

import tegula as tg
from oracle import assert_each_close, cases, need_hardware, put

SIZES = [1e-37, 1e-30, 1e-20, 1e-10, 1e-4, 0.1, 1 - 2**-24, 1, 1 + 2**-23, 3, 6, 10, 20, 40, 80, 1e4, 1e10, 1e20, 3e38]
POINTS = [0, *SIZES, *(-size for size in SIZES), np.inf, -np.inf]
FEWER = [0, 1e-30, -1e-10, 0.1, 1, -1, -3, 30, 1e10, -1e20, 1e30, np.inf]


def sigmoid(x):
    return torch.where(x > 0, 1 - torch.sigmoid(-x), torch.sigmoid(x))


def near_zero_or(own, elsewhere):
    return lambda x: torch.where(x.abs() < 1, own(x), elsewhere(x))


tanh = near_zero_or(torch.tanh, lambda x: 2 * sigmoid(2 * x) - 1)
logistic = near_zero_or(lambda x: 0.5 + 0.5 * torch.tanh(x / 2), sigmoid)

PLAIN = """abs square reciprocal sqrt rsqrt exp exp2 log log2 log10 log1p sin cos tan erf relu asin acos atan sinh cosh
    asinh acosh atanh"""
# Where a result has rounded to its limit, PyTorch's own rule gives 0 even in float64. These forms keep the digits.
OF_ONE = {
    **{name: (getattr(tg, name), getattr(torch, name)) for name in PLAIN.split()},
    "expm1": (tg.expm1, lambda x: x.exp() - 1),
    "tanh": (tg.tanh, tanh),
    "sigmoid": (tg.sigmoid, logistic),
    "silu": (tg.silu, lambda x: x * logistic(x)),
    "softplus": (lambda x: tg.logaddexp(x, 0), lambda x: -F.logsigmoid(-x)),
    "gelu": (tg.gelu, lambda x: x * torch.erfc(-x * 0.5**0.5) / 2),
    "gelu:tanh": (
        lambda x: tg.gelu(x, approximate="tanh"),
        lambda x: x * logistic((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
    ),
    "cube": (lambda x: x**3, lambda x: x**3),
    "root": (lambda x: x**0.5, lambda x: x**0.5),
}
OF_TWO = ["multiply", "divide", "pow", "atan2", "logaddexp", "fmod", "remainder", "maximum"]
# Their rules are more than the maths functions, which the forward tests try in software.
IN_SOFTWARE = ["tanh", "asinh", "gelu", "atan2"]


def check(got, want, points, inside):
    """Outside a function's domain, and where PyTorch gives NaN for want of a limit, any value will do."""
    want = want.numpy(force=True)
    defined = inside.numpy() & ~np.isnan(want)
    assert defined.sum() >= 10
    assert_each_close(tg.asarray(got.numpy()[defined], device="cpu"), want[defined], points[defined])


def slope(function, place=0):
    return tg.grad(lambda *x: tg.sum(function(*x)), argnums=place)


def slope_in_torch(y, x):
    if not y.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(y.sum(), x, create_graph=True, materialize_grads=True)[0]


@cases("name", OF_ONE)
def test_of_one_operand(device, name):
    if name not in IN_SOFTWARE:
        need_hardware(device)
    ours, theirs = OF_ONE[name]
    x, points = put(POINTS, tg.float32, device)
    a = torch.tensor(points, requires_grad=True)
    y = theirs(a)
    first = slope_in_torch(y, a)
    check(slope(ours)(x), first, points, ~y.isnan())
    if device.target.emulated:
        return
    check(tg.jvp(ours, (x,), (tg.ones_like(x),))[1], first, points, ~y.isnan())
    # At infinity the second derivative is a product of 0 and infinity in either library.
    inside = ~y.isnan() & a.isfinite() & first.float().isfinite()
    second = slope_in_torch(first, a)
    if name == "softplus":
        second = slope_in_torch(sigmoid(a), a)
    check(slope(slope(ours))(x), second, points, inside)
    check(tg.jvp(slope(ours), (x,), (tg.ones_like(x),))[1], second, points, inside)


@cases("name", OF_TWO)
def test_of_two_operands(device, name):
    if name not in IN_SOFTWARE:
        need_hardware(device)
    both, points = put(list(itertools.product(FEWER, FEWER)), tg.float32, device)
    x, a = (both[:, 0], both[:, 1]), [torch.tensor(column, requires_grad=True) for column in points.T]
    y = getattr(torch, name)(*a)
    for place in range(2):
        want = slope_in_torch(y, a[place])
        check(slope(getattr(tg, name), place)(*x), want, points, ~y.isnan())
        if not device.target.emulated:
            tangents = tuple(tg.ones_like(each) for each in x)[:1]

            def of_one(varied, place=place):
                return getattr(tg, name)(*x[:place], varied, *x[place + 1 :])

            check(tg.jvp(of_one, (x[place],), tangents)[1], want, points, ~y.isnan())


def test_the_slope_of_a_half_is_not_taken_from_its_rounded_result(device):
    x, a = put([3, 5, -7], tg.bfloat16, device)
    np.testing.assert_allclose(slope(tg.tanh)(x).numpy(), np.cosh(a) ** -2, rtol=1e-2)
