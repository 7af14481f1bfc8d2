"""Reductions, sorting and matrix products."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _core as tg
from .._core import Dtype, Tensor
from ._table import Function, Site, define, lowers, wide, widened

Axes = int | Sequence[int] | None


def _axes(x: Tensor, axes: Axes) -> Axes:
    """To PyTorch an empty list means all, and a scalar has an axis 0."""
    return None if x.ndim == 0 or (isinstance(axes, Sequence) and not axes) else axes


def _reduction(function: Function) -> Function:
    return lambda x, axes=None, keepdim=False: function(x, _axes(x, axes), keepdim)


def _in_result_dtype(function: Function) -> Function:
    return lambda site, x, *rest: function(x.astype(site.dtype), *rest)


def _with_positions(extreme: Function, position: Function) -> Function:
    return lambda *arguments: (_reduction(extreme)(*arguments), _reduction(position)(*arguments))


def _along_axis(function: Function) -> Function:
    return lambda x, axis, *_: function(x, axis) if x.ndim else function(x[None], 0)[0]


def _truth(function: Function) -> Function:
    return lambda x, axes=None, keepdim=False: function(x, axes if x.ndim else None, keepdim)


_ACCUMULATED = {
    "sum prims.sum": _reduction(tg.sum),
    "mean": _reduction(tg.mean),
    "prod": _reduction(tg.prod),
    "logsumexp": _reduction(tg.logsumexp),
    "cumsum": _along_axis(tg.cumsum),
    "_softmax": _along_axis(tg.softmax),
    "_log_softmax": _along_axis(tg.log_softmax),
}
define({names: _in_result_dtype(function) for names, function in _ACCUMULATED.items()}, site=True)
define(
    {
        "amax max.default": _reduction(tg.max),
        "amin min.default": _reduction(tg.min),
        "argmax": _reduction(tg.argmax),
        "argmin": _reduction(tg.argmin),
        "max.dim": _with_positions(tg.max, tg.argmax),
        "min.dim": _with_positions(tg.min, tg.argmin),
        "any": _truth(tg.any),
        "all": _truth(tg.all),
    }
)


@lowers("var.correction")
def _var(x: Tensor, axes: Axes, *, correction: float = 1, keepdim: bool) -> Tensor:
    return tg.var(x, _axes(x, axes), correction=correction, keepdims=keepdim)


@lowers("var_mean.correction")
def _var_mean(x: Tensor, axes: Axes, *, correction: float = 1, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _var(x, axes, correction=correction, keepdim=keepdim), tg.mean(x, _axes(x, axes), keepdim)


@lowers("linalg_vector_norm", site=True)
def _vector_norm(site: Site, x: Tensor, order: float, axes: Axes, keepdim: bool) -> Tensor:
    sizes, axes = tg.abs(x.astype(widened(site.dtype))), _axes(x, axes)
    if abs(order) == float("inf"):
        return (tg.max if order > 0 else tg.min)(sizes, axes, keepdim)
    if order in (0, 1):
        return tg.sum(sizes if order else sizes != 0, axes, keepdim)
    return (
        tg.sqrt(tg.sum(sizes * sizes, axes, keepdim))
        if order == 2
        else tg.sum(sizes**order, axes, keepdim) ** (1 / order)
    )


@lowers("topk")
def _top_k(x: Tensor, k: int, axis: int, largest: bool, is_sorted: bool) -> tuple[Tensor, Tensor]:
    return tg.top_k(x, k, axis, largest=largest) if x.ndim else (x, tg.zeros_like(x))


@lowers("sort.default sort.stable")
def _sort(x: Tensor, dim: int, descending: bool, stable: bool = True) -> tuple[Tensor, Tensor]:
    if x.ndim == 0:
        return x, tg.zeros_like(x)
    positions = tg.argsort(x, dim, descending=descending)
    return tg.take_along_axis(x, positions, dim, mode="drop"), positions


@lowers("mm.default bmm.default")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    allows_tf32 = a.dtype == Dtype.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return tg.matmul(a, b, precision="tf32" if allows_tf32 else "full")


@lowers("addmm.default baddbmm.default")
def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    product = _matmul(a, b) if alpha == 1 else wide(_matmul(a, b)) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else wide(bias) * beta)
