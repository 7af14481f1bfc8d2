"""Multi-head latent attention, as in DeepSeek's models, for one new token of each sequence.

All heads share their keys, so the heads are the rows of the products. A key is a latent vector and a short rotary one,
and the latent vector is the value too.
"""

import math
from typing import Any

import tegula as tg
import tegula.lang as tl

from .online_softmax import OnlineSoftmax


@tl.kernel
def mla_decode_kernel(
    q: tl.View,
    q_rope: tl.View,
    kv: tl.View,
    k_rope: tl.View,
    out: tl.View,
    *,
    dim: int,
    rope_dim: int,
    heads: int,
    step: int,
    columns: int,
) -> None:
    h, column, sequence = tl.block_id(0) * heads, tl.block_id(1) * columns, tl.block_id(2)
    queries, rotary = q[sequence, h : h + heads, :dim], q_rope[sequence, h : h + heads, :rope_dim]
    length = kv.shape[1]
    softmax = OnlineSoftmax.start(heads, columns)
    for j in range(0, length, step):
        latent = kv[sequence, j : j + step, :dim]
        scores = tl.dot(rotary, k_rope[sequence, j : j + step, :rope_dim].T, tl.dot(queries, latent.T))
        if j + step > length:
            scores = tl.where(j + tl.iota((1, step), axis=1) < length, scores, -math.inf)
        values = latent if columns == dim else kv[sequence, j : j + step, column : column + columns]
        softmax = softmax.attend(scores, values, (dim + rope_dim) ** -0.5)
    out[sequence, h : h + heads, column : column + columns] = softmax.result()


def mla_decode(
    q: tg.Tensor,
    q_rope: tg.Tensor,
    kv: tg.Tensor,
    k_rope: tg.Tensor,
    *,
    heads: int = 64,
    step: int = 64,
    columns: int = 512,
) -> tg.Tensor:
    """`q` is [batch, heads, dim] and `kv` is [batch, length, dim]. `q_rope` and `k_rope` differ in their last axes.

    A block makes `columns` of the result for `heads` heads, and takes `step` keys at a time.
    """
    batch, all_heads, dim = q.shape
    grid = tl.cdiv(all_heads, heads), tl.cdiv(dim, columns), batch
    tile: dict[str, Any] = {"dim": dim, "rope_dim": q_rope.shape[2], "heads": heads, "step": step, "columns": columns}
    out: tg.Tensor
    (out,) = tg.launch(mla_decode_kernel, grid, q, q_rope, kv, k_rope, tg.out(q.shape, q.dtype), **tile)
    return out
