// The blockings of attention on matrix units, ranked by their cost.
#include <algorithm>
#include <cmath>

#include "core/extent.h"
#include "kernels/attention_scores.h"
#include "kernels/blocking.h"
#include "kernels/schedule/attention.h"
#include "kernels/schedule/cost.h"

namespace tegula::kernels {
namespace {

using Blocking = AttentionBlocking;

constexpr std::int64_t least_side = 16, most_side = 128, most_width = 256, most_splits = 128;
/// A thread's registers that hold no elements, and all that it has if a producer needs some too.
constexpr std::int64_t spare_registers = 40, most_registers = 240;

// What a step costs beside its products, in operations that the matrix units do not hide. Fitted on an H100.
constexpr double flops_a_score = 9, flops_a_row = 150, flops_a_rescaled_element = 3.5;
constexpr double flops_a_mask_element = 27, flops_a_cap = 40, flops_a_copied_byte = 2;
/// A subgroup waits for a part of the time in which it reads its operands from shared memory.
constexpr double flops_a_shared_byte = 1.25;
/// Without a producer, each thread works out the addresses of its copies.
constexpr double flops_a_new_thread = 2500;
/// A warpgroup's step is a chain of waits, for products and reductions, that is about as long as so many barriers.
constexpr double barriers_a_step = 4.5;
/// Compute units differ in speed, which blocks that take equal shares cannot make up for.
constexpr double uneven_pace = 1.07;

/// The least extent of at most two tiles that holds `size` columns.
std::int64_t in_two_tiles(std::int64_t size) {
  if (size <= least_side) return least_side;
  const std::int64_t first = floor_pow2(size);
  return first == size ? size : first + std::max(ceil_pow2(size - first), least_side);
}

std::int64_t fit(std::int64_t size) { return std::clamp(ceil_pow2(size), least_side, most_side); }

class Candidates {
 public:
  Candidates(const Attention& problem, const Target& target)
      : problem_(problem),
        keys_(problem.keys),
        target_(target),
        queries_(problem.q.shape[2]),
        group_(problem.q.shape[1] / keys_.heads),
        element_bytes_(itemsize(problem.q.dtype)),
        widest_(*target.matrix_instruction(problem.q.dtype, problem.q.dtype)),
        subgroup_(*std::ranges::find_if(target.matrix_instructions, [&](const MatrixInstruction& mma) {
          return mma.scope == MatrixUnit::warp && mma.left == widest_.left && mma.right == widest_.right;
        })) {}

  std::vector<RankedAttention> all() {
    add_rows(false);
    if (group_ > 1 && queries_ < most_side) add_rows(true);
    return std::move(found_);
  }

 private:
  bool by_warpgroups(const Blocking& tile) const {
    return widest_.scope == MatrixUnit::warpgroup && tile.rows >= widest_.m;
  }
  bool copies_ahead() const { return keys_.aligned && target_.async_copy; }
  bool by_tma(const Blocking& tile) const {
    return by_warpgroups(tile) && target_.bulk_copy && keys_.aligned && keys_.rectangular;
  }

  // Each subgroup has rows of its own, and all the columns.
  void add_rows(bool packed) {
    for (std::int64_t rows = fit(packed ? group_ * queries_ : queries_); rows >= least_side; rows /= 2) {
      Blocking tile{.rows = rows, .packed = packed, .compute_bound = rows > least_side};
      for (const std::int64_t own : {subgroup_.m, 2 * subgroup_.m}) {
        tile.hints.threads = static_cast<int>(rows / own) * subgroup_.threads();
        const bool has_choice = rows >= own && !by_warpgroups(tile);
        if ((own == subgroup_.m || has_choice) && tile.hints.threads <= target_.block_threads) add_columns(tile);
      }
    }
  }

  // A head that is too large is taken a part of its keys at a time, and its values are shared among blocks.
  void add_columns(Blocking tile) {
    std::vector depths{in_two_tiles(keys_.dim)};
    if (keys_.dim > most_side) depths.push_back(most_side);
    const std::int64_t fewest = ceil_div(keys_.value_dim, most_width);
    for (std::int64_t blocks = fewest; blocks <= ceil_div(keys_.value_dim, most_side); ++blocks) {
      tile.width = in_two_tiles(ceil_div(keys_.value_dim, blocks));
      for (const std::int64_t depth : depths) {
        tile.depth = depth;
        for (tile.keys = fit(keys_in_reach(problem_)); tile.keys >= least_side; tile.keys /= 2) add_orders(tile);
      }
    }
  }

  void add_orders(Blocking tile) {
    if (registers(tile) > most_registers) return;
    // Masks are read in whole vectors only from a multiple of those.
    tile.ends_at_length = problem_.key_length && by_tma(tile) && !scores::has_score_operand(problem_);
    tile.cover(problem_);
    const std::int64_t blocks = tile.grid.x * tile.grid.y * tile.grid.z;
    const std::int64_t slots = add(tile) * target_.compute_units;
    if (slots == 0) return;

    const std::int64_t steps = std::max<std::int64_t>(steps_of(tile, tile.grid.y - 1), 1);
    for (std::int64_t most = std::min({slots / blocks, steps, most_splits}); most > 1; most /= 2) {
      Blocking split = tile;
      split.splits = ceil_div(steps, ceil_div(steps, most));
      split.cover(problem_);
      add(split);
    }
    // Where a compute unit holds one block, nothing else hides its start and its end.
    if (by_tma(tile) && !tile.packed && tile.grid.z == 1 && tile.hints.threads > widest_.threads() && blocks > slots) {
      tile.paired = problem_.right && !problem_.left;
      tile.persistent_blocks = std::min(slots, tile.grid.x * (tile.paired ? ceil_div(tile.grid.y, 2) : tile.grid.y));
      add(tile);
    }
  }

  /// Adds `tile` with as many stages as cost it no neighbours, if it fits. Gives how many a compute unit holds.
  std::int64_t add(Blocking tile) {
    const auto resident_with = [&](int stages) {
      tile.hints.stages = stages;
      return resident_blocks(footprint(tile), target_);
    };
    const std::int64_t with_three = resident_with(3), resident = resident_with(2);
    if (resident == 0) return 0;
    if (with_three == resident) tile.hints.stages = 3;
    if (tile.persistent_blocks == 0 && tile.grid.z == 1) tile.sections = sections(tile, resident);
    found_.push_back({tile, seconds(tile, resident)});
    return resident;
  }

  /// As many as still fill the device twice each, so that the short runs of the last even out its long ones.
  std::int64_t sections(const Blocking& tile, std::int64_t resident) const {
    if (tile.grid.y == 1) return 1;
    std::int64_t heads = std::min(ceil_div(2 * resident * target_.compute_units, tile.grid.y), tile.grid.x);
    while (tile.grid.x % heads != 0) ++heads;
    return tile.grid.x / heads;
  }

  /// Those bytes of the queries that the compiler keeps in registers, rather than in shared memory.
  std::int64_t held_query_bytes(const Blocking& tile) const {
    constexpr std::int64_t most_a_thread = 128;
    const std::int64_t bytes = tile.rows * tile.depth * element_bytes_;
    const bool stays =
        !subgroup_.has_matrix_loads && tile.depth >= keys_.dim && bytes <= most_a_thread * tile.hints.threads;
    return stays ? bytes : 0;
  }

  /// The accumulator, the scores, their weights, and what is on its way.
  std::int64_t registers(const Blocking& tile) const {
    std::int64_t words = tile.rows * tile.width + tile.rows * tile.keys * 3 / 2 + held_query_bytes(tile) / 4;
    for (const ScoreFunction& function : problem_.score_functions) {
      if (!function.operand) continue;
      const std::int64_t own = loaded_rows(*function.operand, tile) * tile.keys;
      words += is_half(function.operand->dtype) ? own / 2 : own * std::max(itemsize(function.operand->dtype) / 4, 1);
    }
    // Elements that are not aligned arrive each in a register of its own.
    if (!copies_ahead()) words += step_bytes(tile) / (keys_.aligned ? 4 : element_bytes_);
    return words / tile.hints.threads + spare_registers;
  }

  /// Of an operand that all queries share, a thread holds one row where it has at least two of scores.
  std::int64_t loaded_rows(const lang::Operand& operand, const Blocking& tile) const {
    return operand.strides[2] == 0 && !tile.packed ? tile.rows / 2 : tile.rows;
  }

  std::int64_t step_bytes(const Blocking& tile) const { return tile.keys * (tile.depth + tile.width) * element_bytes_; }

  Work footprint(const Blocking& tile) const {
    const int stages = copies_ahead() ? tile.hints.stages : 1;
    const bool holds_queries = tile.depth >= keys_.dim && tile.persistent_blocks == 0;
    const std::int64_t query_bytes = tile.rows * tile.depth * element_bytes_ * (holds_queries ? 1 : stages);
    Work work{.threads = tile.hints.threads,
              .registers = static_cast<int>(registers(tile)),
              .shared_bytes = query_bytes - held_query_bytes(tile) + stages * step_bytes(tile) + 1024};
    if (by_warpgroups(tile) && keys_.aligned) {
      // The producer takes as many registers as the others, unless it has a compute unit's to hand over.
      if (work.threads > widest_.threads()) work.registers = 168;
      work.threads += widest_.threads();
      work.has_producer = true;
    }
    return work;
  }

  std::int64_t steps_of(const Blocking& tile, std::int64_t run) const {
    const std::int64_t count = keys_.count, first = count - queries_ + (tile.packed ? 0 : run * tile.rows);
    const std::int64_t begin = problem_.left ? std::max<std::int64_t>(first - std::min(*problem_.left, count), 0) : 0;
    const std::int64_t ahead = std::min(problem_.right.value_or(queries_), queries_);
    const std::int64_t end = std::clamp(first + (tile.packed ? queries_ : tile.rows) + ahead, begin, count);
    return ceil_div(end, tile.keys) - begin / tile.keys;
  }

  /// What a block does in each step.
  Work step_work(const Blocking& tile) const {
    const std::int64_t depth = ceil_div(keys_.dim, tile.depth) * tile.depth;
    const auto scores = static_cast<double>(tile.rows * tile.keys);
    const auto operand_bytes = static_cast<double>(tile.keys * (depth + tile.width) * element_bytes_);
    const auto query_bytes = static_cast<double>(tile.rows * depth * element_bytes_);
    Work work = footprint(tile);
    work.loaded_bytes = operand_bytes + (tile.depth < keys_.dim ? query_bytes : 0);
    work.steps_ahead = copies_ahead() ? tile.hints.stages - 1 : 1;

    double flops =
        scores * flops_a_score +
        static_cast<double>(tile.rows) * (flops_a_row + static_cast<double>(tile.width) * flops_a_rescaled_element);
    for (const ScoreFunction& function : problem_.score_functions) {
      flops += function.operand
                   ? static_cast<double>(loaded_rows(*function.operand, tile) * tile.keys) * flops_a_mask_element
                   : scores * flops_a_cap;
    }
    if (!by_tma(tile)) flops += work.loaded_bytes * flops_a_copied_byte;
    if (by_warpgroups(tile)) {
      const int warpgroups = tile.hints.threads / widest_.threads();
      work.shared_traffic = warpgroups * operand_bytes + query_bytes;
    } else {
      const int subgroups = tile.hints.threads / subgroup_.threads();
      flops += (subgroups * operand_bytes + (held_query_bytes(tile) > 0 ? 0 : query_bytes)) * flops_a_shared_byte;
    }
    const double products = 2 * scores * static_cast<double>(depth + tile.width);
    work.matrix_seconds = products / (by_warpgroups(tile) ? widest_ : subgroup_).flops + flops / target_.rates.flops;
    return work;
  }

  double seconds(const Blocking& tile, std::int64_t resident) const {
    const Rates& rates = target_.rates;
    const bool persistent = tile.persistent_blocks > 0;
    const std::int64_t runs = tile.paired ? 2 : 1;
    const auto results = static_cast<double>(element_count(problem_.out.shape));
    const auto key_elements = static_cast<double>(problem_.q.shape[0] * keys_.heads * keys_in_reach(problem_)) *
                              static_cast<double>(keys_.dim + keys_.value_dim);
    Work work = step_work(tile);
    work.memory_bytes =
        (static_cast<double>(element_count(problem_.q.shape)) + key_elements + results) * element_bytes_;
    // A new block also waits for its queries, and at the end for its results to leave.
    work.stored_bytes =
        static_cast<double>(runs * tile.rows * element_bytes_ * (tile.width + (persistent ? 0 : tile.depth / 2)));
    const double start = rates.launch_seconds * (persistent ? 0.4 * static_cast<double>(runs) : 1);
    const auto parts = static_cast<double>(ceil_div(keys_.dim, tile.depth));
    const double waits = (by_warpgroups(tile) ? barriers_a_step * parts : parts - 1) * rates.barrier_seconds;
    const double setting_up = by_warpgroups(tile) ? 0 : tile.hints.threads * flops_a_new_thread / rates.flops;

    const auto time_of = [&](std::int64_t blocks, std::int64_t steps) {
      Work all = work;
      all.blocks = blocks;
      all.steps = std::max<std::int64_t>(ceil_div(steps, tile.splits), 1);
      const std::int64_t turns = ceil_div(blocks, target_.compute_units);
      all.matrix_seconds += setting_up / static_cast<double>(all.steps);
      // It takes all compute units to keep the memory busy.
      all.memory_bytes /= std::min(static_cast<double>(blocks) / target_.compute_units, 1.0);
      const double rounds = std::max(static_cast<double>(turns) / static_cast<double>(resident), 1.0);
      return estimate_seconds(all, target_) + rounds * (start + static_cast<double>(all.steps) * waits);
    };
    const std::int64_t first = steps_of(tile, 0), middle = steps_of(tile, tile.grid.y / 2),
                       last = steps_of(tile, tile.grid.y - 1), longest = std::max({first, middle, last});
    if (persistent) {
      return uneven_pace * time_of(tile.grid.x * ceil_div(tile.grid.y, runs), tile.paired ? first + last : longest);
    }
    const std::int64_t blocks = tile.grid.x * tile.grid.y * tile.grid.z;
    const std::int64_t mean = ceil_div(first + middle + steps_of(tile, (tile.grid.y - 1) / 2) + last, 4);
    // Short blocks come last, and fill the gaps that long ones leave.
    const std::int64_t units = target_.compute_units;
    const double filled =
        first == last ? 1 : static_cast<double>(blocks) / static_cast<double>(ceil_div(blocks, units) * units);
    const double attending = std::max(filled * time_of(blocks, mean), time_of(std::min(blocks, units), longest));
    if (tile.splits == 1) return attending;
    const double part_bytes = 4.0 * static_cast<double>(tile.splits);
    const Work merge{.blocks = ceil_div(element_count(problem_.out.shape), least_side),
                     .threads = 2 * subgroup_.threads(),
                     .loaded_bytes = part_bytes * least_side,
                     .memory_bytes = 2 * part_bytes * results};
    return attending + estimate_seconds(merge, target_);
  }

  const Attention& problem_;
  const KeySource& keys_;
  const Target& target_;
  std::int64_t queries_, group_;
  int element_bytes_;
  const MatrixInstruction& widest_;
  const MatrixInstruction& subgroup_;
  std::vector<RankedAttention> found_;
};

}  // namespace

std::vector<RankedAttention> rank_blockings(const Attention& problem, const Target& target) {
  std::vector<RankedAttention> ranked = Candidates(problem, target).all();
  std::ranges::stable_sort(ranked, {}, &RankedAttention::seconds);
  return ranked;
}

}  // namespace tegula::kernels
