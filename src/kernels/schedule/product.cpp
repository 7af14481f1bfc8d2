#include "kernels/schedule/product.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/schedule/cost.h"
#include "kernels/schedule/row_product.h"
#include "lang/accumulator.h"

namespace tegula::kernels {
namespace {

/// Those of a thread that hold no elements, but addresses and the like.
constexpr int spare_registers = 32;
/// The time that a thread takes to find, check and store what it loads, where no asynchronous copy does that.
constexpr double flops_a_staged_byte = 6;
/// Loads into registers start only after a step's operands have been stored, between two barriers.
constexpr double share_of_step_under_way = 0.66;
/// The cache serves runs of this many bytes, so no step takes fewer of a row.
constexpr std::int64_t sector_bytes = 32;
/// Those that one value takes to meet its like in the other threads.
constexpr double flops_a_shuffle = 16;
/// How many times the memory's latency a copy by TMA takes, while all compute units make them.
constexpr double latency_under_load = 2.3;
/// For each thread of a warpgroup.
constexpr std::int64_t store_buffer_bytes = 128;
/// A tile that takes longer than this, against the best, has lost more than a last wave.
constexpr double most_lost_to_waves = 1.2;

std::int64_t fit(std::int64_t size, std::int64_t least, std::int64_t most) {
  return std::clamp(ceil_pow2(size), std::min(least, most), most);
}

class Candidates {
 public:
  Candidates(const ProductSizes& sizes, const Target& target)
      : sizes_(sizes),
        target_(target),
        mma_(matrix_instruction_for(sizes, target)),
        element_bytes_(itemsize(mma_ != nullptr ? sizes.dtype : ir::accumulator_dtype(sizes.dtype))),
        accumulator_words_(itemsize(ir::accumulator_dtype(sizes.dtype)) / 4) {}

  std::vector<RankedBlocking> all() {
    if (is_skinny(sizes_.m)) add_skinny();
    // Misaligned runs along k gain nothing from passing through shared memory.
    const bool only_skinny =
        sizes_.m == 1 || sizes_.has_prologue || mma_ == nullptr || (!sizes_.aligned && sizes_.k_is_contiguous);
    if (is_skinny(sizes_.m) && only_skinny) return found_;
    if (mma_ == nullptr) {
      add_multiply_adds();
    } else if (mma_->scope == MatrixUnit::warpgroup) {
      // Threads that stage misaligned operands would spend most of their time on the padding.
      if (sizes_.aligned || 2 * sizes_.m > mma_->m) add_warpgroups();
      if (sizes_.m < mma_->m) add_subgroups(*subgroup_instruction(), mma_->m / 2);
    } else {
      add_subgroups(*mma_, 128);
    }
    // Something is left even where no tile fits, so that the compiler can say why.
    if (found_.empty()) found_.push_back({{16, 16, 8, {}, std::max<std::int64_t>(sizes_.splits, 1)}, INFINITY});
    return found_;
  }

 private:
  const MatrixInstruction* subgroup_instruction() const {
    return &*std::ranges::find_if(target_.matrix_instructions, [&](const MatrixInstruction& other) {
      return other.scope == MatrixUnit::warp && other.left == mma_->left && other.right == mma_->right;
    });
  }

  /// Calls `add` for each tile between two, with no side that is twice what the product needs.
  void for_each_tile(const Shape& least, const Shape& most, const auto& add) const {
    const std::int64_t widest = fit(sizes_.n, least[1], std::max(least[1], most[1] / ceil_pow2(sizes_.products)));
    for (std::int64_t m = fit(sizes_.m, least[0], most[0]); m >= least[0]; m /= 2) {
      for (std::int64_t n = widest; n >= least[1]; n /= 2) add(m, n);
    }
  }

  /// The same for the lengths of a step, from `shortest` on. Operands that pass through registers take only that.
  void for_each_step(std::int64_t shortest, const auto& add) const {
    const std::int64_t run = sizes_.k_run > 0 ? ceil_pow2(sizes_.k_run) : INT64_MAX;
    const std::int64_t least = std::max(mma_ != nullptr ? mma_->k : 1, 16);
    add(shortest = std::min(shortest, std::max(run, least)));
    for (std::int64_t k = 2 * shortest; sizes_.aligned && k <= std::min(4 * shortest, run) && 2 * k <= sizes_.k; k *= 2)
      add(k);
  }

  Work work_of(const ProductBlocking& tile) const {
    const std::int64_t n = tile.n * sizes_.products;
    const int staged = sizes_.aligned && target_.async_copy ? std::max(tile.hints.stages, 3) : 1;
    const std::int64_t step_bytes = (tile.m + n) * tile.k * element_bytes_;
    const std::int64_t held = tile.m * n * accumulator_words_ + (staged == 1 ? step_bytes / 4 : 0);
    const double rows = inside(sizes_.m, tile.m),
                 columns = inside(sizes_.n, tile.n) * static_cast<double>(sizes_.products);
    return {.threads = tile.hints.threads,
            .registers = static_cast<int>(held / tile.hints.threads) + spare_registers,
            .shared_bytes = staged * step_bytes,
            .loaded_bytes = static_cast<double>(tile.k) * (rows * itemsize(sizes_.dtype) + columns * right_bytes()),
            .steps_ahead = std::max(staged - 1.0, 1.0),
            .stored_bytes = rows * columns * itemsize(sizes_.dtype)};
  }

  /// The mean of the rows or columns that a tile has within the matrix.
  static double inside(std::int64_t size, std::int64_t extent) {
    return static_cast<double>(size) / static_cast<double>(ceil_div(size, extent));
  }

  int right_bytes() const { return itemsize(sizes_.right.value_or(sizes_.dtype)); }

  double flops_of(const ProductBlocking& tile) const {
    return 2.0 * static_cast<double>(tile.m * tile.n * tile.k * sizes_.products);
  }

  /// Adds `tile` with each split of k that could pay.
  void add(ProductBlocking tile, Work work) {
    if (resident_blocks(work, target_) == 0) return;
    const std::int64_t tiles = sizes_.batch * ceil_div(sizes_.m, tile.m) * ceil_div(sizes_.n, tile.n);
    const std::int64_t run = std::max<std::int64_t>(sizes_.k_run > 0 ? sizes_.k_run : sizes_.k, 1);
    const std::int64_t steps = std::max<std::int64_t>(ceil_div(sizes_.k, run) * ceil_div(run, tile.k), 1);
    const auto batch = static_cast<double>(sizes_.batch), depth = static_cast<double>(sizes_.k);
    const double results = batch * static_cast<double>(sizes_.m * sizes_.n * sizes_.products);
    work.memory_bytes =
        batch * depth *
            (static_cast<double>(sizes_.m * itemsize(sizes_.dtype)) / static_cast<double>(sizes_.left_reuse) +
             static_cast<double>(sizes_.n * sizes_.products * right_bytes())) +
        results * itemsize(sizes_.dtype);
    // Memory is slower to give short runs.
    const std::int64_t run_bytes = (sizes_.k_is_contiguous ? tile.k : tile.n) * right_bytes();
    work.memory_bytes *= 1 + static_cast<double>(sector_bytes) / static_cast<double>(run_bytes);
    const double whole_stores = work.stored_bytes, part_bytes = 4.0 * accumulator_words_;
    const auto add_split = [&](std::int64_t splits) {
      tile.splits = splits;
      work.blocks = tiles * splits;
      work.steps = ceil_div(steps, splits);
      work.stored_bytes = splits > 1 ? whole_stores / itemsize(sizes_.dtype) * part_bytes : whole_stores;
      const double adding =
          splits > 1 ? streaming_seconds(results * part_bytes * static_cast<double>(splits), target_) : 0;
      found_.push_back({tile, estimate_seconds(work, target_) + adding});
    };
    if (sizes_.splits > 0) return add_split(sizes_.splits);
    add_split(1);
    // As many as fill the device a whole number of times.
    for (std::int64_t turns = 1; turns <= 8; ++turns) {
      const std::int64_t splits = std::min(turns * target_.compute_units / tiles, steps / 2);
      if (splits > tile.splits) add_split(splits);
    }
  }

  // Long runs along the contiguous axis of `b`, straight into registers.
  void add_skinny() {
    const std::int64_t m = ceil_pow2(sizes_.m);
    if (ranks_rows(sizes_, {}, target_)) return add_skinny(rank_row_blockings(sizes_, {}, target_).front().blocking);
    if (m == 1) return add_skinny(gemv_blocking());
    const int threads = target_.block_threads;
    if (!sizes_.k_is_contiguous) {
      for (const std::int64_t n : {32, 64, 128})
        add_skinny({m, n, std::max<std::int64_t>(256 / m, 64) * 32 / n, {.threads = threads}});
      return;
    }
    const std::int64_t run = skinny_run(), k = fit(sizes_.k, 32 * run, threads * run);
    // More columns share the rows, and any prologue. Without one, that repays no registers that cost resident blocks.
    for (std::int64_t n = 2; n <= 8; n *= 2) {
      const ProductBlocking tile{m, n, k, {.threads = static_cast<int>(k / run)}};
      if (n <= (sizes_.has_prologue ? 4 : 2) || skinny_registers(tile) <= 2 * spare_registers) add_skinny(tile);
    }
  }

  /// Each thread has its own part of every sum, which across n it cannot even add up within a step.
  std::int64_t partial_sums(const ProductBlocking& tile) const {
    return tile.m == 1 ? 0 : tile.m * tile.n * sizes_.products * (sizes_.k_is_contiguous ? tile.hints.threads : tile.k);
  }

  int skinny_registers(const ProductBlocking& tile) const {
    const std::int64_t held = (tile.m + tile.n * sizes_.products) * tile.k + partial_sums(tile);
    return std::min(spare_registers + static_cast<int>(held / tile.hints.threads), 255);
  }

  void add_skinny(const ProductBlocking& tile) {
    Work work = work_of(tile);
    const std::int64_t weights = tile.n * tile.k * sizes_.products, rows = tile.m * tile.k;
    work.registers = skinny_registers(tile);
    work.shared_bytes = 0;
    work.steps_ahead = 1;
    // The blocks of a compute unit all read the same rows, most of which then come from its own cache.
    if (tile.m > 1) work.loaded_bytes -= 0.75 * static_cast<double>(sizes_.m * tile.k * itemsize(sizes_.dtype));
    const double prologue = !sizes_.has_prologue ? 0 : target_.converts_half || !is_half(sizes_.dtype) ? 8 : 32;
    const double meeting = flops_a_shuffle * static_cast<double>(partial_sums(tile) * tile.k) /
                           static_cast<double>(std::max(sizes_.k, tile.k));
    work.flops =
        flops_of(tile) + 2.0 * static_cast<double>(weights + rows) + prologue * static_cast<double>(rows) + meeting;
    if (tile.m > 1 && !sizes_.aligned) work.flops += flops_a_staged_byte * work.loaded_bytes;
    add(tile, work);
  }

  /// The neighbours that a thread loads together. Each element of a misaligned row is a load of its own, which takes a
  /// register until it arrives.
  std::int64_t skinny_run() const { return std::min(16 / right_bytes(), sizes_.aligned ? 8 : 4); }

  ProductBlocking gemv_blocking() const {
    if (!sizes_.k_is_contiguous) return {1, 32, 256, {.threads = target_.block_threads}};
    const std::int64_t run = skinny_run();
    const std::int64_t k = fit(sizes_.k, 32 * run, target_.block_threads * run);
    const lang::Hints hints{.threads = static_cast<int>(k / run)};
    // A thread has a few loads of `b` under way. Blocks that are soon done share the memory's time out evenly. A
    // prologue is repeated for fewer rows then, which is too expensive where half precision is rounded by hand.
    if (sizes_.aligned && sizes_.k >= 2 * k) {
      if (target_.converts_half) return {1, 2, 2 * k, hints};
      if (!sizes_.has_prologue) return {1, 2, k, hints};
    }
    const std::int64_t rows = sizes_.aligned || itemsize(sizes_.dtype) < 4 ? 4 : 8;
    const std::int64_t sharing = sizes_.has_prologue && !target_.converts_half && is_half(sizes_.dtype) ? 2 : 1;
    return {1, sharing * std::max<std::int64_t>(rows / sizes_.products, 2), k, hints};
  }

  // Up to 64 accumulators to a thread, in blocks small enough that several share a compute unit.
  void add_multiply_adds() {
    for_each_tile({16, 32}, {64, 128 / accumulator_words_}, [&](std::int64_t m, std::int64_t n) {
      for_each_step(16, [&](std::int64_t k) {
        const ProductBlocking tile{m, n, k, {.threads = m * n < 1024 ? 64 : 128}};
        Work work = work_of(tile);
        const std::int64_t own = m * n * sizes_.products / work.threads;
        // Rows along k that are copied as they lie do best if they span all the banks once, even in two turns of a
        // loop.
        const bool along_k = work.steps_ahead > 1 && sizes_.k_is_contiguous;
        if (own * k > (along_k ? 2 : 1) * target_.max_unroll || (along_k && k * element_bytes_ > 128)) return;
        const std::int64_t side = floor_pow2(static_cast<std::int64_t>(std::sqrt(own)));
        // A thread reads a row and a column of its own share, and every read serves two threads.
        const std::int64_t other_side = own / side;
        const auto read = static_cast<double>(work.threads * k * (side + other_side) * element_bytes_);
        work.flops = flops_of(tile) + read / 8 + (work.steps_ahead > 1 ? 0 : flops_a_staged_byte * work.loaded_bytes);
        work.shared_traffic = read / 2 + work.loaded_bytes;
        // Shorter rows share banks, and a thread with few accumulators repays its reads of them badly.
        if (along_k) work.flops *= (k * element_bytes_ < 128 ? 1.3 : 1) * (own < 32 ? 1.35 : 1);
        work.registers += static_cast<int>(3 * (side + own / side));
        add(tile, work);
      });
    });
  }

  // Each subgroup reads the operands of its own square of the tile.
  void add_subgroups(const MatrixInstruction& mma, std::int64_t tallest) {
    const std::int64_t least = std::max({mma.m, mma.n, 16});
    for_each_tile({least, 32}, {tallest, sizes_.aligned ? 128 : 64}, [&](std::int64_t m, std::int64_t n) {
      for_each_step(std::max<std::int64_t>(2 * sector_bytes / element_bytes_, mma.k), [&](std::int64_t k) {
        for (const int subgroups : {4, 8}) {
          const std::int64_t own = m * n * sizes_.products / subgroups;
          if (own < least * least * sizes_.products || own > 128 * mma.threads()) continue;
          const ProductBlocking tile{m, n, k, {.threads = subgroups * mma.threads(), .stages = 3}};
          Work work = work_of(tile);
          const std::int64_t side = std::min(m, floor_pow2(static_cast<std::int64_t>(std::sqrt(own))));
          const std::int64_t edge_bytes = (side + own / side) * element_bytes_;
          // Without such loads, rows are padded rather than swizzled.
          if (!mma.has_matrix_loads) work.shared_bytes += 16 * (std::max(m, k) + std::max(n, k) * sizes_.products);
          if (!target_.async_copy) work.steps_ahead = share_of_step_under_way;
          work.matrix_seconds = flops_of(tile) / mma.flops;
          work.shared_traffic = static_cast<double>(subgroups * k * edge_bytes) + work.loaded_bytes;
          // Fragments are loaded one instruction ahead, as far as operands on their way leave registers for that.
          const auto fragments = static_cast<int>(edge_bytes * mma.k / 4 / mma.threads());
          work.registers += target_.async_copy ? 2 * fragments : fragments + spare_registers / 4;
          if (sizes_.reads_in_epilogue)
            work.registers = std::max(work.registers, 2 * static_cast<int>(own) / mma.threads());
          add(tile, work);
        }
      });
    });
  }

  // Each instruction reads its rows of the left operand, and all of the right one.
  void add_warpgroups() {
    // Operands that pass through registers leave fewer for the accumulator.
    const Shape largest = !sizes_.aligned ? Shape{128, 64} : mma_->most_terms > 0 ? Shape{256, 128} : Shape{128, 256};
    const bool in_strips = sizes_.in_strips && sizes_.aligned && sizes_.products == 1;
    for_each_tile({mma_->m, sizes_.aligned ? 16 : 64}, largest, [&](std::int64_t m, std::int64_t n) {
      for_each_step((sizes_.aligned ? 4 : 2) * sector_bytes / element_bytes_, [&](std::int64_t k) {
        add_warpgroups(m, n, k);
        // A strip is whole panels of 128 bytes, unless k runs along them.
        const std::int64_t narrowest = sizes_.k_is_contiguous ? 32 : 4 * sector_bytes / element_bytes_;
        for (std::int64_t strip = n / 4; in_strips && strip >= narrowest; strip /= 2)
          add_warpgroups(m, n / 2 + strip, k);
      });
    });
  }

  void add_warpgroups(std::int64_t m, std::int64_t n, std::int64_t k) {
    const int threads = (m > mma_->m ? 2 : 1) * mma_->threads();
    ProductBlocking tile{m, n, k, {.threads = threads, .stages = 4, .persistent = sizes_.aligned}};
    if (!sizes_.aligned) return add_warpgroups(tile);
    // As many stages as leave room for the buffers through which results are stored.
    const std::int64_t room = target_.local_bytes - store_buffer_bytes * threads - 1024;
    const std::int64_t deepest = std::min<std::int64_t>(room / ((m + n * sizes_.products) * k * element_bytes_), 8);
    std::vector<int> depths = {tile.hints.stages};
    if (deepest > depths.front() && sizes_.k > deepest * k) depths.insert(depths.begin(), static_cast<int>(deepest));
    for (const int stages : depths) {
      tile.hints.stages = stages;
      add_warpgroups(tile);
    }
    if (!sizes_.in_strips || target_.cluster_blocks < 2) return;
    tile.hints.stages = depths.front();
    tile.hints.cluster = 2;
    add_warpgroups(tile);
  }

  void add_warpgroups(const ProductBlocking& tile) {
    const std::int64_t n = tile.n * sizes_.products;
    Work work = work_of(tile);
    if (sizes_.aligned) {
      // The producer takes as many registers as the others, unless it has a compute unit's to hand over.
      work.has_producer = true;
      work.threads += mma_->threads();
      work.registers = std::min(work.registers, 168);
      work.padding_bytes = static_cast<double>((tile.m + n) * tile.k * element_bytes_) - work.loaded_bytes;
      work.steps_ahead /= latency_under_load;
    }
    if (tile.hints.cluster > 1) {
      // Neighbours lie one below the other, and share the right operand.
      if (ceil_div(sizes_.m, tile.m) % tile.hints.cluster != 0) return;
      work.cluster = tile.hints.cluster;
      work.shared_loads = static_cast<double>(n * tile.k * right_bytes());
    }
    const std::int64_t strips = std::ssize(strip_widths(tile.n, target_));
    work.matrix_seconds = flops_of(tile) / mma_->flops;
    const std::int64_t bands = tile.m / mma_->m;
    work.shared_traffic =
        static_cast<double>(bands * (strips * mma_->m * sizes_.products + n) * tile.k * element_bytes_);
    add(tile, work);
  }

  const ProductSizes& sizes_;
  const Target& target_;
  const MatrixInstruction* mma_;
  int element_bytes_;  // In shared memory.
  int accumulator_words_;
  std::vector<RankedBlocking> found_;
};

}  // namespace

std::vector<RankedBlocking> rank_blockings(const ProductSizes& sizes, const Target& target) {
  std::vector<RankedBlocking> ranked = Candidates(sizes, target).all();
  std::ranges::stable_sort(ranked, {}, &RankedBlocking::seconds);
  return ranked;
}

std::int64_t rows_of_first_launch(const ProductSizes& sizes, const Target& target) {
  // Multiply-adds have small tiles, and so lose little in a last wave.
  if (!target.hides_latency() || sizes.batch > 1 || matrix_instruction_for(sizes, target) == nullptr) return sizes.m;
  const auto seconds_of = [&](std::int64_t rows) {
    ProductSizes part = sizes;
    part.m = rows;
    return rank_blockings(part, target).front().seconds;
  };
  const std::vector<RankedBlocking> ranked = rank_blockings(sizes, target);
  std::set<std::int64_t> cuts;
  for (const auto& [tile, seconds] : ranked) {
    if (tile.splits > 1 || seconds > most_lost_to_waves * ranked.front().seconds) continue;
    const std::int64_t columns = ceil_div(sizes.n, tile.n);
    const std::int64_t whole_waves = ceil_div(sizes.m, tile.m) * columns / target.compute_units;
    cuts.insert(whole_waves * target.compute_units / columns * tile.m);
  }
  std::pair best{ranked.front().seconds, sizes.m};
  for (const std::int64_t rows : cuts) {
    if (rows > 0 && rows < sizes.m) best = std::min(best, {seconds_of(rows) + seconds_of(sizes.m - rows), rows});
  }
  return best.second;
}

}  // namespace tegula::kernels
