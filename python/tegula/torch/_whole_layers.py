"""Layers that PyTorch would take apart before we saw them, or trade for one device's kernels.

Each becomes the operator `tegula::layer`, which names an entry of the table, and whose derivative is ours.
"""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import fx
from torch._subclasses import FakeTensor

from .._core import Tensor
from ._aten_layers import WIDEST_HEAD
from ._memory import inverse, memory_order
from ._table import TABLE, Function, lowers, pull_back

Optional = torch.Tensor | None
_TENSOR, _SIZE = "<tensor>", "<size>"  # Hold places among a layer's settings.

_library = torch.library.Library("tegula", "FRAGMENT")  # type: ignore[no-untyped-call]
torch.library.define(
    "tegula::layer", "(str call, Tensor[] tensors, SymInt[] shape, int[] order) -> Tensor", lib=_library
)
torch.library.define(
    "tegula::layer_backward",
    "(str call, Tensor[] tensors, Tensor? result, Tensor cotangent, bool[] wanted) -> Tensor[]",
    lib=_library,
)


def _result_example(call: str, tensors: list[torch.Tensor], shape: list[int], order: list[int]) -> torch.Tensor:
    return torch.empty_permuted(shape, order, dtype=tensors[0].dtype, device=tensors[0].device)


def _gradient_examples(
    call: str, tensors: list[torch.Tensor], result: Optional, cotangent: torch.Tensor, wanted: list[bool]
) -> Any:
    return [torch.empty_like(x) for x, is_wanted in zip(tensors, wanted, strict=True) if is_wanted]


torch.library.register_fake("tegula::layer", _result_example, lib=_library)
torch.library.register_fake("tegula::layer_backward", _gradient_examples, lib=_library)


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: str, shape: list[int], order: list[int], *tensors: torch.Tensor) -> Any:
        result = torch.ops.tegula.layer(call, tensors, shape, order)
        ctx.call = call
        # Only attention's derivative reads its result. The others' may be written over.
        ctx.save_for_backward(result if "attention" in call else None, *tensors)
        return result

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> Any:
        (result, *tensors), wanted = ctx.saved_tensors, ctx.needs_input_grad[3:]
        found = iter(torch.ops.tegula.layer_backward(ctx.call, tensors, result, cotangent, wanted))
        return None, None, None, *(next(found) if is_wanted else None for is_wanted in wanted)


def _evaluate(call: str, tensors: Sequence[Tensor], shape: Sequence[int]) -> Any:
    (name, *settings), rest = json.loads(call), iter(tensors)
    return TABLE[name].function(*[next(rest) if x == _TENSOR else shape[2:] if x == _SIZE else x for x in settings])


@lowers("tegula.layer")
def _forward(call: str, tensors: Sequence[Tensor], shape: Sequence[int], order: Sequence[int]) -> Any:
    return _evaluate(call, tensors, shape)


@lowers("tegula.layer_backward")
def _backward(call: str, tensors: Sequence[Tensor], result: Tensor | None, g: Tensor, wanted: Sequence[bool]) -> Any:
    found = pull_back(lambda *inputs: _evaluate(call, inputs, g.shape), tensors, wanted, g, result)
    return [x for x in found if x is not None]


class _Result(NamedTuple):
    """What PyTorch's own layer gave. Its dtype shows what autocast does, and later views count on its layout."""

    dtype: torch.dtype
    order: list[int]

    def of(self, name: str, shape: Sequence[int], x: torch.Tensor, *rest: Any) -> Any:
        arguments = [x.to(self.dtype), *rest]
        settings = [_TENSOR if isinstance(each, torch.Tensor) else each for each in arguments]
        call = json.dumps([name, *settings], default=_specialised)
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        return _Layer.apply(call, list(shape), self.order, *tensors)  # type: ignore[no-untyped-call]


def _specialised(symbol: Any) -> float:
    return {torch.SymBool: bool, torch.SymInt: int}.get(type(symbol), float)(symbol)  # type: ignore[no-any-return]


# These have the parameters of PyTorch's functions.


def _attention(
    result: _Result,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: Optional = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p > 0 or max(query.shape[-1], value.shape[-1]) > WIDEST_HEAD:
        y = F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
        return y.permute(result.order).contiguous().permute(inverse(result.order))
    others = [(*x.shape[:-3], 1) if enable_gqa else x.shape[:-2] for x in (key, value)]
    shape = (*torch.broadcast_shapes(query.shape[:-2], *others), query.shape[-2], value.shape[-1])  # type: ignore[no-untyped-call]
    rest = key.to(result.dtype), value.to(result.dtype), attn_mask, 0, is_causal, scale, enable_gqa
    return result.of("scaled_dot_product_attention", shape, query, *rest)


def _cross_entropy(
    result: _Result,
    input: torch.Tensor,
    target: torch.Tensor,
    weight: Optional = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    shape = (input.shape[0], *input.shape[2:]) if reduction == "none" and input.ndim > 1 else ()
    how = ("none", "mean", "sum").index(reduction)
    return result.of("cross_entropy_loss", shape, input, target, weight, how, ignore_index, label_smoothing)


def _layer_norm(
    result: _Result,
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
) -> Any:
    return result.of("layer_norm", input.shape, input, normalized_shape, weight, bias, eps)


def _rms_norm(
    result: _Result,
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: Optional = None,
    eps: float | None = None,
) -> Any:
    return result.of("rms_norm", input.shape, input, normalized_shape, weight, eps)


def _group_norm(
    result: _Result,
    input: torch.Tensor,
    num_groups: int,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
) -> Any:
    return result.of("group_norm", input.shape, input, num_groups, weight, bias, eps)


def _interpolate(
    result: _Result,
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    if mode == "area" or not input.is_floating_point():
        return F.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    given = scale_factor if size is None else size
    each = list(given) if isinstance(given, Sequence) else [given] * (input.ndim - 2)
    factors = [float(factor) for factor in each] if size is None else None
    if factors is not None:
        each = [
            extent * int(factor) if factor.is_integer() else math.floor(extent * factor)
            for extent, factor in zip(input.shape[2:], factors, strict=True)
        ]
    extent = (_SIZE, None) if factors is None or recompute_scale_factor else (None, factors)
    return result.of(
        "tegula.interpolate", (*input.shape[:2], *each), input, *extent, mode, bool(align_corners), antialias
    )


_REPLACEMENTS: dict[Any, Function] = {
    F.scaled_dot_product_attention: _attention,
    F.cross_entropy: _cross_entropy,
    F.layer_norm: _layer_norm,
    F.rms_norm: _rms_norm,
    torch.rms_norm: _rms_norm,
    F.group_norm: _group_norm,
    F.interpolate: _interpolate,
}


def _replacement(replace: Function, result: _Result) -> Function:
    def whole_layer(*args: Any, **kwargs: Any) -> Any:
        return replace(result, *args, **kwargs)

    return whole_layer


def keep_layers_whole(graph: fx.GraphModule) -> None:
    """In a graph of Dynamo's. Subclasses and `torch.func` know only PyTorch's own operators, and keep them."""
    for module in graph.modules():
        if not isinstance(module, fx.GraphModule):
            continue
        for node in module.graph.nodes:
            example = node.meta.get("example_value")
            if node.op == "call_function" and node.target in _REPLACEMENTS and type(example) is FakeTensor:
                node.target = _replacement(_REPLACEMENTS[node.target], _Result(example.dtype, memory_order(example)))
        module.recompile()
