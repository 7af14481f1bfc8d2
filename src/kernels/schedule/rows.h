// The tiles of the kernels that stream rows: norms and softmax, reductions, and running sums.
#pragma once

#include <cstdint>

#include "kernels/cumsum.h"
#include "kernels/formula.h"

namespace tegula::kernels {

/// A block takes some rows of a formula that reduces them, whole or in passes of the tile's width.
struct RowBlocking {
  Shape extent;
  lang::Hints hints;
};

/// The formula's last two axes are the rows and their elements.
RowBlocking choose_row_blocking(const Formula& formula, const Target& target);

/// For an array whose axes are in the order of its memory. With `folds`, each tile is reduced as soon as it is loaded.
Shape choose_reduction_tile(const Shape& shape, bool reduces_last_axis, bool folds, const Target& target);
/// For so many blocks, each with so many tiles to reduce.
std::int64_t choose_reduction_splits(std::int64_t blocks, std::int64_t chunks, const Target& target);

/// For running sums along the middle axis of `shape`.
Shape choose_scan_tile(const Shape& shape, const Target& target);
std::int64_t choose_splits(const Cumsum& cumsum, const Target& target);

}  // namespace tegula::kernels
