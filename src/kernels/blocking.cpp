#include "kernels/blocking.h"

#include <algorithm>
#include <vector>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/schedule/vector_product.h"

namespace tegula::kernels {
namespace {

using namespace lang;

std::int64_t fit(std::int64_t size, std::int64_t least, std::int64_t most) {
  return std::clamp(ceil_pow2(size), std::min(least, most), most);
}

// Long runs along the contiguous axis of `b`, and enough blocks to keep the memory busy.
ProductBlocking thin_blocking(const ProductSizes& sizes, const Target& target) {
  const std::int64_t m = ceil_pow2(sizes.m);
  if (!target.has_threads()) return skinny_vector_blocking(sizes, target);
  if (compiles_slowly(target)) return {m, 8, std::max<std::int64_t>(64 / m, 16), {.threads = 8}};
  const std::int64_t vector = std::min(16 / itemsize(sizes.dtype), 8);
  if (!sizes.k_is_contiguous) return {m, 32, std::max<std::int64_t>(256 / m, 64), {.threads = 256}};
  // Each element of a misaligned row is a load of its own, which takes a register until it arrives.
  const std::int64_t run = sizes.aligned ? vector : std::min<std::int64_t>(vector, 4);
  const std::int64_t k = fit(sizes.k, 32 * run, target.block_threads * run);
  const Hints hints{.threads = static_cast<int>(k / run)};
  // A thread has a few loads of `b` under way. Blocks that are soon done share the memory's time out evenly. A prologue
  // is repeated for fewer rows then, which is too dear where halves are rounded by hand.
  if (m == 1 && sizes.aligned && sizes.k >= 2 * k) {
    if (target.converts_half) return {1, 2, 2 * k, hints};
    if (!sizes.has_prologue) return {1, 2, k, hints};
  }
  const std::int64_t rows = sizes.aligned || itemsize(sizes.dtype) < 4 ? 4 : 8;
  return {m, std::max<std::int64_t>(rows / (m * sizes.products), 2), k, hints};
}

/// How far a tile may shrink, and how many blocks are enough.
struct Limits {
  std::int64_t m, n;
  double blocks_per_unit = 0.75;
};

std::int64_t count_blocks(const ProductBlocking& tile, const ProductSizes& sizes) {
  return sizes.batch * ceil_div(sizes.m, tile.m) * ceil_div(sizes.n, tile.n);
}

// From the largest tile that the product can use down to the least, halving the larger side.
std::vector<ProductBlocking> shrinking_tiles(ProductBlocking tile, const Limits& least, const ProductSizes& sizes) {
  tile.m = fit(sizes.m, least.m, tile.m);
  tile.n = fit(sizes.n, least.n, std::max(least.n, tile.n / ceil_pow2(sizes.products)));
  std::vector tiles{tile};
  while (tile.m > least.m || tile.n > least.n) {
    (tile.n > least.n && (tile.n >= tile.m || tile.m == least.m) ? tile.n : tile.m) /= 2;
    tiles.push_back(tile);
  }
  return tiles;
}

// The largest tile that makes enough blocks.
ProductBlocking fill_device(const ProductBlocking& whole, const Limits& least, const ProductSizes& sizes,
                            const Target& target) {
  const std::vector<ProductBlocking> tiles = shrinking_tiles(whole, least, sizes);
  return *std::find_if(tiles.begin(), tiles.end() - 1, [&](const ProductBlocking& tile) {
    return static_cast<double>(count_blocks(tile, sizes)) >= least.blocks_per_unit * target.compute_units;
  });
}

// Where a compute unit takes one block at a time, the time is that of whole waves. A block pays for its sums and for
// its operands.
ProductBlocking finish_soonest(const ProductBlocking& whole, const Limits& least, const ProductSizes& sizes,
                               const Target& target) {
  return std::ranges::min(shrinking_tiles(whole, least, sizes), {}, [&](const ProductBlocking& tile) {
    const std::int64_t n = tile.n * sizes.products;
    return ceil_div(count_blocks(tile, sizes), target.compute_units) * (tile.m * n + 64 * (tile.m + n));
  });
}

// A smaller tile takes longer steps, so that it has as many bytes on their way as `whole` would.
ProductBlocking deepen(ProductBlocking tile, const ProductBlocking& whole, const ProductSizes& sizes) {
  const std::int64_t room = (whole.m + whole.n) * whole.k / (tile.m + tile.n * sizes.products);
  while (sizes.aligned && 2 * tile.k <= room && 4 * tile.k <= sizes.k) tile.k *= 2;
  return tile;
}

// Sixty-four sums to a thread, in blocks small enough that several share a multiprocessor.
ProductBlocking multiply_add_blocking(const ProductSizes& sizes, const Target& target) {
  const ProductBlocking whole{64, itemsize(sizes.dtype) == 8 ? 64 : 128, 16};
  ProductBlocking tile = deepen(fill_device(whole, {16, 32, 1.5}, sizes, target), whole, sizes);
  tile.hints.threads = tile.m * tile.n < 1024 ? 64 : 128;
  return tile;
}

}  // namespace

ProductBlocking choose_blocking(const ProductSizes& sizes, const Target& target) {
  if (is_thin(sizes.m)) return thin_blocking(sizes, target);
  if (!target.has_threads()) return vector_blocking(sizes, target);
  if (compiles_slowly(target)) return {32, 32, 8, {.threads = 32}};
  if (target.matrix_instruction(sizes.dtype, sizes.dtype) == nullptr) return multiply_add_blocking(sizes, target);
  // Misaligned operands pass through registers, which leaves fewer for the sums.
  if (!sizes.aligned) return fill_device({128, 64, 32}, {64, 64}, sizes, target);
  if (target.matrix_unit == MatrixUnit::warp) {
    const ProductBlocking whole{128, 128, 32, {.stages = 4}};
    return deepen(fill_device(whole, {64, 32}, sizes, target), whole, sizes);
  }
  const ProductBlocking whole{128, 256, 64, {.stages = 4, .persistent = true}};
  return deepen(finish_soonest(whole, {64, 32}, sizes, target), whole, sizes);
}

bool is_thin(std::int64_t rows) { return rows <= 8; }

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
