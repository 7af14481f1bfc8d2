"""Causal attention without a softmax, `tril(q @ k.T) @ v / √dim`, in time that is linear in the length.

Within a chunk it is that formula. Earlier chunks count through their `k.T @ v`, which is the block's state.
"""

import tegula as tg
import tegula.lang as tl


@tl.kernel
def linear_attention_kernel(
    q: tl.View, k: tl.View, v: tl.View, out: tl.View, *, dim: int, chunk: int, columns: int
) -> None:
    column, head = tl.block_id(0) * columns, tl.block_id(1)
    state = tl.zeros((dim, columns), tg.float32)
    is_causal = tl.iota((chunk, 1)) >= tl.iota((1, chunk), axis=1)
    for t in range(0, q.shape[1], chunk):
        queries, keys = q[head, t : t + chunk, :dim], k[head, t : t + chunk, :dim]
        values = v[head, t : t + chunk, column : column + columns]
        scores = tl.where(is_causal, tl.dot(queries, keys.T), 0).astype(q.dtype)
        mixed = tl.dot(queries, state.astype(q.dtype), tl.dot(scores, values))
        state = tl.dot(keys.T, values, state)
        out[head, t : t + chunk, column : column + columns] = mixed * dim**-0.5


def linear_attention(q: tg.Tensor, k: tg.Tensor, v: tg.Tensor, *, chunk: int = 64, columns: int = 64) -> tg.Tensor:
    """Each is [heads, length, dim]. A block makes `columns` of one head's result."""
    grid, new = (tl.cdiv(v.shape[2], columns), v.shape[0]), tg.out(v.shape, v.dtype)
    out: tg.Tensor
    (out,) = tg.launch(linear_attention_kernel, grid, q, k, v, new, dim=q.shape[2], chunk=chunk, columns=columns)
    return out
