"""Attention, norms, losses, convolutions, pooling and resizing."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from .. import _core as tg
from .._core import Dtype, Tensor
from ._table import Function, define, is_float, lowers, pull_back, unsupported, wide

Sizes = Sequence[int]
Parameter = Tensor | None
WIDEST_HEAD = 576


@lowers("scaled_dot_product_attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout:
        raise unsupported("dropout within attention, of a model that was exported for training,")
    queries, keys = q.shape[-2], k.shape[-2]
    if causal and queries != keys:  # PyTorch aligns the first query with the first key.
        seen = tg.tril(tg.ones((queries, keys), dtype=Dtype.bool, device=q.device))
        mask = seen if mask is None else mask & seen if mask.dtype == Dtype.bool else tg.where(seen, mask, -math.inf)
        causal = False
    batch = tg.broadcast_shapes(*(x.shape[:-3] for x in (q, k, v)))
    rank = max(x.ndim for x in (q, k, v))

    def batched(x: Tensor, heads: int = 1) -> Tensor:
        shape = tg.broadcast_shapes(x.shape[-3:], (heads, 1, 1))
        return tg.broadcast_to(x, (*batch, *shape)).reshape(math.prod(batch), *shape)

    shared_heads = max((1, *k.shape)[-3], (1, *v.shape)[-3])
    q = batched(q, 1 if enable_gqa else shared_heads)
    mask = batched(mask) if mask is not None and len(batch) > 1 else mask
    y = tg.attention(q, batched(k, shared_heads), batched(v, shared_heads), causal, mask, scale)
    return y.reshape((*batch, *y.shape[1:])[-rank:])


@lowers("cross_entropy_loss")
def _cross_entropy(
    logits: Tensor, targets: Tensor, weight: Parameter, reduction: int, ignore_index: int, smoothing: float
) -> Tensor:
    how = ("none", "mean", "sum")[reduction]
    if weight is None and not smoothing and not is_float(targets.dtype):
        return tg.cross_entropy(logits, targets, ignore_index=ignore_index, reduction=how)
    axis = min(logits.ndim - 1, 1)
    classes = logits.shape[axis]
    weights = tg.ones(classes, device=logits.device) if weight is None else wide(weight)
    terms = -tg.log_softmax(wide(logits), axis) * weights.reshape(classes, *[1] * (logits.ndim - axis - 1))
    count: Tensor | int
    if is_float(targets.dtype):
        losses, count = (
            tg.sum(terms * (wide(targets) * (1 - smoothing) + smoothing / classes), axis),
            targets.size // classes,
        )
    else:
        counts = targets != ignore_index
        own = tg.take(weights, tg.where(counts, targets, 0)) * counts
        losses = tg.cross_entropy(wide(logits), targets, ignore_index=ignore_index, reduction="none") * own
        if smoothing:
            losses = losses * (1 - smoothing) + tg.where(counts, tg.mean(terms, axis), 0) * smoothing
        count = tg.sum(own)
    return losses if how == "none" else tg.sum(losses) if how == "sum" else tg.sum(losses) / count


def _over_last_axes(norm: Function, x: Tensor, shape: Sizes, parameters: Sequence[Parameter], eps: float) -> Any:
    rows = x.reshape(*x.shape[: x.ndim - len(shape)], math.prod(shape))
    return norm(rows, *(None if each is None else each.reshape(-1) for each in parameters), eps=eps).reshape(x.shape)


@lowers("layer_norm")
def _layer_norm(x: Tensor, shape: Sizes, weight: Parameter, bias: Parameter, eps: float, cudnn: bool = True) -> Any:
    return _over_last_axes(tg.layer_norm, x, shape, [weight, bias], eps)


@lowers("rms_norm")
def _rms_norm(x: Tensor, shape: Sizes, weight: Parameter, eps: float | None) -> Any:
    default = 2.0**-52 if x.dtype == Dtype.float64 else 2.0**-23
    return _over_last_axes(tg.rms_norm, x, shape, [weight], default if eps is None else eps)


@lowers("group_norm")
def _group_norm(x: Tensor, groups: int, weight: Parameter, bias: Parameter, eps: float, cudnn: bool = True) -> Tensor:
    return tg.group_norm(x, groups, weight, bias, eps=eps)


@lowers("_native_multi_head_attention")
def _multi_head_attention(q: Tensor, k: Tensor, v: Tensor, width: int, heads: int, *rest: Any) -> tuple[Tensor, Tensor]:
    """This and the next are the fast paths of PyTorch's own modules in inference. Their masks mark what is hidden."""
    w, bias, out_w, out_bias, hidden, _, averages, mask_type = rest
    q, k, v = (
        tg.swapaxes((x @ own_w.T + own_bias).reshape(*x.shape[:2], heads, width // heads), 1, 2)
        for x, own_w, own_bias in zip((q, k, v), tg.split(w, 3), tg.split(bias, 3), strict=True)
    )
    seen = None if hidden is None else hidden[:, None, None] == 0 if mask_type == 1 else hidden == 0
    y = tg.swapaxes(tg.attention(q, k, v, mask=seen), 1, 2)
    scores = q @ k.mT / math.sqrt(width // heads)
    weights = tg.softmax(scores if seen is None else tg.where(seen, scores, -math.inf))
    return y.reshape(*y.shape[:2], width) @ out_w.T + out_bias, tg.mean(weights, 1) if averages else weights


@lowers("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Any:
    projections, (uses_gelu, norm_first, eps), norms = rest[:4], rest[4:7], (rest[7:9], rest[9:11])
    up, up_bias, down, down_bias, hidden, mask_type = rest[11:]

    def attend(x: Tensor) -> Tensor:
        return _multi_head_attention(x, x, x, width, heads, *projections, hidden, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Any:
        return (tg.gelu if uses_gelu else tg.relu)(x @ up.T + up_bias) @ down.T + down_bias

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        x = x + block(tg.layer_norm(x, *norm, eps=eps)) if norm_first else tg.layer_norm(x + block(x), *norm, eps=eps)
    return x


@lowers("_native_batch_norm_legit_functional")
def _batch_norm(
    x: Tensor,
    weight: Parameter,
    bias: Parameter,
    running_mean: Parameter,
    running_var: Parameter,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor | None, ...]:
    """The result, the batch's mean and inverse deviation, and the new running statistics."""
    if not training:
        return tg.batch_norm(x, running_mean, running_var, weight, bias, eps=eps), None, None, running_mean, running_var
    others, count = (0, *range(2, x.ndim)), x.size // x.shape[1]
    mean, var = tg.mean(wide(x), others), tg.var(wide(x), others)
    # Far from zero the mean is rounded. What that leaves over is the mean of the centred values.
    centred = wide(x) - mean.reshape([x.shape[1]] + [1] * (x.ndim - 2))
    y = tg.batch_norm(centred, tg.mean(centred, others), var, weight, bias, eps=eps)
    results = y.astype(x.dtype), mean, tg.rsqrt(var + eps)
    if running_mean is None or running_var is None:
        return results
    unbiased = var * count / (count - 1)
    return *results, *(
        wide(old) * (1 - momentum) + new * momentum for old, new in [(running_mean, mean), (running_var, unbiased)]
    )


define(
    {
        "_native_batch_norm_legit.no_stats": lambda x, w, b, *rest: _batch_norm(x, w, b, None, None, *rest),
        "_native_batch_norm_legit_no_training": lambda *most: _batch_norm(*most[:5], False, *most[5:])[:3],  # type: ignore[call-arg]
    }
)


def _per_axis(sizes: Sizes, rank: int) -> Any:
    return sizes[0] if len(sizes) == 1 or rank == 1 else tuple(sizes)


@lowers("convolution")
def _convolution(
    x: Tensor,
    w: Tensor,
    bias: Parameter,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    rank = w.ndim - 2
    if transposed and rank == 3:
        raise unsupported("a transposed convolution of volumes")
    sizes = {"stride": stride, "padding": padding, "dilation": dilation}
    if transposed:
        sizes["output_padding"] = output_padding
    function = getattr(tg, f"conv_transpose{rank}d" if transposed else f"conv{rank}d")
    return function(x, w, bias, groups=groups, **{name: _per_axis(each, rank) for name, each in sizes.items()})


@lowers("convolution_backward")
def _convolution_backward(g: Tensor, x: Tensor, w: Tensor, bias_shape: Sizes | None, *rest: Any) -> list[Tensor | None]:
    *settings, wanted = rest
    found = pull_back(lambda x, w: _convolution(x, w, None, *settings), [x, w], wanted[:2], g)
    return [*found, tg.sum(g, (0, *range(2, g.ndim))) if wanted[2] else None]


def _max_pool(x: Tensor, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool) -> Tensor:
    size, stride, padding, dilation = (_per_axis(each, 2) for each in (size, stride or size, padding, dilation))
    return tg.max_pool2d(x, size, stride, padding, dilation, ceil_mode)  # type: ignore[arg-type]


def _average_pool(
    x: Tensor, size: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool, counts_padding: bool, divisor: int | None
) -> Tensor:
    if divisor is not None:
        raise unsupported("divisor_override")
    size, stride, padding = (_per_axis(each, 2) for each in (size, stride or size, padding))
    return tg.avg_pool2d(x, size, stride, padding, ceil_mode, counts_padding)  # type: ignore[arg-type]


def _slope(function: Function, g: Tensor, x: Tensor, *settings: Any) -> Tensor | None:
    return pull_back(lambda x: function(x, *settings), [x], [True], g)[0]


define(
    {
        "max_pool2d_with_indices": lambda *arguments: (_max_pool(*arguments), None),
        "max_pool2d_with_indices_backward": lambda *arguments: _slope(_max_pool, *arguments[:-1]),
        "avg_pool2d": _average_pool,
        "avg_pool2d_backward": functools.partial(_slope, _average_pool),
        "_adaptive_avg_pool2d": lambda x, size: tg.adaptive_avg_pool2d(x, tuple(size)),
        "_adaptive_avg_pool2d_backward": lambda g, x: _slope(tg.adaptive_avg_pool2d, g, x, g.shape[-2:]),
        "adaptive_max_pool2d": lambda x, size: (tg.adaptive_max_pool2d(x, tuple(size)), None),
        "adaptive_max_pool2d_backward": lambda g, x, indices: _slope(tg.adaptive_max_pool2d, g, x, g.shape[-2:]),
    }
)


@lowers("tegula.interpolate")
def _interpolate(x: Tensor, size: Sizes | None, factors: Sequence[float] | None, *settings: Any) -> Tensor:
    mode, align_corners, antialias = settings
    return tg.interpolate(x, size, factors, mode, align_corners, antialias=antialias)


def _upsample(mode: str, antialias: bool = False) -> Function:
    if "nearest" in mode:
        return lambda x, size, factors: _interpolate(x, size, factors, mode, False, False)
    return lambda x, size, align_corners, factors: _interpolate(x, size, factors, mode, align_corners, antialias)


define(
    {
        "upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec": _upsample("nearest"),
        "upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec": _upsample("linear"),
        "upsample_bicubic2d.vec": _upsample("cubic"),
        "_upsample_bilinear2d_aa.vec": _upsample("linear", antialias=True),
        "_upsample_bicubic2d_aa.vec": _upsample("cubic", antialias=True),
    }
)
