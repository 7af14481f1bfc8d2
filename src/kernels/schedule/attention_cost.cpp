#include "kernels/schedule/attention_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/extent.h"

namespace tegula::kernels {
namespace {

// What a step costs beside its products, in operations that the matrix units do not hide. Fitted on Hopper.
constexpr double flops_a_score = 9, flops_a_row = 115, flops_a_rescaled_element = 2.1;
constexpr double flops_a_mask_element = 27, flops_a_cap = 40;
constexpr double flops_a_copied_byte = 2, flops_a_gathered_byte = 6;
/// A subgroup waits for a part of the time in which it reads its operands from shared memory.
constexpr double flops_a_shared_byte = 1.25;
/// At each place: for a thread that copies its own operands, for one that does not, and for a score on the band's edge.
constexpr double flops_a_new_thread = 400, flops_a_new_consumer = 350, flops_an_edge_score = 14;
/// A warpgroup's step is a chain of waits, for products and reductions, that is about as long as so many barriers.
constexpr double barriers_a_step = 5.5;
/// One that has a compute unit to itself hides none of its maths behind the products of another.
constexpr double lone_maths = 1.7;
/// The waits at each place, in launches: of a new block of subgroups or of warpgroups, of a persistent one, and for a
/// load.
constexpr double subgroups_start = 0.5, warpgroups_start = 0.6, persistent_start = 0.125, first_load = 0.15;
/// Packed rows are gathered, and their results scattered.
constexpr double packed_start = 0.8;
/// Compute units differ in speed, which blocks that take equal shares cannot make up for.
constexpr double uneven_pace = 1.02;

}  // namespace

std::int64_t side_for(std::int64_t size) { return std::clamp(ceil_pow2(size), least_side, most_side); }

AttentionCosts::AttentionCosts(const Attention& problem, const Target& target)
    : problem_(problem),
      target_(target),
      widest_(*target.matrix_instruction(problem.q.dtype, problem.q.dtype)),
      subgroup_(*std::ranges::find_if(target.matrix_instructions, [&](const MatrixInstruction& mma) {
        return mma.scope == MatrixUnit::warp && mma.left == widest_.left && mma.right == widest_.right;
      })) {}

std::int64_t AttentionCosts::loaded_rows(const lang::Operand& operand, const AttentionBlocking& tile) {
  return operand.strides[2] == 0 && !tile.packed ? tile.rows / 2 : tile.rows;
}

std::int64_t AttentionCosts::bytes_in_registers(const AttentionBlocking& tile, std::int64_t columns) const {
  constexpr std::int64_t most_a_thread = 128;
  const std::int64_t bytes = tile.rows * columns * itemsize(problem_.q.dtype);
  return !subgroup_.has_matrix_loads && bytes <= most_a_thread * tile.hints.threads ? bytes : 0;
}

Work AttentionCosts::with_producer(Work work, bool by_tma) const {
  // The producer takes as many registers as the others, unless it has a compute unit's to hand over.
  if (work.threads > widest_.threads()) work.registers = 168;
  work.threads += (by_tma && work.threads < widest_.threads() ? subgroup_ : widest_).threads();
  work.has_producer = true;
  return work;
}

AttentionBlocking AttentionCosts::persistent(AttentionBlocking tile, std::int64_t slots) const {
  tile.paired = problem_.right && !problem_.left;
  const std::int64_t shares = tile.paired ? ceil_div(tile.grid.y, 2) : tile.grid.y;
  // The middle run has no partner, and must not always fall to the same blocks.
  while (tile.paired && tile.grid.y % 2 == 1 && tile.grid.x * shares > slots && std::gcd(slots, shares) > 1) --slots;
  tile.persistent_blocks = std::min(slots, tile.grid.x * shares);
  return tile;
}

std::int64_t AttentionCosts::sections(const AttentionBlocking& tile, std::int64_t resident) const {
  if (tile.grid.y == 1 || tile.grid.z > 1 || tile.persistent_blocks > 0) return 1;
  std::int64_t heads = std::min(ceil_div(2 * resident * target_.compute_units, tile.grid.y), tile.grid.x);
  while (tile.grid.x % heads != 0) ++heads;
  return tile.grid.x / heads;
}

Work AttentionCosts::step_work(const AttentionBlocking& tile, const Walk& walk) const {
  const auto scores = static_cast<double>(tile.rows * tile.keys);
  const auto operand_bytes = static_cast<double>(tile.keys * walk.columns * itemsize(problem_.q.dtype));
  Work work = walk.work;
  double flops = scores * walk.score_maths * flops_a_score;
  if (walk.rescaled_columns > 0) {
    flops += static_cast<double>(tile.rows) *
             (flops_a_row + static_cast<double>(walk.rescaled_columns) * flops_a_rescaled_element);
  }
  for (const ScoreFunction& function : problem_.score_functions) {
    flops += function.operand
                 ? static_cast<double>(loaded_rows(*function.operand, tile) * tile.keys) * flops_a_mask_element
                 : scores * flops_a_cap;
  }
  if (!walk.by_tma)
    flops +=
        work.loaded_bytes * (problem_.keys.has_rectangles_of(tile.keys) ? flops_a_copied_byte : flops_a_gathered_byte);
  const MatrixInstruction& mma = by_warpgroups(tile) ? widest_ : subgroup_;
  const int readers = tile.hints.threads / mma.threads();
  const double shared_bytes = readers * operand_bytes + walk.held_bytes;
  if (by_warpgroups(tile)) {
    work.shared_traffic = shared_bytes;
    if (readers == 1 && resident_blocks(work, target_) == 1) flops *= lone_maths;
  } else {
    flops += shared_bytes * flops_a_shared_byte;
  }
  work.matrix_seconds = 2 * scores * static_cast<double>(walk.columns) / mma.flops + flops / target_.rates.flops;
  return work;
}

double AttentionCosts::seconds(const AttentionBlocking& tile, const Walk& walk) const {
  const Rates& rates = target_.rates;
  const Grid& grid = tile.grid;
  const Work work = step_work(tile, walk);
  const std::int64_t units = target_.compute_units, resident = resident_blocks(work, target_);
  const bool is_persistent = tile.persistent_blocks > 0, wide = by_warpgroups(tile);
  const double own_start = is_persistent ? persistent_start : wide ? warpgroups_start : subgroups_start;
  const double start =
      rates.launch_seconds * (own_start + (walk.loads_first ? first_load : 0) + (tile.packed ? packed_start : 0));
  const auto parts = static_cast<double>(walk.parts);
  const double waits = (wide ? barriers_a_step * parts : parts - 1) * rates.barrier_seconds;
  const std::int64_t edge_keys = problem_.right ? std::max(tile.rows, tile.keys) : tile.keys;
  const double setting_up = (tile.hints.threads * (wide ? flops_a_new_consumer : flops_a_new_thread) +
                             static_cast<double>(tile.rows * edge_keys) * flops_an_edge_score) /
                            rates.flops;

  // Each of `blocks` takes `steps` at so many `places`.
  const auto time_of = [&](std::int64_t blocks, double steps, double places = 1) {
    Work all = work;
    all.blocks = blocks;
    all.steps = std::max<std::int64_t>(std::llround(steps), 1);
    const double stretch = std::max(steps, 1.0) / static_cast<double>(all.steps);
    all.matrix_seconds = all.matrix_seconds * stretch + places * setting_up / static_cast<double>(all.steps);
    all.loaded_bytes *= stretch;
    all.shared_traffic *= stretch;
    all.stored_bytes *= places;
    // It takes all compute units to keep the memory busy.
    all.memory_bytes /= std::min(static_cast<double>(blocks) / static_cast<double>(units), 1.0);
    const double rounds = std::max(static_cast<double>(ceil_div(blocks, units)) / static_cast<double>(resident), 1.0);
    return estimate_seconds(all, target_) + rounds * (places * start + steps * waits);
  };

  const std::int64_t samples = std::min<std::int64_t>(grid.y, 8);
  double mean = 0, longest = 0;
  for (std::int64_t i = 0; i < samples; ++i) {
    const auto steps = static_cast<double>(walk.steps(i * (grid.y - 1) / std::max<std::int64_t>(samples - 1, 1)));
    mean += steps / static_cast<double>(samples);
    longest = std::max(longest, steps);
  }
  if (is_persistent) {
    const std::int64_t shares = tile.paired ? ceil_div(grid.y, 2) : grid.y;
    const double places = static_cast<double>(grid.y) / static_cast<double>(shares);
    return uneven_pace * time_of(grid.x * shares, tile.paired ? places * mean : longest, places);
  }
  const std::int64_t blocks = grid.x * grid.y * grid.z;
  // Short blocks come last, and fill the gaps that long ones leave.
  const double filled = walk.steps(0) == walk.steps(grid.y - 1)
                            ? 1
                            : static_cast<double>(blocks) / static_cast<double>(round_up(blocks, units));
  return std::max(filled * time_of(blocks, mean), time_of(std::min(blocks, units), longest));
}

}  // namespace tegula::kernels
