import numpy as np

import tegula as tg
from oracle import (
    assert_close,
    cases,
    generator,
    need_hardware,
    normal,
    put,
    raises,
    seen_keys,
)

BOTH = [tg.float32, tg.bfloat16]


def reference(
    q, k, v, causal=False, mask=None, scale=None, window=(None, None), key_length=None, softcap=None, sinks=-np.inf
):
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    seen = seen_keys(q.shape[2], k.shape[2], causal, window, key_length)

    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    scores = np.where(seen, scores, -np.inf)
    sinks = np.asarray(sinks, np.float64)[..., None, None]
    top = np.maximum(scores.max(-1, keepdims=True, initial=-1e300), sinks)
    weights = np.exp(scores - top)
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True) + np.exp(sinks - top), 1e-300)


def operands(device, dtype, queries, keys, dim=64, batch=1, heads=4, kv_heads=2):
    shapes = [(batch, heads, queries, dim), *[(batch, kv_heads, keys, dim)] * 2]
    return zip(*(normal(shape, dtype, device, seed) for seed, shape in enumerate(shapes)), strict=True)


def check(tensors, arrays, **options):
    q = tensors[0]
    ours = {name: tg.asarray(x, device=q.device) if isinstance(x, np.ndarray) else x for name, x in options.items()}
    assert_close(tg.attention(*tensors, **ours), reference(*arrays, **options), q.dtype)


@cases("dtype", BOTH)
@cases("dim", [64, 80, 128, 256])
@cases("queries", [1, 131])
def test_dims(device, queries, dim, dtype):
    check(*operands(device, dtype, queries, 197, dim), causal=True)


@cases("dim, dtype", [(3, tg.float32), (88, tg.float16), (96, tg.bfloat16), (576, tg.bfloat16)])
def test_rarer_dims(device, dim, dtype):
    check(*operands(device, dtype, 70, 70, dim, heads=2))


@cases(
    "queries, dim, value_dim, dtype",
    [(130, 40, 96, tg.bfloat16), (130, 192, 128, tg.float16), (1, 576, 512, tg.bfloat16), (1, 576, 512, tg.float32)],
)
def test_heads_in_parts(device, queries, dim, value_dim, dtype):
    need_hardware(device)
    heads, keys = (2, 300) if queries > 1 else (20, 70)
    shapes = [(1, heads, queries, dim), (1, 1, keys, dim), (1, 1, keys, value_dim)]
    check(*zip(*(normal(shape, dtype, device, seed) for seed, shape in enumerate(shapes)), strict=True))


@cases("causal", [False, True])
def test_more_blocks_than_compute_units_in_bfloat16(device, causal):
    need_hardware(device)
    heads = device.target.compute_units // 3 + 1
    tensors, arrays = operands(device, tg.bfloat16, 380, 380 if causal else 120, dim=16, heads=heads, kv_heads=1)
    check(tensors, arrays, causal=causal)


def test_gradients_in_bfloat16(device):
    """The others are in test_layer_gradients.py. This one is for the interpreter too."""
    need_hardware(device)
    length, dim = 100, 40
    tensors, (q, k, v) = operands(device, tg.bfloat16, length, length, dim, heads=2, kv_heads=2)
    d_out, g = normal(q.shape, tg.bfloat16, device, seed=9)
    weights = reference(q, k, np.broadcast_to(np.eye(length), (*q.shape[:3], length)), causal=True)
    d_scores = weights * (g @ v.mT - (g * (weights @ v)).sum(-1, keepdims=True)) * dim**-0.5
    gradients = tg.vjp(lambda *x: tg.attention(*x, causal=True), *tensors)[1](d_out)
    tg.eval(gradients)
    for got, want in zip(gradients, (d_scores @ k, d_scores.mT @ q, weights.mT @ g), strict=True):
        assert_close(got, want, tg.bfloat16)


@cases("dtype", BOTH)
@cases("causal", [False, True])
@cases("queries, keys", [(256, 256), (300, 37), (5, 300), (1, 2304), (65, 2304)])
def test_lengths(device, queries, keys, causal, dtype):
    check(*operands(device, dtype, queries, keys, heads=2, kv_heads=1), causal=causal)


@cases("dtype", BOTH)
@cases("queries", [1, 9])
def test_few_queries_split_the_keys(device, queries, dtype):
    tensors, arrays = operands(device, dtype, queries, 9001, dim=80, batch=2, heads=2, kv_heads=1)
    assert queries > 1 or tg.explain(tg.attention(*tensors)).launches == 2
    for lengths in ([9001, 0], [3, 4097]):
        check(tensors, arrays, key_length=np.array(lengths, np.int32), causal=True, window=(5000, None))


@cases("dim", [128, 160])
def test_a_few_blocks_share_out_a_thousand_keys_but_not_a_few(device, dim):
    need_hardware(device)
    for keys in (30, 1441):
        tensors, arrays = operands(device, tg.bfloat16, 1, keys, dim, batch=3, heads=8)
        if device.target.compute_units >= 96 and device.target.max_threads > 1:
            assert tg.explain(tg.attention(*tensors)).launches == (1 if keys == 30 else 2)
        check(tensors, arrays)


def test_many_rows_with_split_keys_in_bfloat16(device):
    need_hardware(device)
    tensors, arrays = operands(device, tg.bfloat16, 4, 2050, dim=24, batch=2, heads=35, kv_heads=1)
    check(tensors, arrays, causal=True, sinks=np.linspace(0, 9, 35, dtype=np.float32))


def test_drawn_problems(device):
    draw = generator()
    for _ in range(3 if device.target.emulated else 12):
        group, kv_heads, batch = draw.integers(1, [6, 3, 3])
        queries, keys = (int(2 ** draw.uniform(0, bits)) for bits in (8, 11.5))
        dim, value_dim = draw.choice([1, 7, 24, 64, 96, 136, 512], 2)
        dtype = [tg.float32, tg.float16, tg.bfloat16][draw.integers(3)]
        shapes = [(group * kv_heads, queries, dim), (kv_heads, keys, dim), (kv_heads, keys, value_dim)]
        options = {
            "causal": True,
            "window": (int(draw.integers(keys)), int(draw.integers(9))),
            "mask": draw.random((queries, keys)) < 0.8,
            "key_length": draw.integers(0, keys + 1, batch),
        }
        drawn = [normal((batch, *shape), dtype, device, seed) for seed, shape in enumerate(shapes)]
        check(*zip(*drawn, strict=True), **{name: x for name, x in options.items() if draw.random() < 0.4})


@cases("heads, kv_heads", [(3, 3), (6, 2), (20, 1)])
@cases("queries", [1, 70])
def test_grouped_heads(device, queries, heads, kv_heads):
    check(*operands(device, tg.bfloat16, queries, 90, batch=2, heads=heads, kv_heads=kv_heads), causal=True, scale=0.2)


@cases("dtype", BOTH)
@cases(
    "queries, window, causal",
    [(200, (33, 0), True), (200, (None, 5), False), (200, (0, 140), False), (1, (40, None), True)],
)
def test_windows(device, queries, window, causal, dtype):
    check(*operands(device, dtype, queries, 300, heads=2), window=window, causal=causal)


@cases("dtype", BOTH)
@cases("queries", [1, 70])
def test_masks(device, queries, dtype):
    tensors, arrays = operands(device, dtype, queries, 150, batch=2)
    keep = generator().random((2, 1, queries, 150)) < 0.5
    keep[0, :, 0] = False
    keep[1, :, -1, :140] = False
    check(tensors, arrays, mask=keep)
    assert not tg.attention(*tensors, mask=tg.asarray(keep, device=device)).numpy()[0, :, 0].any()
    bias = np.where(keep, generator().standard_normal((4, 1, 150)), -np.inf).astype(np.float32)
    check(tensors, arrays, mask=bias, causal=True)


@cases("dtype", BOTH)
@cases("queries, keys", [(1, 90), (3, 2100), (70, 90)])
def test_soft_caps_and_sinks(device, queries, keys, dtype):
    if (dtype, queries) != (tg.bfloat16, 3):
        need_hardware(device)
    tensors, arrays = operands(device, dtype, queries, keys, dim=24, batch=2)
    sinks = np.array([4, -np.inf, 200, -1], np.float32)
    check(tensors, arrays, sinks=sinks, softcap=1.5, mask=generator().standard_normal(keys, np.float32), causal=True)
    if not device.target.emulated:
        check(tensors, arrays, sinks=np.stack([sinks, sinks[::-1]]), key_length=np.array([keys - 5, 0]))


def keyless(way, queries, keys):
    """Options under which the first query sees no key."""
    keep = np.broadcast_to(np.arange(queries)[:, None] > 0, (queries, keys))
    return {
        "bools": {"mask": keep},
        "floats": {"mask": np.where(keep, 0, -np.inf).astype(np.float32)},
        "causal": {"causal": True},
        "window": {"window": (2, 1)},
        "length": {"causal": True, "key_length": np.array([queries - 1])},
    }[way]


@cases(
    "way, queries, keys",
    [
        *[("bools", 1, 20), ("floats", 1, 2100), ("floats", 20, 20), ("causal", 20, 9), ("window", 20, 9)],
        *[("length", 1, 20), ("length", 3, 2100)],
    ],
)
def test_a_query_without_keys_gives_zeros_whatever_they_hold(device, way, queries, keys):
    if way == "window" or (way, keys) in [("floats", 20), ("length", 2100)]:
        need_hardware(device)
    options = keyless(way, queries, keys)
    options = {name: tg.asarray(x, device=device) if isinstance(x, np.ndarray) else x for name, x in options.items()}
    q, unwritten = tg.ones((1, 1, queries, 8), device=device), tg.full((1, 1, keys, 8), np.nan, device=device)
    for k in [unwritten] if device.target.emulated else [unwritten, tg.ones_like(unwritten)]:
        out, pull_back = tg.vjp(lambda q, k=k: tg.attention(q, k, unwritten, **options), q)
        assert not out.numpy()[0, 0, 0].any()
        if way == "causal" or not device.target.emulated:
            assert not pull_back(q)[0].numpy()[0, 0, 0].any()


def test_values_that_a_mask_hides_from_all_leave_no_derivative(device):
    need_hardware(device)
    (q, k, _), _ = operands(device, tg.float32, 5, 20, dim=8)
    inputs = q, k, tg.full_like(k, np.nan), tg.full((5, 20), -np.inf, device=device)

    def attend(q, k, v, mask):
        return tg.attention(q, k, v, mask=mask)

    tangent = tg.jvp(attend, inputs, tuple(map(tg.ones_like, inputs)))[1]
    for derivative in (*tg.vjp(attend, *inputs)[1](q), tangent):
        assert not derivative.numpy().any()


@cases("dtype", BOTH)
@cases("queries", [1, 70, 200])
def test_keys_past_key_length_are_never_read(device, queries, dtype):
    if queries > 70:
        need_hardware(device)
    (q, _, _), (a, b, c) = operands(device, dtype, queries, 300, batch=4)
    lengths = np.array([300, 131, 7, 0], np.int32)
    past = (np.arange(300) >= lengths[:, None])[:, None, :, None]
    k, v = (put(np.where(past, np.nan, x), dtype, device)[0] for x in (b, c))
    check((q, k, v), (a, b, c), key_length=lengths, causal=True)


@cases("dtype", BOTH)
def test_heads_as_views_of_one_projection(device, dtype):
    x, a = normal((2, 130, 8 * 64), dtype, device)

    def heads(library, x):
        return library.split(library.swapaxes(x.reshape((2, 130, 8, 64)), 1, 2), [4, 6], 1)

    check(heads(tg, x), heads(np, a), causal=True)


def test_large_and_negative_scales(device):
    for scale in [4.0, -0.3, 0.0]:
        check(*operands(device, tg.float32, 70, 90), scale=scale, causal=True)


def test_scales_at_the_ends_of_float32(device):
    (q, k, v), (a, b, c) = operands(device, tg.float32, 70, 90)
    check((q, k, v), (a, b, c), scale=1e-50, causal=True)
    check((q * 2.0**-40, k, v), (a * 2.0**-40, b, c), scale=1.5 * 2.0**127, causal=True)


def test_huge_scores_in_bfloat16(device):
    need_hardware(device)
    (q, k, v), (a, b, c) = operands(device, tg.bfloat16, 70, 300, dim=16, heads=1, kv_heads=1)
    # The rows' largest scores lie on both sides of 2²⁴, and some cross it between steps.
    sizes = 2.0 ** np.linspace(10, 45, 70).round()[:, None]
    check((q * put(sizes, tg.bfloat16, device)[0], k, v), (a * sizes, b, c), sinks=np.float32([1e5]))
    least = np.where(np.arange(70)[:, None] * 5 > np.arange(300), np.finfo(np.float32).min, 0).astype(np.float32)
    check((q, k, v), (a, b, c), mask=least)


def test_a_window_skips_the_keys_outside_it(device):
    need_hardware(device)
    (q, _, _), (a, b, c) = operands(device, tg.bfloat16, 70, 3000, dim=16, heads=2, kv_heads=1)
    k, v = (put(np.where(np.arange(3000)[:, None] < 2048, np.nan, x), tg.bfloat16, device)[0] for x in (b, c))
    check((q, k, v), (a, b, c), window=(100, 0))
    check((q[:, :, :1], k, v), (a[:, :, :1], b, c), window=(100, 0))


def test_the_last_query_sees_every_key(device):
    k = tg.ones((1, 1, 4, 1), device=device)
    v = tg.asarray([1.0, 2.0, 3.0, 4.0], device=device).reshape(k.shape)
    assert_close(tg.attention(k[:, :, :1], k, v, causal=True), [[[[2.5]]]], tg.float32)


def test_a_huge_negative_score(device):
    q, k, v = (tg.asarray([[[[value]]]], device=device) for value in (1e16, -1e15, 3.0))
    assert_close(tg.attention(q, k, v), [[[[3.0]]]], tg.float32)


@cases("queries, keys", [(0, 5), (70, 0)])
def test_nothing(device, queries, keys):
    check(*operands(device, tg.bfloat16, queries, keys))


def test_bad_operands_are_named(device):
    tensors, _ = operands(device, tg.float32, 2, 2, heads=3, kv_heads=2)
    with raises("invalid_argument", "attention.*(3.*2|2.*3)"):
        tg.attention(*tensors)
    tensors, _ = operands(device, tg.float32, 2, 5)
    with raises("invalid_argument", "attention: softcap.*not 0"):
        tg.attention(*tensors, softcap=0)
    with raises("invalid_argument", "attention: sinks"):
        tg.attention(*tensors, sinks=tg.zeros((3,), device=device))
    with raises("unsupported", "attention: dim 577"):
        tg.attention(*[tg.zeros((1, 1, 2, 577), device=device)] * 3)
    with raises("out_of_range", "attention.*6"):
        tg.attention(*tensors, key_length=tg.asarray([6], device=device)).numpy()
