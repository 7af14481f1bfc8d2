"""Norms of channels, dropout, conv3d, resizing and adaptive pooling, with their derivatives, against PyTorch."""

import numpy as np
import torch
import torch.nn.functional as F

import tegula as tg
from oracle import assert_close, cases, need_hardware, normal, raises


def same(name, shapes, **options):
    return (lambda *x: getattr(tg, name)(*x, **options)), (lambda *x: getattr(F, name)(*x, **options)), shapes


IMAGES, CHANNELS, VOLUMES = (2, 4, 5, 7), (4,), (2, 4, 5, 4, 3)
LAYERS = {
    "batch_norm": (
        lambda x, w, b: tg.batch_norm(x, weight=w, bias=b),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        [IMAGES, CHANNELS, CHANNELS],
    ),
    "running_statistics": (
        lambda x: tg.batch_norm(x, *[tg.arange(1.0, 5.0, device=x.device)] * 2, eps=0.1),
        lambda x: F.batch_norm(x, *[torch.arange(1.0, 5.0).double()] * 2, eps=0.1),
        [(3, 4)],
    ),
    "group_norm": (
        lambda x, w, b: tg.group_norm(x, 2, w, b),
        lambda x, w, b: F.group_norm(x, 2, w, b),
        [IMAGES, CHANNELS, CHANNELS],
    ),
    "conv3d": same(
        "conv3d", [VOLUMES, (6, 2, 2, 3, 2), (6,)], stride=(2, 1, 1), padding=1, dilation=(2, 1, 1), groups=2
    ),
    "conv3d_same": same("conv3d", [VOLUMES[1:], (2, 4, 3, 1, 3)], padding="same"),
    "repeated": same("interpolate", [IMAGES], scale_factor=2),
    "nearest": same("interpolate", [IMAGES], size=(8, 3)),
    "nearest_exact": same("interpolate", [VOLUMES], scale_factor=1.7, mode="nearest-exact"),
    "bilinear": same("interpolate", [IMAGES], scale_factor=(1.5, 0.6), mode="bilinear"),
    "corners": same("interpolate", [IMAGES], size=(9, 1), mode="bicubic", align_corners=True),
    "antialias": same("interpolate", [IMAGES], size=(7, 3), mode="bicubic", antialias=True),
    "mean_1d": same("adaptive_avg_pool1d", [(3, 10)], output_size=4),
    "mean_2d": same("adaptive_avg_pool2d", [IMAGES], output_size=(1, 9)),
    "max_1d": same("adaptive_max_pool1d", [(2, 3, 8)], output_size=4),
    "max_2d": same("adaptive_max_pool2d", [IMAGES], output_size=3),
}


@cases("dtype", [tg.float32, tg.bfloat16])
@cases("name", LAYERS)
def test_values_and_derivatives(name, dtype, device):
    if (name, dtype) != ("bilinear", tg.float32):
        need_hardware(device)
    ours, theirs, shapes = LAYERS[name]
    inputs, exact = zip(*(normal(shape, dtype, device, seed) for seed, shape in enumerate(shapes)), strict=True)
    want, pull_back = torch.func.vjp(theirs, *map(torch.tensor, exact))
    cotangent, exact_cotangent = normal(tuple(want.shape), dtype, device, seed=9)
    got, pullback = tg.vjp(ours, *inputs)
    for a, b in zip((got, *pullback(cotangent)), (want, *pull_back(torch.tensor(exact_cotangent))), strict=True):
        assert_close(a, b, dtype)


def test_dropout(device):
    x, key = tg.ones(4096, device=device), tg.random.key(0, device=device)
    y, pullback = tg.vjp(lambda x: tg.dropout(x, key, 0.2), x)
    assert set(y.tolist()) == {0, 1.25}
    assert abs(np.mean(y.numpy() == 0) - 0.2) < 0.02
    assert pullback(x)[0].tolist() == y.tolist()
    assert (tg.dropout(x, key, 0).tolist(), tg.dropout(x, key, 1).tolist()) == ([1] * 4096, [0] * 4096)


def test_errors():
    x, key = tg.ones(IMAGES, device="cpu"), tg.random.key(0, device="cpu")
    for message, call in {
        "batch_norm: needs both": lambda: tg.batch_norm(x, x[0, :, 0, 0]),
        r"batch_norm: the weight has shape \[7\]": lambda: tg.batch_norm(x, weight=x[0, 0, 0]),
        "4 channels do not make 3 groups": lambda: tg.group_norm(x, 3),
        "p must lie between 0 and 1": lambda: tg.dropout(x, key, 1.5),
        "conv3d: a window of 4": lambda: tg.conv3d(x[None, :, :2], x[None]),
        "either size or scale_factor": lambda: tg.interpolate(x),
        "cannot resize axis 2": lambda: tg.interpolate(x, scale_factor=1e30),
        "need a linear or cubic mode": lambda: tg.interpolate(x, 3, align_corners=True),
        "adaptive_avg_pool2d: cannot resize": lambda: tg.adaptive_avg_pool2d(x, 0),
    }.items():
        with raises("invalid_argument", message):
            call()
