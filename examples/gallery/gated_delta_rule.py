"""The gated delta rule, as in Gated DeltaNet. Each token updates a matrix, and then reads from it:

    state = exp(g) * state
    state = state + beta * outer(k, v - k @ state)
    out = q @ state / √dim

The first kernel works out, for all chunks at once, how the tokens within each act on each other. The second carries the
state from chunk to chunk.
"""

import tegula as tg
import tegula.lang as tl


def inverse_of_one_minus(a: tl.Tile, dtype: tg.Dtype) -> tl.Tile:
    """`a` is zero on and above its diagonal, so its powers end, and the inverse is (I + a)(I + a²)(I + a⁴)..."""
    size = a.shape[0]
    inverse, power = a + (tl.iota((size, 1)) == tl.iota((1, size), axis=1)), a.astype(dtype)
    for _ in range((size - 1).bit_length() - 1):
        power = tl.dot(power, power).astype(dtype)
        inverse = tl.dot(inverse.astype(dtype), power, inverse)
    return inverse.astype(dtype)


@tl.kernel
def solve_chunks(
    k: tl.View, v: tl.View, g: tl.View, beta: tl.View, w: tl.View, u: tl.View, *, dim: int, chunk: int
) -> None:
    """What the tokens of a chunk write to the state is then `u - w @ state`."""
    t, head = tl.block_id(0) * chunk, tl.block_id(1)
    keys, values = k[head, t : t + chunk, :dim], v[head, t : t + chunk, :dim]
    strengths, decay = beta[head, t : t + chunk][:, None], tl.cumsum(g[head, t : t + chunk])[:, None]
    is_earlier = tl.iota((chunk, 1)) > tl.iota((1, chunk), axis=1)
    overlaps = tl.where(is_earlier, -strengths * tl.dot(keys, keys.T) * tl.exp(decay - decay.T), 0)
    inverse = inverse_of_one_minus(overlaps, k.dtype)
    u[head, t : t + chunk, :dim] = tl.dot(inverse, (values * strengths).astype(k.dtype))
    w[head, t : t + chunk, :dim] = tl.dot(inverse, (keys * (strengths * tl.exp(decay))).astype(k.dtype))


@tl.kernel
def carry_state(
    q: tl.View, k: tl.View, w: tl.View, u: tl.View, g: tl.View, out: tl.View, *, dim: int, chunk: int, columns: int
) -> None:
    column, head = tl.block_id(0) * columns, tl.block_id(1)
    state = tl.zeros((dim, columns), tg.float32)
    is_causal = tl.iota((chunk, 1)) >= tl.iota((1, chunk), axis=1)
    for t in range(0, q.shape[1], chunk):
        queries, keys = q[head, t : t + chunk, :dim], k[head, t : t + chunk, :dim]
        gates = g[head, t : t + chunk]
        decay, whole_decay = tl.cumsum(gates)[:, None], tl.sum(gates)
        before = state.astype(q.dtype)
        written = u[head, t : t + chunk, column : column + columns] - tl.dot(w[head, t : t + chunk, :dim], before)
        scores = tl.where(is_causal, tl.dot(queries, keys.T) * tl.exp(decay - decay.T), 0)
        mixed = tl.dot(scores.astype(q.dtype), written.astype(q.dtype), tl.dot(queries, before) * tl.exp(decay))
        out[head, t : t + chunk, column : column + columns] = mixed * dim**-0.5
        state = tl.dot(keys.T, (written * tl.exp(whole_decay - decay)).astype(q.dtype), state * tl.exp(whole_decay))


def gated_delta_rule(
    q: tg.Tensor, k: tg.Tensor, v: tg.Tensor, g: tg.Tensor, beta: tg.Tensor, *, chunk: int = 64, columns: int = 64
) -> tg.Tensor:
    """`q`, `k` and `v` are [heads, length, dim], with unit keys. `g` and `beta` are float32 [heads, length]."""
    heads, length, dim = q.shape
    new = tg.out(v.shape, v.dtype)
    w, u = tg.launch(solve_chunks, (tl.cdiv(length, chunk), heads), k, v, g, beta, new, new, dim=dim, chunk=chunk)
    grid = tl.cdiv(dim, columns), heads
    out: tg.Tensor
    (out,) = tg.launch(carry_state, grid, q, k, w, u, g, new, dim=dim, chunk=chunk, columns=columns)
    return out
