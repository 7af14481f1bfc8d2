import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from oracle import FLOATS, assert_close, assert_equal, cases, generator, need, normal, put, raises


def flat(padding):
    """Pairs for each axis, in the order of `F.pad`."""
    return [int(side) for ends in reversed(padding) for side in ends]


def convolved(x, w, bias=None, *, padding, **options):
    convolve = F.conv1d if x.ndim == 3 else F.conv2d
    bias = None if bias is None else torch.tensor(bias)
    return convolve(F.pad(torch.tensor(x.copy()), flat(padding)), torch.tensor(w.copy()), bias, **options).numpy()


def spread(x, w, bias=None, *, padding, **options):
    convolve = F.conv_transpose1d if x.ndim == 3 else F.conv_transpose2d
    bias = None if bias is None else torch.tensor(bias)
    whole = convolve(torch.tensor(x.copy()), torch.tensor(w.copy()), bias, **options)
    return F.pad(whole, [-side for side in flat(padding)]).numpy()


def for_rank(rank, options):
    """Options that hold a value for each axis, as the operator of that rank takes them."""
    return {name: value[0] if rank == 1 and isinstance(value, tuple) else value for name, value in options.items()}


def draws(device, *seeds):
    """Few where each is a slow compile, and others for the baseline."""
    count = 1 if device.target.emulated else 30 if device.target.max_threads == 1 else 6
    return [generator(*seeds, device.target.local_bytes if count == 1 else i) for i in range(count)]


def numbers(random, low, high, rank):
    return tuple(int(n) for n in random.integers(low, high, rank, endpoint=True))


def in_any_layout(random, shape, dtype, device):
    """Row-major, channels last, or a slice that runs backwards."""
    match random.integers(4):
        case 0:
            x, a = normal((shape[0], *shape[2:], shape[1]), dtype, device)
            axes = (0, len(shape) - 1, *range(1, len(shape) - 1))
            return tg.permute_dims(x, axes), a.transpose(axes)
        case 1:
            x, a = normal((*shape[:-1], 2 * shape[-1]), dtype, device)
            return x[..., ::-2], a[..., ::-2]
    return normal(shape, dtype, device)


@cases("transposed", [False, True])
@cases("rank", [1, 2])
@cases("depthwise, dtype", [(False, tg.float32), (False, tg.bfloat16), (True, tg.float32)])
def test_drawn_convolutions(device, depthwise, dtype, rank, transposed):
    for random in draws(device, depthwise, dtype.name, rank, transposed):
        groups = int(random.choice([1, 5, 19] if depthwise else [1, 1, 2, 3]))
        channels = 1 if depthwise else int(random.choice([2, 3, 8, 21, 32, 72]))
        filters = int(random.choice([1, 1, 3] if depthwise else [1, 9, 40, 72]))
        taps, stride, dilation = (numbers(random, 1, most, rank) for most in (5, 4, 3))
        if random.random() < 0.5:
            dilation = (1,) * rank
        spans = [(k - 1) * d + 1 for k, d in zip(taps, dilation, strict=True)]
        extents = np.add(spans, numbers(random, 0, 300 if rank == 1 else 12, rank)).tolist()
        padding = tuple(numbers(random, 0, span - 1, 2) for span in spans)
        options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
        if transposed:
            options["output_padding"] = tuple(int(random.integers(s)) for s in stride)

        x, a = in_any_layout(random, (int(random.integers(1, 4)), groups * channels, *extents), dtype, device)
        pair = (groups * channels, filters) if transposed else (groups * filters, channels)
        w, b = normal((*pair, *taps), dtype, device, seed=1)
        bias, c = normal((groups * filters,), dtype, device) if random.random() < 0.5 else (None, None)
        convolve = getattr(tg, f"conv{'_transpose' * transposed}{rank}d")
        print(x.shape, w.shape, options)
        want = (spread if transposed else convolved)(a, b, c, **options)
        assert_close(convolve(x, w, bias, **for_rank(rank, options)), want, dtype)


@cases(
    "x_shape, w_shape, stride, padding",
    [
        ((2, 3, 37, 40), (64, 3, 7, 7), 2, 3),  # Taps across become channels.
        ((2, 16, 3, 128), (24, 16, 3, 3), 1, 1),  # Rows are wide enough to be loaded whole.
        ((5, 136, 7, 7), (264, 136, 3, 3), 1, 1),
        ((1, 200, 4, 4), (12, 200, 3, 3), 1, 1),  # Blocks share each sum.
        ((2, 72, 1023), (136, 72, 3), 2, 1),  # Taps become rows.
        ((1, 20, 700), (12, 20, 5), 1, 2),  # The CPU reads long rows in place.
        ((1, 1, 4000), (48, 1, 400), 160, 0),
    ],
)
def test_layers_of_common_models(device, x_shape, w_shape, stride, padding):
    dtype = tg.float32 if device.target.emulated else tg.float16  # Software is slow to compile halves.
    (x, a), (w, b) = normal(x_shape, dtype, device), normal(w_shape, dtype, device)
    rank = len(x_shape) - 2
    want = convolved(a, b, stride=stride, padding=[(padding, padding)] * rank)
    assert_close(getattr(tg, f"conv{rank}d")(x, w, stride=stride, padding=padding), want, dtype)


@cases("groups", [1, 4])
def test_float64_and_integers(device, groups):
    a, b = generator().integers(-999, 999, (2, 4, 33)), generator().integers(-999, 999, (4, 4 // groups, 3))
    want = convolved(a.astype(float), b.astype(float), padding=[(0, 0)], groups=groups)
    assert_equal(tg.conv1d(*(tg.asarray(v, tg.int32, device) for v in (a, b)), groups=groups), want, tg.int32)
    need(device, tg.float64)
    (x, a), (w, b) = normal(a.shape, tg.float64, device), normal(b.shape, tg.float64, device)
    assert_close(tg.conv1d(x, w, groups=groups), convolved(a, b, padding=[(0, 0)], groups=groups), tg.float64)


@cases("images, height, width, filters", [(5, 7, 7, 40), (1, 9, 20, 160)])
def test_small_images_with_their_channels_last(device, images, height, width, filters):
    (x, a), (w, b) = (
        normal((images, height, width, 72), tg.float16, device),
        normal((filters, 72, 3, 3), tg.float16, device),
    )
    layer = tg.jit(
        lambda x, w: tg.reshape(
            tg.permute_dims(tg.conv2d(tg.permute_dims(x, (0, 3, 1, 2)), w, padding=1), (0, 2, 3, 1)), (-1,)
        )
    )
    want = torch.nn.functional.conv2d(torch.from_numpy(a).movedim(3, 1), torch.from_numpy(b), padding=1)
    assert_close(layer(x, w), want.movedim(1, 3).flatten().numpy(), tg.float16)
    if device.target.bulk_copy:
        assert "cp.async.cg" not in str(layer.explain(x, w, emit="cuda"))


def both_ways(**options):
    """A layer whose arrays all have their channels last, with its gradients: ours, and PyTorch's."""

    def layer(x, w):
        y = tg.conv2d(*(tg.permute_dims(v, (0, 3, 1, 2)) for v in (x, w)), **options)
        return tg.reshape(tg.permute_dims(y, (0, 2, 3, 1)), (-1,))

    def ours(x, w, cotangent):
        y, pull_back = tg.vjp(layer, x, w)
        return [y, *pull_back(cotangent)]

    def theirs(a, b, cotangent):
        leaves = [torch.tensor(v, requires_grad=True) for v in (a, b)]
        y = F.conv2d(*(v.movedim(3, 1) for v in leaves), **options).movedim(1, 3).flatten()
        return [v.detach().numpy() for v in (y, *torch.autograd.grad(y, leaves, torch.tensor(cotangent)))]

    return tg.jit(ours), theirs


@cases(
    "images, side, channels, filters, taps, stride, groups",
    [
        (3, 7, 72, 136, 1, 1, 1),  # Plain products.
        (8, 12, 64, 72, 3, 2, 1),  # A tap sees one phase of the stride.
        (4, 8, 32, 160, 3, 1, 1),  # Taps share the blocks of the weights' gradient.
        (1, 7, 64, 64, 3, 1, 1),  # Boxes overhang the image.
        (1, 7, 24, 64, 3, 2, 1),
        (8, 12, 96, 96, 3, 2, 16),  # Groups are merged.
        (1, 9, 40, 40, 7, 1, 40),  # Rows share their loads.
        (2, 15, 24, 24, 5, 2, 24),
    ],
)
def test_gradients_with_the_channels_last(device, images, side, channels, filters, taps, stride, groups):
    if device.target.emulated:
        pytest.skip("a GPU in software takes none of these tiles")
    results = images * ((side - 1) // stride + 1) ** 2 * filters
    shapes = [(images, side, side, channels), (filters, taps, taps, channels // groups), (results,)]
    tensors, arrays = zip(*(normal(shape, tg.float16, device) for shape in shapes), strict=True)
    ours, theirs = both_ways(stride=stride, padding=taps // 2, groups=groups)
    for got, want in zip(ours(*tensors), theirs(*arrays), strict=True):
        assert_close(got, want, tg.float16)
    if groups == 1 and device.target.max_threads > 1:
        assert not re.search(r"launch \d+: copy", ours.explain(*tensors).graph)


@cases("height, width, padding", [(7, 7, 1), (7, 7, 0), (1, 127, 1), (3, 127, 0)])
def test_what_is_not_finite_reaches_only_the_gradients_of_taps_that_see_it(device, height, width, padding):
    if device.target.emulated and (height, padding) != (1, 1):
        pytest.skip("one case is enough for a GPU in software")
    a = np.ones((1, height, width, 32))
    a[0, 0, 0, 1], a[0, -1, -1, 2], a[0, -1, -2, 3] = np.inf, np.nan, np.inf
    c = np.ones((height + 2 * padding - 2) * (width + 2 * padding - 2) * 32)
    tensors, arrays = zip(*(put(v, tg.float16, device) for v in (a, np.ones((32, 3, 3, 32)), c)), strict=True)
    ours, theirs = both_ways(padding=padding)
    assert_close(tg.jit(lambda *operands: ours(*operands)[2])(*tensors), theirs(*arrays)[2], tg.float16)


def test_what_is_not_finite_stays_in_its_group(device):
    if device.target.emulated:
        pytest.skip("a GPU in software merges no groups")
    a, b, c = np.ones((2, 7, 7, 64)), np.ones((64, 3, 3, 4)), np.ones((2, 7, 7, 64))
    a[0, 3, 3, 5], a[1, 6, 6, 22], c[0, 5, 5, 9], c[1, 1, 1, 63] = np.nan, np.inf, np.nan, -np.inf
    tensors, arrays = zip(*(put(v, tg.float16, device) for v in (a, b, c.flatten())), strict=True)
    ours, theirs = both_ways(padding=1, groups=16)
    for got, want in zip(ours(*tensors), theirs(*arrays), strict=True):
        assert_close(got, want, tg.float16)
    if device.target.bulk_copy:
        assert "merged_groups" in ours.explain(*tensors).graph


def test_each_batch_row_meets_each_filter(device):
    x, w = (tg.asarray(v, tg.float32, device) for v in ([[[1]], [[2]]], [[[10]], [[100]]]))
    assert tg.conv1d(x, w).tolist() == [[[10], [100]], [[20], [200]]]
    assert tg.conv1d(x[1], w).tolist() == [[20], [200]]


def test_same_padding(device):
    (x, a), (w, b) = normal((1, 4, 10), tg.float32, device), normal((4, 4, 4), tg.float32, device)
    assert_close(tg.conv1d(x, w, padding="same", dilation=3), convolved(a, b, padding=[(4, 5)], dilation=3), tg.float32)
    assert_close(tg.conv1d(x, w, stride=3, padding="same"), convolved(a, b, padding=[(1, 2)], stride=3), tg.float32)
    want = spread(a, b, padding=[(0, 1)], stride=3)
    assert_close(tg.conv_transpose1d(x, w, stride=3, padding="same"), want, tg.float32)
    assert tg.conv_transpose1d(x, w, stride=6, padding="same").shape == (1, 4, 60)


@cases("transposed", [False, True])
def test_a_nan_reaches_only_the_windows_that_hold_it(device, transposed):
    a = np.ones((2, 10, 20))
    a[0, 4, -1], a[1, 5, 0] = np.nan, np.inf
    (x, _), (w, b) = put(a, tg.float32, device), put(np.ones((10, 5, 3)), tg.float32, device)
    got = (tg.conv_transpose1d if transposed else tg.conv1d)(x, w, stride=2, padding=1, groups=2)
    want = (spread if transposed else convolved)(a, b, stride=2, padding=[(1, 1)], groups=2)
    assert_close(got, want, tg.float32)


@cases("channels, width, stride", [(1, 5, 1), (1, 5, 2), (4, 5, 2), (4, 128, 1)])
def test_an_infinite_weight_reaches_only_where_it_meets_the_input(device, channels, width, stride):
    b = np.ones((channels, 2, 3, 3))
    b[0, 0, 0, 0] = np.inf
    for dtype in [tg.float32] if device.target.emulated else [tg.float32, tg.bfloat16]:
        (x, a), (w, _) = put(np.ones((1, channels, 4, width)), dtype, device), put(b, dtype, device)
        want = F.conv_transpose2d(torch.tensor(a), torch.tensor(b), stride=stride).numpy()
        assert_equal(tg.conv_transpose2d(x, w, stride=stride), want, dtype)


def test_what_follows_is_fused_and_written_for_the_next_layer(device):
    (x, a), (w, b) = normal((3, 16, 5, 6), tg.float32, device), normal((16, 16, 3, 3), tg.float32, device)
    (bias, c), (gate, d) = normal((16,), tg.float32, device), normal((3, 16, 1, 1), tg.float32, device)

    @tg.jit
    def block(x):
        hidden = tg.relu(tg.conv2d(x, w, bias, padding=1))
        return tg.conv2d(hidden, w, padding=1) * gate + x + tg.arange(6, device=device)

    same = [(1, 1)] * 2
    want = convolved(np.maximum(convolved(a, b, c, padding=same), 0), b, padding=same) * d + a + np.arange(6)
    assert_close(block(x), want, tg.float32)
    assert len(block.explain(x).kernels) == 3  # One of them puts the channels of x last.


def test_a_lookup_after_a_convolution_ignores_the_tile_s_overhang(device):
    x, w = (tg.ones(shape, dtype=tg.int32, device=device) for shape in [(1, 4, 3, 3), (2, 4, 2, 2)])
    table = tg.asarray([5, 7], tg.int32, device)
    assert_equal(tg.jit(lambda x: tg.take(table, tg.conv2d(x, w) - 15))(x), np.full((1, 2, 2, 2), 7, np.int32))


@cases("groups", [1, 2])
def test_positions_beyond_32_bits(device, groups):
    x, w = tg.ones((1, 2, 3), device=device), tg.ones((2, 2 // groups, 2), device=device)
    y = tg.conv1d(x, w, stride=2**30, padding=(2**30, 2**31 - 1), groups=groups)
    assert y.tolist() == [[[0, 4 / groups, 0, 0]] * 2]


def test_a_stride_that_is_never_taken(device):
    x, w = tg.ones((1, 2, 1), device=device), tg.ones((2, 2, 2), device=device)
    assert tg.conv_transpose1d(x, w, stride=2**31 - 1, output_padding=1).tolist() == [[[2, 2, 0]] * 2]


def test_long_windows_stay_accurate(device):
    x, a = put(np.full((1, 1, 10_000), 0.1), tg.float32, device)
    assert_close(tg.avg_pool1d(x, 5000), a[..., :2], tg.float32)
    (x, a), (w, b) = normal((1, 2, 20, 21), tg.float32, device), normal((2, 1, 17, 19), tg.float32, device)
    assert_close(tg.conv2d(x, w, padding=1, groups=2), convolved(a, b, padding=[(1, 1)] * 2, groups=2), tg.float32)


def test_empty_operands(device):
    def ones(*shape):
        return tg.ones(shape, device=device)

    assert tg.conv1d(ones(0, 4, 9), ones(6, 4, 3)).numpy().shape == (0, 6, 7)
    assert tg.conv1d(ones(1, 0, 3), ones(2, 0, 3), ones(2)).tolist() == [[[1], [1]]]
    assert tg.max_pool2d(ones(0, 3, 4, 4), 2).numpy().shape == (0, 3, 2, 2)


@cases(
    "operator, x, w, options, pattern",
    [
        ("conv1d", (1, 4, 9), (3, 2, 1), {"groups": 2}, "3 output channels .* 2 groups"),
        ("conv1d", (1, 5, 9), (4, 2, 1), {"groups": 2}, "5 input channels .* 2 groups"),
        ("conv1d", (1, 4, 9), (4, 3, 1), {}, r"axis 1 of w must have extent 4; .*\[4, 3, 1\]"),
        ("conv1d", (1, 4, 9), (4, 4, 1), {"groups": 0}, "groups .* 0"),
        ("conv1d", (1, 4, 9), (4, 4, 4), {"dilation": 3}, "window of 10 .* axis of 9"),
        ("conv1d", (1, 4, 9), (4, 4, 0), {}, "size .* 0"),
        ("conv1d", (1, 4, 9), (4, 4, 1), {"stride": 0}, "stride .* 0"),
        ("conv1d", (1, 4, 9), (4, 4, 1), {"padding": (0, -1)}, "padding .* -1"),
        ("conv1d", (1, 4, 9), (4, 4, 1), {"bias": tg.ones(3, device="cpu")}, r"bias must be \[4\], but is \[3\]"),
        ("conv2d", (4, 9), (4, 4, 1, 1), {}, r"x needs .* \[4, 9\]"),
        ("conv2d", (1, 4, 9, 9), (4, 4, 1), {}, "w needs 4 axes"),
        ("conv_transpose1d", (1, 4, 9), (4, 4, 1), {"stride": 2, "output_padding": 2}, "output_padding 2"),
        ("conv_transpose2d", (1, 4, 2, 2), (4, 4, 1, 1), {"padding": 1}, "leaves nothing"),
    ],
)
def test_bad_arguments_are_named(operator, x, w, options, pattern):
    with raises("invalid_argument", f"{operator}: .*{pattern}"):
        getattr(tg, operator)(tg.ones(x, device="cpu"), tg.ones(w, device="cpu"), **options)


@cases("rank", [1, 2])
@cases("kind", ["max", "avg"])
def test_drawn_pooling(device, kind, rank):
    for random in draws(device, kind, rank):
        size = numbers(random, 1, 9 if rank == 1 else 4, rank)
        options = {
            "kernel_size": size,
            "stride": numbers(random, 1, 3, rank) if random.random() < 0.7 else None,
            "padding": tuple(int(random.integers(k // 2 + 1)) for k in size),
            "ceil_mode": bool(random.integers(2)),
        }
        if kind == "max":
            options["dilation"] = numbers(random, 1, 2, rank)
        else:
            options["count_include_pad"] = bool(random.integers(2))
        dtype = FLOATS[random.integers(3)]
        extents = [2 * k + int(random.integers(200 if rank == 1 else 20)) for k in size]
        x, a = in_any_layout(random, (2, int(random.integers(1, 20)), *extents), dtype, device)
        name = f"{kind}_pool{rank}d"
        print(x.shape, options)
        got = getattr(tg, name)(x, **for_rank(rank, options))
        want = getattr(F, name)(torch.tensor(a.copy()), **{k: v for k, v in options.items() if v is not None}).numpy()
        (assert_equal if kind == "max" else assert_close)(got, want, dtype)


def test_pooling_special_cases(device):
    x = tg.asarray([[-np.inf, -3, np.nan, -1, -2]], tg.float32, device)
    assert_equal(tg.max_pool1d(x, 2, padding=(1, 0)), [[-np.inf, np.nan, -1]], tg.float32)
    small = tg.asarray([[-128, -100, -3]], tg.int8, device)
    assert_equal(tg.max_pool1d(small, 2, stride=1, padding="same"), [[-100, -3, -3]], tg.int8)
    assert_equal(tg.avg_pool1d(small, 2, padding=(0, 1), count_include_pad=False), [[-114, -3]], tg.float32)
    assert tg.max_pool1d(small > -50, 2, stride=1).tolist() == [[False, True]]
    x, a = normal((2, 5, 7, 7), tg.float32, device)
    assert_close(tg.avg_pool2d(x, 7), a.mean((2, 3), keepdims=True), tg.float32)
    assert_equal(tg.max_pool2d(x, 7), a.max((2, 3), keepdims=True), tg.float32)
    with raises("invalid_argument", r"max_pool2d: padding \[2, 2\] .* window of 2"):
        tg.max_pool2d(x, 2, padding=2)
    with pytest.raises(tg.Error, match="padding must be one of 'same', 'valid'"):
        tg.avg_pool2d(x, 2, padding="full")
