#include "kernels/blocking.h"

#include <algorithm>
#include <vector>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/schedule/product.h"
#include "kernels/schedule/vector_product.h"
#include "kernels/tuning.h"

namespace tegula::kernels {

using namespace lang;

const MatrixInstruction* matrix_instruction_for(const ProductSizes& sizes, const Target& target) {
  const Dtype right = sizes.right.value_or(sizes.dtype);
  const Precision precision = sizes.dtype == float32 ? sizes.precision : Precision::full;
  return target.matrix_instruction(sizes.dtype, itemsize(sizes.dtype) == 1 ? right : sizes.dtype, precision);
}

ProductBlocking choose_blocking(const ProductSizes& sizes, const Target& target) {
  if (!target.has_threads()) {
    return is_skinny(sizes.m) ? skinny_vector_blocking(sizes, target) : vector_blocking(sizes, target);
  }
  if (compiles_slowly(target)) {
    const std::int64_t m = ceil_pow2(sizes.m);
    if (is_skinny(m)) return {m, 8, std::max<std::int64_t>(64 / m, 16), {.threads = 8}};
    const MatrixInstruction* mma = matrix_instruction_for(sizes, target);
    return {32, 32, mma != nullptr ? mma->k : 8, {.threads = 32}};
  }
  const std::vector<RankedBlocking> ranked = rank_blockings(sizes, target);
  return ranked[tunable_choice(ranked.size())].blocking;
}

std::vector<std::int64_t> strip_widths(std::int64_t n, const Target& target) {
  if (!target.has_threads() || n == floor_pow2(n)) return {n};
  return {floor_pow2(n), n - floor_pow2(n)};
}

bool is_skinny(std::int64_t rows) { return rows <= 8; }

bool has_aligned_rows(const Operand& x) {
  const std::int64_t vector = 16 / itemsize(x.dtype);
  bool aligned = x.offset % vector == 0;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (x.shape[axis] > 1) aligned &= (x.strides[axis] == 1 ? x.shape[axis] : x.strides[axis]) % vector == 0;
  }
  return aligned;
}

std::pair<Tile, Tile> place_in_bands(const Tile& block, const Tile& rows, const Tile& columns) {
  constexpr int band = 16;
  const Tile first = block / (band * columns) * band;
  const Tile within = block % (band * columns);
  const Tile height = minimum(rows - first, band);
  return {first + within % height, within / height};
}

}  // namespace tegula::kernels
