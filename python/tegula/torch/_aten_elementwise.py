"""Functions of each element, new tensors, and random numbers."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .. import _core as tg
from .._core import Dtype, Tensor, _random
from ._memory import our_dtype, torch_dtype
from ._table import Function, Site, define, is_float, lowers, wide, widened

Operand = Tensor | float


def _promoted(function: Function) -> Function:
    """In the dtype that PyTorch has found for the result. A number is not rounded to half precision."""

    def lowering(site: Site, *operands: Any, **options: Any) -> Any:
        is_uniform = all(isinstance(x, Tensor) and x.dtype == site.dtype for x in operands)
        dtype = site.dtype if is_uniform else widened(site.dtype)
        return function(*(x.astype(dtype) if isinstance(x, Tensor) else x for x in operands), **options)

    return lowering


def _compared(function: Function) -> Function:
    def lowering(a: Tensor, b: Operand) -> Any:
        if not isinstance(b, Tensor) or a.dtype == b.dtype:
            return function(a, b)
        examples = [torch.empty(x.shape, dtype=torch_dtype(x.dtype), device="meta") for x in (a, b)]
        dtype = our_dtype("a comparison", torch.result_type(*examples))
        return function(a.astype(dtype), b.astype(dtype))

    return lowering


def _scaled(x: Operand, alpha: float) -> Operand:
    return x if alpha == 1 else (wide(x) if isinstance(x, Tensor) else x) * alpha


def _divide(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return tg.divide(a, b)
    if rounding_mode == "floor":
        return tg.floor_divide(a, b)
    rest = tg.fmod(a, b)
    return tg.trunc(tg.divide(a, b)) if is_float(rest.dtype) else tg.floor_divide(a - rest, b)


def _power(x: Operand, exponent: Operand) -> Tensor:
    if isinstance(x, Tensor) and not isinstance(exponent, Tensor):
        if exponent in (1, 2, 3):
            return functools.reduce(tg.multiply, [x] * int(exponent))
        if exponent in (0.5, -0.5):
            return tg.sqrt(x) if exponent > 0 else tg.rsqrt(x)
    return tg.pow(x, exponent)


_SAME_NAMES = """
    abs floor ceil trunc reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh erf sigmoid silu
    relu asin acos atan sinh cosh asinh acosh atanh atan2 logaddexp remainder fmod floor_divide minimum maximum
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
"""
_ARITHMETIC: dict[str, Function] = {name: getattr(tg, name) for name in _SAME_NAMES.split()} | {
    "add": lambda a, b, alpha=1: tg.add(a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: tg.subtract(a, _scaled(b, alpha)),
    "mul": tg.multiply,
    "div true_divide": _divide,
    "pow": _power,
    "neg": tg.negative,
    "sign": lambda x: tg.where(x != x, tg.zeros_like(x), x if x.dtype == Dtype.bool else tg.sign(x)),
    "round.default": tg.round,
    "bitwise_not": tg.bitwise_invert,
    "__lshift__": tg.bitwise_left_shift,
    "__rshift__": tg.bitwise_right_shift,
    "clamp": lambda x, low, high: tg.clip(x, low, high),
    "gelu": tg.gelu,
    "fmax": lambda a, b: tg.where((a >= b) | tg.isnan(b), a, b),
    "fmin": lambda a, b: tg.where((a <= b) | tg.isnan(b), a, b),
}
define({names: _promoted(function) for names, function in _ARITHMETIC.items()}, site=True)
_COMPARISONS = {
    "eq": tg.equal,
    "ne": tg.not_equal,
    "lt": tg.less,
    "le": tg.less_equal,
    "gt": tg.greater,
    "ge": tg.greater_equal,
}
define({name: _compared(function) for name, function in _COMPARISONS.items()})
define({f.__name__: f for f in (tg.isnan, tg.isinf, tg.logical_not, tg.logical_and, tg.logical_or, tg.logical_xor)})


@lowers("where.self", site=True)
def _where(site: Site, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return tg.where(condition.astype(Dtype.bool), a.astype(site.dtype), b.astype(site.dtype))


def _full(site: Site, shape: Sequence[int], value: Operand) -> Tensor:
    if isinstance(value, Tensor):
        return tg.broadcast_to(value, shape)
    if not is_float(site.dtype):
        value = bool(value) if site.dtype == Dtype.bool else int(value)
    return tg.full(shape, value, dtype=site.dtype, device=site.device)


def _arange(site: Site, *bounds: float) -> Tensor:
    return tg.arange(*bounds, dtype=widened(site.dtype), device=site.device)


def _uniform(site: Site, shape: Sequence[int]) -> Tensor:
    return _random.uniform(site.draw_key(), shape, dtype=site.dtype)


def _normal(site: Site, shape: Sequence[int]) -> Tensor:
    return _random.normal(site.draw_key(), shape, dtype=widened(site.dtype))


def _randint(site: Site, low: int, high: int, shape: Sequence[int]) -> Tensor:
    return _random.randint(site.draw_key(), low, high, shape)


define(
    {
        "full": _full,
        "full_like fill": lambda site, x, value: _full(site, x.shape, value),
        "scalar_tensor": lambda site, value: _full(site, (), value),
        "empty.memory_format empty_strided empty_permuted _efficientzerotensor": lambda site, shape, *_: _full(
            site, shape, 0
        ),
        "new_empty_strided": lambda site, x, shape, strides: _full(site, shape, 0),
        "arange": _arange,
        "prims.iota": lambda site, length, *, start, step, requires_grad: _arange(site, length) * step + start,
        "rand": _uniform,
        "randn": _normal,
        "rand_like": lambda site, x: _uniform(site, x.shape),
        "randn_like": lambda site, x: _normal(site, x.shape),
        "uniform": lambda site, x, low, high: wide(_uniform(site, x.shape)) * (high - low) + low,
        "normal_functional": lambda site, x, mean, std: _normal(site, x.shape) * std + mean,
        "randint.default": lambda site, high, shape: _randint(site, 0, high, shape),
        "randint.low": _randint,
        "randperm": lambda site, count: _random.permutation(site.draw_key(), count),
        "bernoulli.p": lambda site, x, p: _random.bernoulli(site.draw_key(), p, x.shape),
        "bernoulli.default": lambda site, p: _random.bernoulli(site.draw_key(), p, p.shape),
    },
    site=True,
)


@lowers("native_dropout", site=True)
def _dropout(site: Site, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, tg.ones_like(x, dtype=Dtype.bool)
    key = site.draw_key()
    return tg.dropout(x, key, p), _random.bernoulli(key, 1 - p, x.shape)
