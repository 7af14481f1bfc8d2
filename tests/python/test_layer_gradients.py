"""The derivatives and batching rules of attention, convolutions, pooling, experts and the loss, against PyTorch."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from oracle import assert_close, assert_equal, cases, generator, need, need_hardware, normal, put, raises, seen_keys
from test_convolution import draws, flat, for_rank, in_any_layout, numbers

BOTH = [tg.float32, tg.bfloat16]


def drawn(device, dtype, *shapes):
    return [normal(shape, dtype, device, seed) for seed, shape in enumerate(shapes)]


def unzip(operands):
    return [x for x, _ in operands], [torch.tensor(a.copy()) for _, a in operands]


def as_ours(options, device):
    return {name: tg.asarray(x, device=device) if isinstance(x, np.ndarray) else x for name, x in options.items()}


def check_gradients(ours, theirs, operands):
    """`operands` are pairs of a tensor and its values."""
    tensors, exact = unzip(operands)
    out, pull_back = tg.vjp(ours, *tensors)
    cotangent, weights = normal(out.shape, out.dtype, out.device, seed=9)
    gradients = pull_back(cotangent)
    tg.eval(gradients)
    wanted = torch.autograd.grad(theirs(*(x.requires_grad_() for x in exact)), exact, torch.tensor(weights))
    for got, want in zip(gradients, wanted, strict=True):
        assert_close(tg.astype(got, out.dtype), want, out.dtype)


def check_transforms(device, ours, theirs, *shapes):
    """Tangents, second derivatives, and gradients for each example with each operand mapped in turn, and all."""
    need_hardware(device)
    need(device, tg.float64)
    tensors, exact = unzip(drawn(device, tg.float64, *shapes))
    batches, exact_batches = unzip(drawn(device, tg.float64, *((3, *shape) for shape in shapes)))
    every = tuple(range(len(shapes)))
    slopes = tg.grad(lambda *x: tg.sum(tg.sin(ours(*x))), every)

    def exact_slopes(*x):
        return torch.autograd.functional.vjp(lambda *x: theirs(*x).sin().sum(), x, create_graph=True)[1]

    def compare(got, want):
        for a, b in zip(got, want, strict=True):
            assert_close(a, b.detach(), tg.float64)

    direction, exact_direction = tuple(x[0] for x in batches), tuple(x[0] for x in exact_batches)
    tangent = torch.autograd.functional.jvp(theirs, tuple(exact), exact_direction)[1]
    compare([tg.jvp(ours, tensors, direction)[1]], [tangent])
    curvature = torch.autograd.functional.vjp(exact_slopes, tuple(exact), exact_direction)[1]
    compare(tg.vjp(slopes, *tensors)[1](direction), curvature)
    compare(tg.jvp(slopes, tensors, direction)[1], curvature)

    for mapped in {*((i,) for i in every), every}:
        axes = tuple(0 if i in mapped else None for i in every)
        got = tg.vmap(slopes, axes)(*(batches[i] if i in mapped else tensors[i] for i in every))
        each = [exact_slopes(*(exact_batches[i][n] if i in mapped else exact[i] for i in every)) for n in range(3)]
        compare(got, map(torch.stack, zip(*each, strict=True)))


# Attention


def attend(
    q, k, v, mask=None, sinks=None, causal=False, scale=None, window=(None, None), key_length=None, softcap=None
):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    seen = seen_keys(q.shape[2], k.shape[2], causal, window, key_length)

    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if isinstance(mask, np.ndarray):
        seen = seen & mask
    elif mask is not None:
        scores = scores + mask
    seen = torch.tensor(seen) & (scores > -np.inf)
    some = seen.any(-1, keepdim=True)
    scores = torch.where(some, torch.where(seen, scores, -np.inf), 0)
    if sinks is not None:
        scores = torch.cat([scores, sinks[..., None, None].expand(*q.shape[:3], 1)], -1)
    return (scores.softmax(-1)[..., : k.shape[2]] * some) @ v


def attention_with(device, options, further=("mask",)):
    """Ours and PyTorch's, as functions of q, k, v and perhaps the `further` arguments."""

    def of(function, options):
        return lambda q, k, v, *rest: function(q, k, v, **options, **dict(zip(further, rest, strict=False)))

    return of(tg.attention, as_ours(options, device)), of(attend, options)


def heads(queries, keys, dim=32, value_dim=None, batch=2, group=2, key_heads=2):
    shared = (batch, key_heads, keys)
    return (batch, group * key_heads, queries, dim), (*shared, dim), (*shared, value_dim or dim)


@cases("dtype", BOTH)
def test_causal_attention_with_grouped_heads(device, dtype):
    need_hardware(device)
    check_gradients(*attention_with(device, {"causal": True}), drawn(device, dtype, *heads(150, 197, 16)))


@cases("dtype", [*BOTH, tg.float16])
@cases(
    "shapes, options",
    [
        (heads(256, 256, 64, group=1), {"causal": True}),
        (heads(300, 37, 128), {"causal": True}),  # The first queries see no key.
        (heads(1, 13, 80, batch=1, group=6, key_heads=1), {}),  # Blocks share the heads of a group.
        (heads(70, 90, 512, 24, batch=1), {"scale": -0.03}),
        (heads(70, 90, 3, 300, batch=1), {"scale": 0.0}),
        (heads(200, 300), {"window": (33, 0)}),
        (heads(200, 300), {"window": (None, 5)}),
        (heads(200, 300), {"window": (0, 140), "key_length": np.array([170, 300])}),
    ],
)
def test_attention_options(device, shapes, options, dtype):
    need_hardware(device)
    check_gradients(*attention_with(device, options), drawn(device, dtype, *shapes))


def test_attention_never_reads_keys_past_key_length(device):
    lengths = np.array([70, 31, 0], np.int32)
    shapes = heads(40, 70, 16, 8, batch=3, key_heads=1)
    q, k, v, bias = drawn(device, tg.float32, *shapes, (2, 1, 70))
    past = (np.arange(70) >= lengths[:, None])[:, None, :, None]
    cached = [(put(np.where(past, np.nan, a), tg.float32, device)[0], a) for _, a in (k, v)]
    check_gradients(*attention_with(device, {"key_length": lengths, "window": (25, 3)}), [q, *cached, bias])


@cases("dtype", BOTH)
def test_attention_with_a_mask_of_bools(device, dtype):
    need_hardware(device)
    keep = generator().random((2, 1, 70, 150)) < 0.7
    keep[0, :, 5] = False
    check_gradients(*attention_with(device, {"mask": keep}), drawn(device, dtype, *heads(70, 150)))


@cases("dtype", BOTH)
@cases("shape", [(4, 1, 150), (2, 4, 70, 150), (70, 150), (2, 1, 1, 150)])
def test_the_gradient_of_a_mask(device, shape, dtype):
    need_hardware(device)
    bias = np.where(generator().random(shape) < 0.8, generator(1).standard_normal(shape), -np.inf)
    bias[0] = -np.inf
    operands = [*drawn(device, dtype, *heads(70, 150)), put(bias, tg.float32, device)]
    check_gradients(*attention_with(device, {"causal": True}), operands)


@cases("dtype", BOTH)
@cases("bias", [(4, 1, 50), (40, 1)])
def test_the_gradients_of_soft_caps_and_sinks(device, bias, dtype):
    if (bias, dtype) != ((4, 1, 50), tg.bfloat16):
        need_hardware(device)
    options = {"softcap": 1.5, "causal": True, "key_length": np.array([50, 33])}
    operands = drawn(device, dtype, *heads(40, 50, 16, 24), (4,), bias)
    check_gradients(*attention_with(device, options, ("sinks", "mask")), operands)


@cases("way", ["plain", "bools", "floats", "length", "window", "softcap", "sinks"])
def test_keys_and_values_far_from_zero_cost_the_gradients_no_digits(device, way):
    if way != "floats":
        need_hardware(device)
    (q, a), (_, b), (_, c) = drawn(device, tg.float32, *heads(40, 90, 24))
    draw = generator()
    key = np.arange(90)
    hidden, options = {
        "bools": (key % 3 == 0, {"mask": (key % 3 > 0) & (draw.random((4, 40, 90)) < 0.8)}),
        "floats": (key < 9, {"mask": np.where(key < 9, -1e4, draw.standard_normal(90)).astype(np.float32)}),
        "length": (key >= 70, {"key_length": np.array([70, 70]), "causal": True}),
        "window": (key < 30, {"window": (20, 3)}),
        "softcap": (key < 0, {"softcap": 2.0}),
    }.get(way, (key < 0, {}))
    # Each head and each column lies elsewhere. What no query sees is padding. A cap would flatten far keys' scores.
    centres = draw.choice([300, -300, 1e4, 0], (2, 2, 2, 1, 24)) * np.reshape([way != "softcap", 1], (2, 1, 1, 1, 1))
    k, v = (put(np.where(hidden[:, None], 0, x), tg.float32, device) for x in np.stack([b, c]) + centres)
    operands = [(q, a), k, v]
    if way == "sinks":
        # Queries that are blind to the keys' centre, so that the sinks take some of the weight and not all.
        centres[0] = np.where(np.arange(24) < 8, 300, 0)
        blind = put(np.where(np.arange(24) < 8, a / 1024, a), tg.float32, device)
        operands = [blind, put(b + centres[0], tg.float32, device), v, normal((4,), tg.float32, device)]
    ours, theirs = attention_with(device, options, ("sinks",))
    if way == "floats":
        theirs = functools.partial(attend, mask=torch.tensor(options["mask"]))
    check_gradients(ours, theirs, operands)


def test_padding_with_zeros_does_not_hide_an_offset(device):
    need_hardware(device)
    q, k, (_, c) = drawn(device, tg.float32, *heads(60, 60, 24))
    v = put(np.where(np.arange(60)[:, None] < 57, c + 1e4, 0), tg.float32, device)
    unpadded = [lambda *x, f=f: f(*x)[:, :, :57] for f in attention_with(device, {"causal": True})]
    check_gradients(*unpadded, [q, k, v])


@cases("outlier", [1.0, -1e4])
@cases("far, length", [("keys", 60), ("values", 60), ("values", 700)])
def test_outliers_do_not_hide_an_offset(device, far, length, outlier):
    need_hardware(device)
    (_, a), (_, b), (_, c) = drawn(device, tg.float32, *heads(length, length, 24, batch=1, group=1))
    is_outlier = (np.arange(length) % 61 == 59)[:, None]
    moved = np.where(is_outlier, outlier, 1e4)
    # Every query turns away from a key that lies apart, and the last queries alone see such a value.
    arrays = (np.abs(a), b + moved, c) if far == "keys" else (a, b, c + moved)
    options = {"mask": ~is_outlier.T | (np.arange(length) >= length - 2)[:, None]} if far == "values" else {}
    unspoilt = [lambda *x, f=f: f(*x)[:, :, :-2] for f in attention_with(device, options)]
    check_gradients(*unspoilt, [put(x, tg.float32, device) for x in arrays])


@cases(
    "way, key_offset, value_offset, dtype",
    [
        *[("plain", 0, 10, tg.bfloat16), ("plain", 1, 1, tg.bfloat16), ("plain", 3.8, 0, tg.bfloat16)],
        ("plain", 3, 3, tg.float16),
        *[("causal", 0, 100, tg.bfloat16), ("causal", 1000, 0, tg.bfloat16), ("causal", 1000, 1000, tg.float16)],
        *[("bools", 100, 0, tg.bfloat16), ("softcap", 30, 30, tg.bfloat16), ("sinks", 10, 30, tg.bfloat16)],
    ],
)
def test_offsets_in_half_precision_cost_the_gradients_no_digits(device, way, key_offset, value_offset, dtype):
    need_hardware(device)
    (_, a), (_, b), (_, c) = drawn(device, dtype, *heads(140, 300, batch=1))
    seen = np.arange(300) % 3 > 0 if way == "bools" else np.arange(300) < 299
    options = {
        "causal": {"causal": True},
        "bools": {"mask": seen},
        "softcap": {"softcap": 50.0},
        "sinks": {"mask": seen, "key_length": np.array([90])},
    }.get(way, {})
    # Only the second head lies far from zero, and not all of its rows do.
    far = np.reshape([0, 1], (2, 1, 1)) * (seen[:, None] | (way in ("plain", "softcap")))
    arrays = a / max(key_offset / 3, 1), b + far * key_offset, c + far * value_offset
    operands = [put(x, dtype, device) for x in arrays] + [normal((4,), tg.float32, device)] * (way == "sinks")
    check_gradients(*attention_with(device, options, ("sinks",)), operands)


@cases("dim", [64, 192])
def test_long_sequences_correct_only_the_heads_that_lie_far_from_zero(device, dim):
    need_hardware(device)
    length, key_heads = (2048, 6) if device.target.max_threads > 1 else (300, 2)
    (_, a), (_, b), (_, c) = drawn(
        device, tg.bfloat16, *heads(length, length, dim, batch=1, group=key_heads, key_heads=key_heads)
    )
    far = np.reshape(np.arange(key_heads) == 1, (-1, 1, 1))
    operands = [put(x, tg.bfloat16, device) for x in (a / 10, b + far * 30, c + far * 30)]
    ours, theirs = attention_with(device, {"causal": True})
    slopes = tg.jit(tg.grad(lambda *x: tg.sum(ours(*x))))
    assert "attention_flag_far_heads" in str(slopes.explain(*unzip(operands)[0]))
    check_gradients(ours, theirs, operands)


def test_a_row_that_is_masked_by_the_least_float_weighs_its_keys_alike(device):
    need_hardware(device)
    bias = np.zeros((20, 30))
    bias[3] = np.finfo(np.float32).min
    operands = [*drawn(device, tg.float32, *heads(20, 30)), put(bias, tg.float32, device)]
    check_gradients(*attention_with(device, {}), operands)


@cases("queries, keys", [(0, 5), (5, 0)])
def test_attention_to_nothing(device, queries, keys):
    tensors, _ = unzip(drawn(device, tg.float32, *heads(queries, keys)))
    gradients = tg.grad(lambda q, k, v: tg.sum(tg.attention(q, k, v)), (0, 1, 2))(*tensors)
    for got, x in zip(gradients, tensors, strict=True):
        assert_equal(got, np.zeros(x.shape, np.float32))


def test_the_memory_of_attention_is_linear_in_length():
    def arena(length):
        x, bias = tg.zeros((1, 8, length, 64), device="cpu"), tg.zeros((8, 1, length), device="cpu")
        slopes = tg.grad(lambda q, k, v, mask: tg.sum(tg.attention(q, k, v, mask=mask) ** 2), (0, 1, 2, 3))
        return tg.jit(slopes).explain(x, x, x, bias).arena_bytes

    array = 8 * (1 << 16) * 64 * 4
    assert arena(1 << 16) < 3 * array


def test_attention_under_other_transforms(device):
    options = {"causal": True, "mask": generator().random((9, 7)) < 0.7}
    check_transforms(device, *attention_with(device, options), *heads(9, 7, 4, 5))


def test_a_mask_of_floats_under_other_transforms(device):
    options = {"window": (3, 1), "key_length": np.array([7, 4])}
    check_transforms(device, *attention_with(device, options), *heads(9, 7, 4, 5), (4, 9, 7))


def test_soft_caps_and_sinks_under_other_transforms(device):
    options = {"softcap": 0.7, "causal": True, "mask": generator().random((9, 7)) < 0.7}
    check_transforms(device, *attention_with(device, options, ("sinks",)), *heads(9, 7, 4, 5), (4,))


# Convolutions


def convolution_with(rank, transposed, padding, **options):
    name = f"conv{'_transpose' * transposed}{rank}d"

    def theirs(x, *weights):
        if transposed:
            return F.pad(getattr(F, name)(x, *weights, **options), [-side for side in flat(padding)])
        return getattr(F, name)(F.pad(x, flat(padding)), *weights, **options)

    return functools.partial(getattr(tg, name), **for_rank(rank, {"padding": padding, **options})), theirs


def test_conv1d_weight_gradient_with_stride_2_and_2_groups(device):
    functions = convolution_with(1, False, ((1, 1),), stride=2, groups=2)
    check_gradients(*functions, drawn(device, tg.float32, (3, 6, 32), (10, 3, 3), (10,)))


@cases("transposed", [False, True])
@cases("rank", [1, 2])
@cases("depthwise, dtype", [(False, tg.float32), (False, tg.bfloat16), (True, tg.float32)])
def test_drawn_convolutions(device, depthwise, dtype, rank, transposed):
    if dtype != tg.float32 or rank == 1 or transposed == depthwise:
        need_hardware(device)
    for random in draws(device, depthwise, dtype.name, rank, transposed)[:10]:
        groups = int(random.choice([1, 5] if depthwise else [1, 1, 2, 3]))
        channels = 1 if depthwise else int(random.choice([1, 3, 8, 21, 32]))
        filters = int(random.choice([1, 3] if depthwise else [1, 9, 40]))
        taps, stride, dilation = (numbers(random, 1, most, rank) for most in (4, 4, 2))
        spans = [(k - 1) * d + 1 for k, d in zip(taps, dilation, strict=True)]
        extents = np.add(spans, numbers(random, 0, 300 if rank == 1 else 12, rank)).tolist()
        options = {"stride": stride, "dilation": dilation, "groups": groups}
        if transposed:
            options["output_padding"] = tuple(int(random.integers(s)) for s in stride)
        padding = tuple(numbers(random, 0, span - 1, 2) for span in spans)

        x = in_any_layout(random, (int(random.integers(1, 4)), groups * channels, *extents), dtype, device)
        pair = (groups * channels, filters) if transposed else (groups * filters, channels)
        print(x[0].shape, pair, taps, padding, options)
        weights = drawn(device, dtype, (*pair, *taps), (groups * filters,))
        check_gradients(*convolution_with(rank, transposed, padding, **options), [x, *weights])


@cases("dtype", BOTH)
@cases(
    "x_shape, w_shape, stride, padding",
    [
        ((2, 3, 37, 40), (64, 3, 7, 7), 2, 3),  # Taps across become channels.
        ((2, 16, 3, 128), (24, 16, 3, 3), 1, 1),  # A step takes a run of one row.
        ((5, 136, 7, 7), (264, 136, 1, 1), 1, 0),
        ((3, 20, 2000), (12, 20, 5), 1, 2),  # The CPU reads long rows in place.
        ((4, 1, 8000), (16, 1, 9), 2, 0),  # Blocks share each sum.
    ],
)
def test_layers_of_common_models(device, x_shape, w_shape, stride, padding, dtype):
    need_hardware(device)
    rank = len(x_shape) - 2
    functions = convolution_with(rank, False, ((padding, padding),) * rank, stride=stride)
    check_gradients(*functions, drawn(device, dtype, x_shape, w_shape))


@cases("transposed", [False, True])
@cases("groups", [2, 4])
def test_convolutions_under_other_transforms(device, groups, transposed):
    functions = convolution_with(2, transposed, ((1, 0), (2, 1)), stride=(1, 2), dilation=(2, 1), groups=groups)
    check_transforms(device, *functions, (2, 4, 5, 6), (4, 8 // groups, 2, 3) if transposed else (8, 4 // groups, 2, 3))


# Pooling


def pooling_with(name, *arguments, **options):
    return [lambda x, library=library: getattr(library, name)(x, *arguments, **options) for library in (tg, F)]


@cases("dtype", BOTH)
@cases(
    "name, shape, size, options",
    [
        ("max_pool2d", (2, 3, 13, 18), 3, {"stride": 2, "padding": 1, "ceil_mode": True}),
        ("max_pool2d", (3, 12, 12), 2, {}),
        ("max_pool2d", (2, 3, 5, 6), (5, 6), {}),
        ("max_pool1d", (2, 3, 50), 4, {"stride": 1, "dilation": 2}),
        ("avg_pool2d", (2, 3, 13, 18), 3, {"stride": 2, "padding": 1, "count_include_pad": False}),
        ("avg_pool1d", (2, 3, 50), 4, {"stride": 3, "ceil_mode": True}),
        ("avg_pool1d", (2, 3, 50), 50, {}),
    ],
)
def test_pooling(device, name, shape, size, options, dtype):
    if dtype != tg.float32 or "padding" not in options:
        need_hardware(device)
    # Whole numbers tie, and then the first is chosen.
    values = generator().integers(-2, 2, shape).astype(float)
    if name.startswith("max"):
        values[..., :4] = -np.inf
    check_gradients(*pooling_with(name, size, **options), [put(values, dtype, device)])


@cases("name, size", [("max_pool2d", 3), ("max_pool2d", 7), ("avg_pool2d", 3)])
def test_pooling_under_other_transforms(device, name, size):
    check_transforms(device, *pooling_with(name, size, stride=2, padding=size % 7 // 2), (2, 3, 7, 7))


# Experts


def experts_with(device, ids, mode="raise"):
    def theirs(x, w):
        chosen = torch.tensor(ids).reshape(len(x), -1)
        kept = (chosen >= 0) & (chosen < len(w)) if mode == "drop" else torch.ones_like(chosen)
        each = torch.einsum("mk,ekn->men", x, w).take_along_dim((chosen % len(w))[..., None], 1)
        return (each * kept[..., None]).reshape(*ids.shape, -1)

    return lambda x, w: tg.grouped_matmul(x, w, tg.asarray(ids, device=device), mode=mode), theirs


@cases("dtype", BOTH)
@cases(
    "shape, k, n, experts, mode",
    [
        ((150, 2), 24, 40, 5, "drop"),
        ((700,), 136, 264, 7, "raise"),
        ((3000, 2), 16, 9, 1, "raise"),  # Blocks share each sum.
        ((3, 2), 24, 40, 9, "drop"),  # Nothing is sorted.
    ],
)
def test_experts(device, shape, k, n, experts, mode, dtype):
    if dtype != tg.float32 or shape != (150, 2):
        need_hardware(device)
    ids = generator().integers(-1, experts + (mode == "drop"), shape)
    ids[ids == 2] = 3  # One expert has no rows.
    check_gradients(*experts_with(device, ids, mode), drawn(device, dtype, (shape[0], k), (experts, k, n)))


@cases("rows, mode", [(20, "raise"), (20, "drop"), (2, "drop")])
def test_experts_under_other_transforms(device, rows, mode):
    ids = generator().integers(-1, 3 + (mode == "drop"), (rows, 2))
    check_transforms(device, *experts_with(device, ids, mode), (rows, 4), (3, 4, 5))


def test_each_example_may_choose_its_own_experts(device):
    need_hardware(device)
    (x, a), (w, b) = drawn(device, tg.float32, (20, 4), (3, 4, 5))
    ids = generator().integers(0, 3, (6, 20))
    both = tg.vmap(lambda ids: tg.value_and_grad(lambda w: tg.sum(tg.grouped_matmul(x, w, ids) ** 2))(w))
    values, gradients = both(tg.asarray(ids, device=device))
    products = np.einsum("mk,bmkn->bmn", a, b[ids])
    assert_close(values, (products**2).sum((1, 2)), tg.float32)
    assert_close(gradients, np.einsum("bme,mk,bmn->bekn", np.eye(3)[ids], a, 2 * products), tg.float32)


# The loss


def loss_with(device, targets, **options):
    return (
        lambda x: tg.cross_entropy(x, tg.asarray(targets, device=device), **options),
        lambda x: F.cross_entropy(x, torch.tensor(targets).long(), **options),
    )


@cases(
    "shape, dtype, options",
    [
        ((37, 300), tg.float32, {"ignore_index": 7}),
        ((5, 50257), tg.bfloat16, {"reduction": "sum"}),
        ((3, 9, 4, 5), tg.float16, {"reduction": "none", "ignore_index": 7}),
        ((9,), tg.float32, {}),
    ],
)
def test_cross_entropy(device, shape, dtype, options):
    if shape != (37, 300):
        need_hardware(device)
    targets = generator().integers(0, shape[len(shape) > 1], shape[:1] * (len(shape) > 1) + shape[2:], np.int32)
    targets.flat[1::3] = options.get("ignore_index", -100)
    ours, theirs = loss_with(device, targets, **options)
    x, a = normal(shape, dtype, device)
    assert_close(ours(x), theirs(torch.tensor(a)), dtype)
    check_gradients(ours, theirs, [(x, a)])


def test_cross_entropy_of_extreme_logits(device):
    values = generator().standard_normal((37, 300)) + 1e5
    values[:, :200] = -np.inf
    ours, theirs = loss_with(device, np.full(37, 250, np.int32))
    x, a = put(values, tg.float32, device)
    assert_close(ours(x), theirs(torch.tensor(a)), tg.float32)
    check_gradients(ours, theirs, [(x, a)])


@cases("rows", [0, 37])
def test_the_mean_of_no_losses_is_nan_and_has_no_slope(device, rows):
    ours, _ = loss_with(device, np.full(rows, -100, np.int32))
    value, gradient = tg.value_and_grad(ours)(normal((rows, 300), tg.float32, device)[0])
    assert_equal(value, np.float32("nan"))
    assert_equal(gradient, np.zeros((rows, 300), np.float32))


def test_cross_entropy_names_bad_operands(device):
    x, _ = normal((37, 300), tg.float32, device)
    for target in (300, -1):
        with raises("out_of_range", f"cross_entropy: target {target} .* 300 classes"):
            loss_with(device, np.full(37, target, np.int32))[0](x).numpy()
    with raises("invalid_argument", r"cross_entropy.*need targets of shape \[37\], not \[300\]"):
        tg.cross_entropy(x, tg.zeros((300,), dtype=tg.int32, device=device))
    with raises("invalid_argument", "cross_entropy: the targets must be integers"):
        tg.cross_entropy(x, x[:, 0])
    with pytest.raises(tg.Error, match="reduction"):
        tg.cross_entropy(x, tg.zeros((37,), dtype=tg.int32, device=device), reduction="max")


def test_cross_entropy_under_other_transforms(device):
    check_transforms(device, *loss_with(device, np.array([3, -100, 0, 4]), reduction="none"), (4, 5))


@cases("dtype", BOTH)
@cases("shape", [(3, 70, 96), (300, 1100), (5, 9000)])
def test_a_norm_beside_a_residual(device, shape, dtype):
    if shape[-1] > 96:
        need_hardware(device)
    operands = drawn(device, dtype, shape, shape[-1:], shape[-1:])
    check_gradients(
        lambda x, w, b: x + tg.layer_norm(x, w, b), lambda x, w, b: x + F.layer_norm(x, shape[-1:], w, b), operands
    )


def test_the_gradient_of_a_bias_beside_a_frozen_weight(device):
    w, exact_w = normal((40,), tg.float32, device, seed=5)
    operands = drawn(device, tg.float32, (9, 40), (40,))
    exact = torch.tensor(exact_w)
    check_gradients(lambda x, b: tg.layer_norm(x, w, b), lambda x, b: F.layer_norm(x, (40,), exact, b), operands)


def test_a_norm_under_other_transforms(device):
    check_transforms(device, tg.layer_norm, lambda x, w, b: F.layer_norm(x, (6,), w, b), (5, 6), (6,), (6,))


def test_the_derivative_of_a_norm_reads_its_rows_once():
    def pulled_back(x, w, g):
        return tg.vjp(lambda x, w, b: x + tg.layer_norm(x, w, b), x, w, w)[1](g)

    x, w = tg.zeros((4096, 768), device="cpu"), tg.zeros(768, device="cpu")
    kernels = tg.jit(pulled_back).explain(x, w, x, emit="cuda").kernels
    assert [kernel.name for kernel in kernels] == ["column_sums_add", "add_parts"]


def test_logits_that_end_within_a_vector(device):
    need_hardware(device)
    targets = np.array([0, 2047, 2048, 2053])
    ours = tg.asarray(targets, device=device)
    check_gradients(
        lambda x: tg.cross_entropy(x[:, :2054], ours),
        lambda x: F.cross_entropy(x[:, :2054], torch.tensor(targets)),
        drawn(device, tg.bfloat16, (4, 2064)),
    )


@cases("widened", [False, True])
def test_cross_entropy_stores_nothing_as_large_as_the_logits_but_their_gradient(widened):
    logits = tg.zeros((16384, 50257), dtype=tg.bfloat16, device="cpu")
    both = tg.value_and_grad(lambda x, targets: tg.cross_entropy(tg.astype(x, tg.float32) if widened else x, targets))
    assert tg.jit(both).explain(logits, tg.zeros((16384,), dtype=tg.int64, device="cpu")).arena_bytes < 1 << 20


@cases("transposed", [False, True])
def test_logits_whose_rows_are_not_aligned(device, transposed):
    need_hardware(device)
    ours, theirs = loss_with(device, generator().integers(0, 1029, 70), reduction="sum")
    operands = drawn(device, tg.float16, (70, 64), (1029, 64) if transposed else (64, 1029))

    def logits(x, w):
        return (x / 8) @ (w.mT if transposed else w)

    check_gradients(lambda *x: ours(logits(*x)), lambda *x: theirs(logits(*x)), operands)


def test_the_products_of_such_logits_share_one_aligned_gradient():
    x, w = (tg.zeros((rows, 768), dtype=tg.bfloat16, device="cpu") for rows in (16384, 50257))
    slopes = tg.jit(tg.grad(lambda x, w, targets: tg.cross_entropy(x @ w.mT, targets), (0, 1)))
    program = slopes.explain(x, w, tg.zeros((16384,), dtype=tg.int64, device="cpu"), emit="cuda")
    assert "align" not in [kernel.name for kernel in program.kernels]
    assert program.arena_bytes < 2.1 * 16384 * 50257 * 2
