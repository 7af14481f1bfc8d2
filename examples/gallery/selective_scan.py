"""Mamba's selective scan. Each channel has a vector of states, which each token updates and then reads:

    h = exp(delta * a) * h + delta * x * b
    y = h @ c + skip * x

An update is an affine function of `h`, and so are two in a row. So `tl.scan` takes a whole chunk of tokens at once.
"""

import math
from typing import Any

import tegula as tg
import tegula.lang as tl


def compose(first: list[tl.Tile], second: list[tl.Tile]) -> list[tl.Tile]:
    """Of two functions `h -> gain * h + offset`."""
    (first_gain, first_offset), (gain, offset) = first, second
    return [first_gain * gain, first_offset * gain + offset]


@tl.kernel
def selective_scan_kernel(
    x: tl.View,
    delta: tl.View,
    a: tl.View,
    b: tl.View,
    c: tl.View,
    skip: tl.View,
    y: tl.View,
    *,
    states: int,
    channels: int,
    chunk: int,
) -> None:
    """Its tiles are [channels, states, chunk], or broadcast to that."""
    d, sequence = tl.block_id(0) * channels, tl.block_id(1)
    rates = (a[d : d + channels, :states] * math.log2(math.e))[:, :, None]
    h = tl.zeros((channels, states, 1), tg.float32)
    for t in range(0, x.shape[2], chunk):
        inputs = x[sequence, d : d + channels, t : t + chunk].astype(tg.float32)
        steps = delta[sequence, d : d + channels, t : t + chunk].astype(tg.float32)
        writes, reads = b[sequence, :states, t : t + chunk], c[sequence, :states, t : t + chunk]
        updates = tl.fast_exp2(steps[:, None, :] * rates), (steps * inputs)[:, None, :] * writes
        gains, offsets = tl.scan(updates, compose, axis=2)
        history = gains * h + offsets
        skipped = inputs * skip[d : d + channels][:, None]
        y[sequence, d : d + channels, t : t + chunk] = tl.sum(history * reads, axis=1) + skipped
        h = history[:, :, chunk - 1 :]


def selective_scan(
    x: tg.Tensor,
    delta: tg.Tensor,
    a: tg.Tensor,
    b: tg.Tensor,
    c: tg.Tensor,
    skip: tg.Tensor,
    *,
    channels: int = 2,
    chunk: int = 128,
) -> tg.Tensor:
    """`x` and `delta` are [batch, channels, length], and `b` and `c` are [batch, states, length].

    `a` is [channels, states] and negative, and `skip` is [channels]. Both are float32.
    """
    grid = tl.cdiv(x.shape[1], channels), x.shape[0]
    tile: dict[str, Any] = {"states": a.shape[1], "channels": channels, "chunk": chunk}
    y: tg.Tensor
    (y,) = tg.launch(selective_scan_kernel, grid, x, delta, a, b, c, skip, tg.out(x.shape, x.dtype), **tile)
    return y
