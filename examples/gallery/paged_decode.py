"""Attention for one new token of each sequence, whose keys and values lie in the pages of a shared cache.

The query heads that share a key head are the rows of the products, padded with zeros to fill a matrix instruction.
"""

import math
from typing import Any

import tegula as tg
import tegula.lang as tl

from .online_softmax import OnlineSoftmax


@tl.kernel
def paged_decode_kernel(
    q: tl.View,
    k: tl.View,
    v: tl.View,
    table: tl.View,
    lengths: tl.View,
    out: tl.View,
    *,
    rows: int,
    dim: int,
    page: int,
    step: int,
) -> None:
    head, sequence = tl.block_id(0), tl.block_id(1)
    queries, length = q[sequence, head, :rows, :dim], lengths[sequence]
    softmax = OnlineSoftmax.start(rows, dim)
    for j in range(0, length, step):
        if page % step == 0:  # A step lies within one page, so it is a rectangle.
            slot = (table[sequence, j // page] * q.shape[1] + head) * page + j % page
            keys, values = k[slot : slot + step, :dim], v[slot : slot + step, :dim]
        else:  # It gathers its rows from several.
            positions = j + tl.iota(step)
            slots = (table[sequence, positions // page] * q.shape[1] + head) * page + positions % page
            keys, values = k[slots, :dim], v[slots, :dim]
        scores = tl.where(j + tl.iota((1, step), axis=1) < length, tl.dot(queries, keys.T), -math.inf)
        softmax = softmax.attend(scores, values, dim**-0.5)
    out[sequence, head, :rows, :dim] = softmax.result()


def paged_decode(
    q: tg.Tensor, k: tg.Tensor, v: tg.Tensor, table: tg.Tensor, lengths: tg.Tensor, *, step: int = 64
) -> tg.Tensor:
    """`q` is [batch, key heads, group, dim], and `k` and `v` are [pages, key heads, page, dim].

    `table` lists the pages of each sequence. Values that no sequence uses get a weight of 0, so they must be finite.
    """
    batch, heads, group, dim = q.shape
    caches = k.reshape((-1, dim)), v.reshape((-1, dim))
    tile: dict[str, Any] = {"rows": max(group, 16), "dim": dim, "page": k.shape[2], "step": step}
    out: tg.Tensor
    (out,) = tg.launch(
        paged_decode_kernel, (heads, batch), q, *caches, table, lengths, tg.out(q.shape, q.dtype), **tile
    )
    return out
