"""`a @ b.T`, in half precision, FP8 or int8. One kernel serves them all, since `dot` picks the matrix instruction."""

import tegula as tg
import tegula.lang as tl

BAND = 16


def place_in_bands(block: tl.Tile, down: tl.Tile, across: tl.Tile) -> tuple[tl.Tile, tl.Tile]:
    """Walks down a band of tiles before it moves across, so that blocks which run together share operands in cache."""
    first = block // (BAND * across) * BAND
    within, height = block - first * across, tl.minimum(BAND, down - first)
    return first + within % height, within // height


@tl.kernel
def matmul_kernel(a: tl.View, b: tl.View, c: tl.View, *, rows: int, columns: int, depth: int) -> None:
    tl.hint(persistent=True)
    m, n = c.shape
    i, j = place_in_bands(tl.block_id(0), tl.cdiv(m, rows), tl.cdiv(n, columns))
    i, j = i * rows, j * columns
    total = tl.zeros((rows, columns), tg.int32 if a.dtype == tg.int8 else tg.float32)
    for k in range(0, a.shape[1], depth):
        total = tl.dot(a[i : i + rows, k : k + depth], b[j : j + columns, k : k + depth].T, total)
    c[i : i + rows, j : j + columns] = total


def matmul(
    a: tg.Tensor, b: tg.Tensor, dtype: tg.Dtype, *, rows: int = 128, columns: int = 256, depth: int = 64
) -> tg.Tensor:
    """`a` is [m, k] and `b` is [n, k]. `dtype` is the result's."""
    m, n = a.shape[0], b.shape[0]
    blocks = tl.cdiv(m, rows) * tl.cdiv(n, columns)
    c: tg.Tensor
    (c,) = tg.launch(matmul_kernel, blocks, a, b, tg.out((m, n), dtype), rows=rows, columns=columns, depth=depth)
    return c
