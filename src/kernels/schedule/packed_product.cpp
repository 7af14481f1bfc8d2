#include "kernels/schedule/packed_product.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <vector>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/schedule/cost.h"
#include "kernels/schedule/product.h"
#include "kernels/schedule/row_product.h"

namespace tegula::kernels {
namespace {

/// A weight takes about six instructions, in the time of two operations each.
constexpr double flops_a_weight = 12;
/// Where threads unpack straight into fragments, as fitted to timings on a Hopper card: the same for a weight, more for
/// one with high bits or a table, and for each thread in a step.
constexpr double fragment_flops = 18, further_flops = 6, step_flops = 320;
/// The share of the product's own time that unpacking does not hide.
constexpr double exposed_share = 0.6;
/// Fewer threads than this to a compute unit take so much longer over their unpacking.
constexpr int threads_to_overlap = 256;
constexpr double lone_slowdown = 1.4;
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
    if (ranks_rows(sizes_, packing_, target_)) {
      std::ranges::copy(rank_row_blockings(sizes_, packing_, target_), std::back_inserter(found_));
      return;
    }
    const ProductBlocking tile = row_blocking(sizes_, packing_, target_);
    Work work = work_of(tile);
    work.registers = row_registers;
    work.flops = flops_a_weight * static_cast<double>(weights(tile));
    found_.push_back({tile, estimate_seconds(work, target_)});
  }

  void add_matrix_units() {
    const std::size_t earlier = found_.size();
    if (const MatrixInstruction* mma = instruction(16); mma != nullptr && mma->has_matrix_loads) {
      const std::int64_t m = std::clamp<std::int64_t>(ceil_pow2(sizes_.m), 16, 128);
      add_in_registers(m);
      if (sizes_.m > m) add_in_registers(2 * m);
    }
    if (found_.size() == earlier) add_staged();
  }

  std::vector<RankedBlocking> ranked() && {
    std::ranges::stable_sort(found_, {}, &RankedBlocking::seconds);
    return std::move(found_);
  }

 private:
  std::int64_t weights(const ProductBlocking& tile) const { return tile.n * tile.k * sizes_.products; }

  /// Each subgroup unpacks 16 rows of weights for itself, as the instruction's left operand.
  void add_in_registers(std::int64_t m) {
    for (const int subgroups : {2, 4, 8}) {
      for (const std::int64_t k : {64, 128, 256})
        add_in_registers(
            {m, std::int64_t{16} * subgroups, k, {.threads = subgroups * target_.lanes, .stages = stages}});
    }
  }

  /// The weights are unpacked into shared memory. Steps are long enough for each thread to unpack whole groups, and
  /// short enough for it to hold their codes.
  void add_staged() {
    const std::int64_t m = std::clamp<std::int64_t>(ceil_pow2(sizes_.m), 16, 128);
    const std::int64_t longest = std::clamp<std::int64_t>(ceil_pow2(sizes_.k), 64, 512);
    for (std::int64_t n = 32; n <= std::max<std::int64_t>(m, 64); n *= 2) {
      for (std::int64_t k = 64; k <= longest; k *= 2) {
        for (const int threads : {128, 256}) add_matrix_unit({m, n, k, {.threads = threads, .stages = stages}});
      }
    }
  }

  /// Adds `tile` with each split of k that could pay.
  void add(ProductBlocking tile, const Work& whole) {
    if (resident_blocks(whole, target_) == 0) return;
    const auto add_split = [&](std::int64_t splits) {
      Work work = whole;
      work.blocks *= tile.splits = splits;
      work.steps = ceil_div(whole.steps, splits);
      const std::int64_t together =
          std::min(resident_blocks(work, target_), ceil_div(work.blocks, target_.compute_units));
      if (target_.async_copy && together * tile.hints.threads < threads_to_overlap)
        work.matrix_seconds *= lone_slowdown;
      double adding = 0;
      if (splits > 1) {
        const std::int64_t results = sizes_.batch * sizes_.m * sizes_.n * sizes_.products;
        work.stored_bytes *= static_cast<double>(itemsize(float32)) / itemsize(sizes_.dtype);
        adding = streaming_seconds(static_cast<double>(results * splits * itemsize(float32)), target_);
      }
      found_.push_back({tile, estimate_seconds(work, target_) + adding});
    };
    if (sizes_.splits > 0) return add_split(sizes_.splits);
    add_split(1);
    for (std::int64_t turns = 1; turns <= 8; ++turns) {
      const std::int64_t splits = std::min(turns * target_.compute_units / whole.blocks, whole.steps / 2);
      if (splits > tile.splits) add_split(splits);
    }
  }

  void add_in_registers(const ProductBlocking& tile) {
    const std::int64_t threads = tile.hints.threads, size = itemsize(sizes_.dtype), subgroups = threads / target_.lanes;
    // The compiler leaves the shortest tiles to subgroups.
    const MatrixInstruction& mma = *instruction(tile.m > 16 ? tile.n : 16);
    const bool by_warpgroups = mma.scope == MatrixUnit::warpgroup;
    const std::int64_t accumulators = tile.m * tile.n * sizes_.products / threads;
    const std::int64_t fragments = tile.n * tile.k * size / 4 / threads;
    // Subgroups share a taller tile out along both its axes, and would then each unpack the same weights.
    if ((!by_warpgroups && tile.m > 32) || accumulators > 128 || accumulators + fragments > 160) return;
    Work work = work_of(tile);
    const std::int64_t left = tile.m * tile.k * size, codes = weights(tile) * packing_.bits / 8;
    work.shared_bytes = tile.hints.stages * (left + codes + codes / 8);
    work.registers = static_cast<int>(accumulators + fragments / (by_warpgroups ? 1 : 4) + spare_registers * 3 / 4);
    work.steps_ahead = tile.hints.stages - 1;
    const bool is_plain = packing_.high_bits() == 0 && packing_.codes == Packing::Codes::integers;
    const double flops = (fragment_flops + (is_plain ? 0 : further_flops)) * static_cast<double>(weights(tile));
    const double unpacking = (flops + step_flops * static_cast<double>(threads)) / target_.rates.flops;
    const double product = 2 * static_cast<double>(tile.m * weights(tile)) / mma.flops;
    work.matrix_seconds = std::max(product, unpacking + exposed_share * product);
    work.shared_traffic = static_cast<double>(left * sizes_.products * (by_warpgroups ? tile.n / mma.m : subgroups));
    if (by_warpgroups) {
      // The producer takes as many registers as the others, unless it has a compute unit's to hand over.
      work.has_producer = true;
      work.threads += mma.threads();
      if (threads > mma.threads()) work.registers = 168;
    }
    add(tile, work);
  }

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
    } else if (!target_.async_copy) {
      // The same, where the threads also stage the other operand, and may have to round the weights by hand.
      work.matrix_seconds = 2 * unpacking / target_.rates.flops +
                            std::hypot(work.matrix_seconds, flops_a_shared_byte * traffic / target_.rates.flops);
    } else {
      // A barrier parts the unpacking from the product, so their times add up.
      work.matrix_seconds = unpacking / target_.rates.flops +
                            std::max(work.matrix_seconds, flops_a_shared_byte * traffic / target_.rates.flops);
    }
    add(tile, work);
  }

  const ProductSizes& sizes_;
  const Packing& packing_;
  const Target& target_;
  std::vector<RankedBlocking> found_;
};

/// Infinite unless a matrix unit takes the product.
double packed_seconds(const ProductSizes& sizes, const Packing& packing, const Target& target) {
  if (!target.hides_latency() || is_skinny(sizes.m)) return INFINITY;
  const std::vector<RankedBlocking> ranked = rank_packed_blockings(sizes, packing, target);
  return ranked.empty() ? INFINITY : ranked.front().seconds;
}

/// The same, of unpacking the weights into memory and then taking the plain product.
double unpacked_seconds(ProductSizes sizes, const Packing& packing, const Target& target) {
  // Packed weights are there to save memory, so the copy stays in proportion to the activations.
  constexpr std::int64_t most_growth = 8;
  constexpr double streaming_efficiency = 0.6;
  const std::int64_t weights = sizes.n * sizes.k, bytes = weights * itemsize(sizes.dtype);
  if (std::isinf(packed_seconds(sizes, packing, target)) || weights > most_growth * sizes.m * (sizes.k + sizes.n) ||
      bytes > std::min(target.max_binding_bytes, target.max_buffer_bytes) / 2) {
    return INFINITY;
  }
  sizes.k_is_contiguous = sizes.aligned = true;
  const std::int64_t moved = bytes + weights * packing.bits / 8;
  return static_cast<double>(sizes.products) *
             streaming_seconds(static_cast<double>(moved) / streaming_efficiency, target) +
         rank_blockings(sizes, target).front().seconds;
}

}  // namespace

std::int64_t weights_a_vector(const Packing& packing) { return 8 * 16 / packing.low_bits(); }

std::vector<RankedBlocking> rank_packed_blockings(const ProductSizes& sizes, const Packing& packing,
                                                  const Target& target) {
  const auto rank = [&](const ProductSizes& product, bool by_rows, bool by_unit) {
    Candidates candidates(product, packing, target);
    if (by_rows) candidates.add_rows();
    if (by_unit && product.m > 1 && is_half(product.dtype) && !compiles_slowly(target)) candidates.add_matrix_units();
    return std::move(candidates).ranked();
  };
  if (!is_skinny(sizes.m)) return rank(sizes, false, true);

  // A matrix unit rounds the weights, so whether a sibling has been fused must not decide for or against it.
  ProductSizes alone = sizes;
  alone.products = 1;
  alone.splits = 0;
  const bool by_unit = rank(alone, true, true).front().blocking.m > 1;
  const std::vector<RankedBlocking> ranked = rank(sizes, false, by_unit);
  return ranked.empty() ? rank(sizes, true, false) : ranked;
}

bool unpacks_first(const ProductSizes& sizes, const Packing& packing, const Target& target) {
  return unpacked_seconds(sizes, packing, target) < packed_seconds(sizes, packing, target);
}

bool suits_sibling(ProductSizes sizes, const Packing& packing, const Target& target) {
  if (!target.hides_latency() || is_skinny(sizes.m)) return true;
  const auto seconds = [&](std::int64_t products) {
    sizes.products = products;
    return std::min(packed_seconds(sizes, packing, target), unpacked_seconds(sizes, packing, target));
  };
  // Apart, one result goes to memory and comes back.
  const auto bytes = static_cast<double>(2 * sizes.batch * sizes.m * sizes.n * itemsize(sizes.dtype));
  return seconds(2) <= 2 * seconds(1) + bytes / target.rates.bandwidth;
}

}  // namespace tegula::kernels
