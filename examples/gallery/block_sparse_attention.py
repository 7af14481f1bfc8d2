"""Causal attention in which each block of queries sees only some blocks of keys.

One kernel walks a list of those blocks. The other walks all blocks, and skips those that a mask leaves out.
"""

import math

import tegula as tg
import tegula.lang as tl

from .online_softmax import OnlineSoftmax


def attend_to_block(softmax: OnlineSoftmax, queries: tl.Tile, k: tl.View, v: tl.View, block: tl.Tile) -> OnlineSoftmax:
    size, dim = queries.shape
    j = block * size
    keys, values = k[j : j + size, :dim], v[j : j + size, :dim]
    scores = tl.dot(queries, keys.T)
    if block == tl.block_id(0):
        scores = tl.where(tl.iota((1, size), axis=1) <= tl.iota((size, 1)), scores, -math.inf)
    return softmax.attend(scores, values, dim**-0.5)


@tl.kernel
def listed_attention_kernel(
    q: tl.View, k: tl.View, v: tl.View, lists: tl.View, counts: tl.View, out: tl.View, *, size: int, dim: int
) -> None:
    row, head = tl.block_id(0), tl.block_id(1)
    queries = q[head, row * size : (row + 1) * size, :dim]
    softmax = OnlineSoftmax.start(size, dim)
    for entry in range(counts[head, row]):
        softmax = attend_to_block(softmax, queries, k[head], v[head], lists[head, row, entry])
    out[head, row * size : (row + 1) * size, :dim] = softmax.result()


@tl.kernel
def masked_attention_kernel(
    q: tl.View, k: tl.View, v: tl.View, mask: tl.View, out: tl.View, *, size: int, dim: int
) -> None:
    row, head = tl.block_id(0), tl.block_id(1)
    queries = q[head, row * size : (row + 1) * size, :dim]
    softmax = OnlineSoftmax.start(size, dim)
    for block in tl.range(row + 1):
        if mask[head, row, block] != 0:
            softmax = attend_to_block(softmax, queries, k[head], v[head], block)
    out[head, row * size : (row + 1) * size, :dim] = softmax.result()


def launch(kernel: tl.Kernel, size: int, q: tg.Tensor, *rest: tg.Tensor) -> tg.Tensor:
    heads, length, dim = q.shape
    out: tg.Tensor
    (out,) = tg.launch(kernel, (tl.cdiv(length, size), heads), q, *rest, tg.out(q.shape, q.dtype), size=size, dim=dim)
    return out


def listed_attention(
    q: tg.Tensor, k: tg.Tensor, v: tg.Tensor, lists: tg.Tensor, counts: tg.Tensor, *, size: int = 128
) -> tg.Tensor:
    """`q`, `k` and `v` are [heads, length, dim], and a block has `size` tokens.

    Block `i` of the queries sees the blocks `lists[head, i, : counts[head, i]]`, none of which lies after it.
    """
    return launch(listed_attention_kernel, size, q, k, v, lists, counts)


def masked_attention(q: tg.Tensor, k: tg.Tensor, v: tg.Tensor, mask: tg.Tensor, *, size: int = 128) -> tg.Tensor:
    """The same, where block `i` of the queries sees block `j` of the keys if `j <= i` and `mask[head, i, j]`."""
    return launch(masked_attention_kernel, size, q, k, v, mask)
