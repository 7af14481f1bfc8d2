#include "kernels/schedule/vector_product.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/axes.h"

namespace tegula::kernels {
namespace {

constexpr std::int64_t least_side = 16;

std::int64_t fit(std::int64_t size, std::int64_t most) { return std::clamp(ceil_pow2(size), least_side, most); }

// The side of the fewest tiles of at most `most` that cover `size`, with little to spare.
std::int64_t split_evenly(std::int64_t size, std::int64_t most) {
  return size <= 64 ? fit(size, 64) : round_up(ceil_div(size, ceil_div(size, most)), 64);
}

std::int64_t count_blocks(const ProductBlocking& tile, const ProductSizes& sizes) {
  return sizes.batch * ceil_div(sizes.m, tile.m) * ceil_div(sizes.n, tile.n);
}

// Halves the larger side of `tile` until most threads have a block.
ProductBlocking fill_threads(ProductBlocking tile, const ProductSizes& sizes, const Target& target) {
  tile.m = fit(sizes.m, tile.m);
  tile.n = fit(sizes.n, std::max(least_side, tile.n / ceil_pow2(sizes.products)));
  while (4 * count_blocks(tile, sizes) < std::int64_t{3} * target.compute_units &&
         std::max(tile.m, tile.n) > least_side) {
    (tile.n >= tile.m ? tile.n : tile.m) /= 2;
  }
  return tile;
}

// Processors multiply these up to 32 times as fast as float32, and pack them hardly faster.
bool has_dot_instructions(Dtype dtype) { return dtype == bfloat16 || (is_integer(dtype) && itemsize(dtype) < 4); }

// Packing a row or a column costs about as much as 64 accumulators do, so large tiles pay, until threads wait for the
// last block. A step is long, since each one reads and writes the accumulators.
ProductBlocking narrow_blocking(const ProductSizes& sizes, const Target& target) {
  const auto cost = [&](const ProductBlocking& tile) {
    const std::int64_t n = tile.n * sizes.products;
    const double waves = static_cast<double>(ceil_div(count_blocks(tile, sizes), target.compute_units));
    // Threads drift apart by some part of a block.
    return (waves + 0.25) * static_cast<double>(tile.m * n + 64 * (tile.m * sizes.products + n));
  };
  const std::int64_t widest = split_evenly(sizes.n, 256), k = split_evenly(sizes.k, 1024 / itemsize(sizes.dtype));
  ProductBlocking best{least_side, widest, k};
  for (std::int64_t m = fit(sizes.m, std::max(least_side, 512 / ceil_pow2(sizes.products))); m >= least_side; m /= 2) {
    for (std::int64_t n = widest; n == widest || n % 32 == 0; n /= 2) {
      if (const ProductBlocking tile{m, n, k}; cost(tile) < cost(best)) best = tile;
    }
  }
  return best;
}

}  // namespace

// A block packs all of `b` that it meets, so it is tall where that idles no rows or threads.
ProductBlocking vector_blocking(const ProductSizes& sizes, const Target& target) {
  if (has_dot_instructions(sizes.dtype)) return narrow_blocking(sizes, target);
  const std::int64_t n = split_evenly(sizes.n, 256);
  const bool tall = count_blocks({256, n}, sizes) >= std::int64_t{8} * target.compute_units &&
                    32 * (round_up(sizes.m, 256) - round_up(sizes.m, 128)) <= sizes.m;
  return fill_threads({tall ? 256 : 128, n, split_evenly(sizes.k, 256)}, sizes, target);
}

// A tile that overhangs `b` is a copy, and each block pays for the prologue: so few wide blocks that divide it.
ProductBlocking skinny_vector_blocking(const ProductSizes& sizes, const Target& target) {
  const std::int64_t m = ceil_pow2(sizes.m);
  if (!sizes.k_is_contiguous) return {m, split_evenly(sizes.n, 1024), 64};
  const std::int64_t k = sizes.k <= 16384 && sizes.k % 16 == 0 ? std::max<std::int64_t>(sizes.k, 16) : 256;
  std::int64_t n = std::min<std::int64_t>(256, floor_pow2((1 << 20) / k));
  const auto idles = [&](int units) { return sizes.batch * (sizes.n / n) < std::int64_t{2} * units; };
  // The copy is summed in another order, so the threads have a say only where no tile overhangs.
  while (n > 16 && sizes.n % n != 0 && (sizes.n < 16 * n || idles(summing_units(target)))) n /= 2;
  while (n > 16 && sizes.n % n == 0 && idles(target.compute_units)) n /= 2;
  return {m, n, k};
}

}  // namespace tegula::kernels
