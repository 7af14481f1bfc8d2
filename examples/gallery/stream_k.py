"""Stream-K: a product whose tiles would not fill the device, so the blocks share out its steps instead.

Blocks add their partial tiles atomically, so the last bits of the result may vary from run to run.
"""

import tegula as tg
import tegula.lang as tl


@tl.kernel
def stream_k_kernel(a: tl.View, b: tl.View, c: tl.View, *, rows: int, columns: int, depth: int, use_tma: bool) -> None:
    m, n = c.shape
    steps, across = tl.cdiv(a.shape[1], depth), tl.cdiv(n, columns)
    # The steps of all tiles stand in one row, of which each block takes an equal run.
    work = tl.cdiv(m, rows) * across * steps
    share = tl.cdiv(work, tl.grid_size(0))
    start = tl.block_id(0) * share
    stop = tl.minimum(start + share, work)
    while start < stop:
        tile = start // steps
        end = tl.minimum(stop, (tile + 1) * steps)
        i, j = tile // across * rows, tile % across * columns
        total = tl.zeros((rows, columns), tg.float32)
        for step in range(start - tile * steps, end - tile * steps):
            k = step * depth
            total = tl.dot(a[i : i + rows, k : k + depth], b[j : j + columns, k : k + depth].T, total)
        if end - start == steps:
            c[i : i + rows, j : j + columns] = total
        else:
            tl.atomic_add(c[i : i + rows, j : j + columns], total, use_tma=use_tma)
        start = end


def stream_k(
    a: tg.Tensor,
    b: tg.Tensor,
    *,
    blocks: int | None = None,
    rows: int = 128,
    columns: int = 256,
    depth: int = 64,
    use_tma: bool = False,
) -> tg.Tensor:
    """`a @ b.T` in float32, for `a` [m, k] and `b` [n, k]. By default there is a block for each compute unit."""
    blocks, out = blocks or a.device.target.compute_units, tg.out((a.shape[0], b.shape[0]), tg.float32, fill=0)
    c: tg.Tensor
    (c,) = tg.launch(stream_k_kernel, blocks, a, b, out, rows=rows, columns=columns, depth=depth, use_tma=use_tma)
    return c
