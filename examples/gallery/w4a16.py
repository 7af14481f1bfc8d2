"""A linear layer whose weights have four bits, and are unpacked on their way to the matrix unit.

The unpacking is written out here, as for a format of your own. `tl.QuantizedTile` does it for the usual ones.
"""

import tegula as tg
import tegula.lang as tl

GROUP = 128  # The weights that share a scale.


def unpack(pairs: tl.Tile, scales: tl.Tile) -> tl.Tile:
    """Each byte holds two weights, the first in its low bits, and 8 stands for zero."""
    codes = tl.concat([(pairs & 15)[:, :, None], (pairs >> 4)[:, :, None]], axis=2)
    return (codes.reshape((pairs.shape[0], 2 * pairs.shape[1])).astype(scales.dtype) - 8) * scales


@tl.kernel
def w4a16_kernel(
    x: tl.View, packed: tl.View, scales: tl.View, y: tl.View, *, rows: int, columns: int, depth: int, swap: bool
) -> None:
    assert GROUP % depth == 0, "a step must lie within one group"
    i, j = tl.block_id(0) * rows, tl.block_id(1) * columns
    total = tl.zeros((columns, rows) if swap else (rows, columns), tg.float32)
    for step in range(tl.cdiv(x.shape[1], depth)):
        k, byte, group = step * depth, step * (depth // 2), step * depth // GROUP
        weights = unpack(packed[j : j + columns, byte : byte + depth // 2], scales[j : j + columns, group : group + 1])
        inputs = x[i : i + rows, k : k + depth]
        total = tl.dot(weights, inputs.T, total) if swap else tl.dot(inputs, weights.T, total)
    y[i : i + rows, j : j + columns] = total.T if swap else total


def w4a16(
    x: tg.Tensor,
    packed: tg.Tensor,
    scales: tg.Tensor,
    *,
    rows: int = 128,
    columns: int = 128,
    depth: int = 64,
    swap: bool = False,
) -> tg.Tensor:
    """`x @ weights.T`, for `x` [m, k], `packed` [n, k / 2] of uint8, and `scales` [n, k / 128].

    `swap` makes the weights the left operand, whose rows then fill the matrix unit where `x` has few.
    """
    m, n = x.shape[0], packed.shape[0]
    grid, out = (tl.cdiv(m, rows), tl.cdiv(n, columns)), tg.out((m, n), x.dtype)
    y: tg.Tensor
    (y,) = tg.launch(w4a16_kernel, grid, x, packed, scales, out, rows=rows, columns=columns, depth=depth, swap=swap)
    return y
