#include "kernels/schedule/packed_product.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/schedule/cost.h"
#include "kernels/schedule/product.h"

namespace tegula::kernels {
namespace {

/// A weight takes about six instructions, in the time of two operations each.
constexpr double flops_a_weight = 12;
/// A byte of shared memory takes as long as this many.
constexpr double flops_a_shared_byte = 2;
/// Those of a thread that hold addresses, scales and the weights that it is working on.
constexpr std::int64_t spare_registers = 96;
/// All those of a thread that has one row.
constexpr int row_registers = 64;
constexpr int stages = 3;

// A thread takes one vector of codes from each of a few rows, which share its part of the left operand. Unpacking is
// long, so more rows would take too many registers and instructions. Blocks are large, since each repeats a prologue.
ProductBlocking row_blocking(const ProductSizes& sizes, const Packing& packing, const Target& target) {
  const std::int64_t vector = weights_a_vector(packing);
  if (const std::int64_t k = std::max<std::int64_t>(vector, Packing::group); compiles_slowly(target))
    return {1, 8, k, {.threads = static_cast<int>(8 * k / vector)}};
  const std::int64_t rows_a_unit = sizes.batch * sizes.m * sizes.n * sizes.products / target.compute_units;
  const std::int64_t most_threads = target.block_threads;
  // With rows to spare, each warp has its own. Otherwise a block takes whole rows, and starts all its loads at once.
  const bool by_warps = rows_a_unit >= 512;
  const std::int64_t along_row =
      by_warps ? 32 : std::clamp<std::int64_t>(ceil_pow2(sizes.k / vector), 32, most_threads);
  const std::int64_t threads = rows_a_unit >= 20 ? most_threads : std::max(along_row, most_threads / 2);
  // Codes of two bits, or a table's values on their way, take so many registers that a block would be alone.
  const bool has_table = packing.codes == Packing::Codes::nonlinear || packing.codes == Packing::Codes::e2m1;
  const bool has_room = vector <= Packing::group && !has_table && !by_warps;
  const std::int64_t rows = has_room && (rows_a_unit >= 96 || along_row == most_threads) ? 4 : 2;
  return {1, threads / along_row * rows / sizes.products, along_row * vector, {.threads = static_cast<int>(threads)}};
}

class Candidates {
 public:
  Candidates(const ProductSizes& sizes, const Packing& packing, const Target& target)
      : sizes_(sizes), packing_(packing), target_(target) {}

  /// Each row unpacks all the weights again.
  void add_rows() {
    const ProductBlocking tile = row_blocking(sizes_, packing_, target_);
    Work work = work_of(tile);
    work.registers = row_registers;
    work.flops = flops_a_weight * static_cast<double>(weights(tile));
    found_.push_back({tile, estimate_seconds(work, target_)});
  }

  /// Steps are long enough for each thread to unpack whole groups, and short enough for it to hold their codes.
  void add_matrix_units() {
    const std::int64_t m = std::clamp<std::int64_t>(ceil_pow2(sizes_.m), 16, 128);
    const std::int64_t longest = std::clamp<std::int64_t>(ceil_pow2(sizes_.k), 64, 512);
    for (std::int64_t n = 32; n <= std::max<std::int64_t>(m, 64); n *= 2) {
      for (std::int64_t k = 64; k <= longest; k *= 2) {
        for (const int threads : {128, 256}) add_matrix_unit({m, n, k, {.threads = threads, .stages = stages}});
      }
    }
  }

  std::optional<ProductBlocking> cheapest() const {
    if (found_.empty()) return std::nullopt;
    return std::ranges::min(found_, {}, &RankedBlocking::seconds).blocking;
  }

 private:
  std::int64_t weights(const ProductBlocking& tile) const { return tile.n * tile.k * sizes_.products; }

  Work work_of(const ProductBlocking& tile) const {
    const std::int64_t size = itemsize(sizes_.dtype), rows = std::min(tile.m, sizes_.m);
    const double weight_bytes = static_cast<double>(packing_.row(packing_.block * 16).end) / (packing_.block * 16);
    const std::int64_t held = weights(tile) * packing_.bits / 32 + tile.m * tile.n * sizes_.products;
    return {.blocks = sizes_.batch * ceil_div(sizes_.m, tile.m) * ceil_div(sizes_.n, tile.n),
            .steps = ceil_div(sizes_.k, tile.k),
            .threads = tile.hints.threads,
            .registers = static_cast<int>(held / tile.hints.threads + spare_registers),
            .loaded_bytes = static_cast<double>(weights(tile)) * weight_bytes +
                            static_cast<double>(tile.m == 1 ? 0 : rows * tile.k * size),
            .stored_bytes = static_cast<double>(rows * tile.n * size),
            .memory_bytes = static_cast<double>(sizes_.batch * sizes_.n * sizes_.k * sizes_.products) * weight_bytes};
  }

  /// That of the widest scope which takes a tile of `rows`.
  const MatrixInstruction* instruction(std::int64_t rows) const {
    const MatrixInstruction* widest = nullptr;
    for (const MatrixInstruction& mma : target_.matrix_instructions) {
      const bool suits = mma.left == sizes_.dtype && mma.right == sizes_.dtype && mma.m <= rows;
      if (suits && (widest == nullptr || mma.scope > widest->scope)) widest = &mma;
    }
    return widest;
  }

  void add_matrix_unit(const ProductBlocking& tile) {
    const MatrixInstruction* mma = instruction(tile.m);
    const std::int64_t threads = tile.hints.threads, size = itemsize(sizes_.dtype);
    if (mma == nullptr || tile.n * tile.k < Packing::group * threads || weights(tile) > 4 * Packing::group * threads ||
        tile.m * tile.n * sizes_.products > 64 * threads) {
      return;
    }
    const bool by_warpgroups = mma->scope == MatrixUnit::warpgroup;
    const std::int64_t unpacked = weights(tile) * size;
    const std::int64_t loaded = tile.m * tile.k * size + weights(tile) * packing_.bits / 8;
    // The compiler counts every tile in each stage, and the epilogue and a table need room too.
    if (8 * (target_.async_copy ? stages : 1) * (loaded + unpacked) > 7 * target_.local_bytes) return;
    Work work = work_of(tile);
    work.shared_bytes = (target_.async_copy ? stages : 1) * loaded + (by_warpgroups ? 2 : 1) * unpacked;
    if (!target_.async_copy) work.registers += static_cast<int>(loaded / 4 / threads);

    // Each group of threads reads the operands of its own part of the tile, which is no smaller than an instruction's.
    const std::int64_t groups = threads / mma->threads(), least = by_warpgroups ? 1 : 16 * 16;
    const std::int64_t own = std::max(tile.m * tile.n / groups, least);
    const std::int64_t square = std::min(tile.m, floor_pow2(static_cast<std::int64_t>(std::sqrt(own))));
    const std::int64_t rows = by_warpgroups ? mma->m : square;
    const std::int64_t read = groups * (rows + own / rows) * tile.k * sizes_.products * size;
    const auto traffic = static_cast<double>(loaded + unpacked + read);
    const double unpacking = flops_a_weight * static_cast<double>(weights(tile));
    work.matrix_seconds = 2 * static_cast<double>(groups * own * tile.k * sizes_.products) / mma->flops;
    if (by_warpgroups) {
      // The producer takes as many registers as the others, unless it has a compute unit's to hand over.
      work.threads += mma->threads();
      work.registers = std::min(work.registers, 168);
      work.flops = unpacking;
      work.shared_traffic = traffic;
    } else {
      // A barrier parts the unpacking from the product, so their times add up.
      work.matrix_seconds = unpacking / target_.rates.flops +
                            std::max(work.matrix_seconds, flops_a_shared_byte * traffic / target_.rates.flops);
    }
    if (resident_blocks(work, target_) > 0) found_.push_back({tile, estimate_seconds(work, target_)});
  }

  const ProductSizes& sizes_;
  const Packing& packing_;
  const Target& target_;
  std::vector<RankedBlocking> found_;
};

}  // namespace

std::int64_t weights_a_vector(const Packing& packing) { return 8 * 16 / packing.low_bits(); }

std::optional<ProductBlocking> packed_blocking(const ProductSizes& sizes, const Packing& packing,
                                               const Target& target) {
  const bool has_unit = sizes.m > 1 && is_half(sizes.dtype) && !compiles_slowly(target);
  Candidates candidates(sizes, packing, target);
  if (has_unit) candidates.add_matrix_units();
  if (!is_skinny(sizes.m)) return candidates.cheapest();

  // A matrix unit rounds the weights, so whether a sibling has been fused must not decide for or against it.
  ProductSizes alone = sizes;
  alone.products = 1;
  Candidates either(alone, packing, target);
  either.add_rows();
  if (has_unit) either.add_matrix_units();
  const ProductBlocking by_rows = row_blocking(sizes, packing, target);
  return either.cheapest().value_or(by_rows).m == 1 ? by_rows : candidates.cheapest().value_or(by_rows);
}

}  // namespace tegula::kernels
