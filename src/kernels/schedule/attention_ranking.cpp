// The blockings of attention on matrix units, ranked by their cost.
#include <algorithm>

#include "core/extent.h"
#include "kernels/attention_scores.h"
#include "kernels/blocking.h"
#include "kernels/schedule/attention_cost.h"

namespace tegula::kernels {
namespace {

using Blocking = AttentionBlocking;

constexpr std::int64_t most_width = 256, most_splits = 128;
/// A thread's registers that hold no elements.
constexpr std::int64_t spare_registers = 40;

class Candidates {
 public:
  Candidates(const Attention& problem, const Target& target)
      : problem_(problem),
        keys_(problem.keys),
        target_(target),
        queries_(problem.q.shape[2]),
        group_(problem.q.shape[1] / keys_.heads),
        element_bytes_(itemsize(problem.q.dtype)),
        costs_(problem, target) {}

  std::vector<RankedAttention> all() {
    add_rows(false);
    // Packing is for the rows that a head's last run would leave empty, where those are more than a few.
    if (group_ > 1 && 16 * (round_up(queries_, most_side) - queries_) > queries_) add_rows(true);
    return std::move(found_);
  }

 private:
  bool copies_ahead() const { return keys_.aligned && target_.async_copy; }
  bool by_tma(const Blocking& tile) const { return has_producer(tile) && keys_.has_rectangles_of(tile.keys); }
  /// Subgroups copy their own operands, unless they would have to look them up.
  bool has_producer(const Blocking& tile) const {
    return (costs_.by_warpgroups(tile) || keys_.page > 0) && target_.bulk_copy && keys_.aligned;
  }
  /// Sequences that are decoded together may be of any length.
  bool is_ragged() const { return problem_.key_length && problem_.q.shape[0] > 1 && is_skinny(queries_); }

  // Each subgroup has rows of its own, and all the columns.
  void add_rows(bool packed) {
    for (std::int64_t rows = side_for(packed ? group_ * queries_ : queries_); rows >= least_side; rows /= 2) {
      Blocking tile{.rows = rows, .packed = packed, .compute_bound = rows > least_side};
      for (const std::int64_t own : {costs_.subgroup().m, 2 * costs_.subgroup().m}) {
        tile.hints.threads = static_cast<int>(rows / own) * costs_.subgroup().threads();
        const bool has_choice = rows >= own && !costs_.by_warpgroups(tile);
        if ((own == costs_.subgroup().m || has_choice) && tile.hints.threads <= target_.block_threads)
          add_columns(tile);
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
        for (tile.keys = side_for(keys_in_reach(problem_)); tile.keys >= least_side; tile.keys /= 2) add_orders(tile);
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
    for (std::int64_t most = std::min({(is_ragged() ? 4 : 1) * slots / blocks, steps, most_splits}); most > 1;
         most /= 2) {
      Blocking split = tile;
      split.splits = ceil_div(steps, ceil_div(steps, most));
      split.cover(problem_);
      add(split);
    }
    // Where a compute unit holds one block, nothing else hides its start and its end.
    if (by_tma(tile) && !tile.packed && tile.grid.z == 1 && tile.hints.threads > costs_.widest().threads() &&
        blocks > slots)
      add(costs_.persistent(tile, slots));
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
    tile.sections = costs_.sections(tile, resident);
    found_.push_back({tile, seconds(tile)});
    return resident;
  }

  std::int64_t held_query_bytes(const Blocking& tile) const {
    return tile.depth >= keys_.dim ? costs_.bytes_in_registers(tile, tile.depth) : 0;
  }

  /// The accumulator, the scores, their weights, and what is on its way.
  std::int64_t registers(const Blocking& tile) const {
    std::int64_t words = tile.rows * tile.width + tile.rows * tile.keys * 3 / 2 + held_query_bytes(tile) / 4;
    for (const ScoreFunction& function : problem_.score_functions) {
      if (!function.operand) continue;
      const std::int64_t own = AttentionCosts::loaded_rows(*function.operand, tile) * tile.keys;
      words += is_half(function.operand->dtype) ? own / 2 : own * std::max(itemsize(function.operand->dtype) / 4, 1);
    }
    // Elements that are not aligned arrive each in a register of its own.
    if (!copies_ahead()) words += step_bytes(tile) / (keys_.aligned ? 4 : element_bytes_);
    return words / tile.hints.threads + spare_registers;
  }

  std::int64_t step_bytes(const Blocking& tile) const { return tile.keys * (tile.depth + tile.width) * element_bytes_; }

  Work footprint(const Blocking& tile) const {
    const int stages = copies_ahead() ? tile.hints.stages : 1;
    const bool holds_queries = tile.depth >= keys_.dim && tile.persistent_blocks == 0;
    const std::int64_t query_bytes = tile.rows * tile.depth * element_bytes_ * (holds_queries ? 1 : stages);
    Work work{.threads = tile.hints.threads,
              .registers = static_cast<int>(registers(tile)),
              .shared_bytes = query_bytes - held_query_bytes(tile) + stages * step_bytes(tile) + 1024};
    // Beside a producer that gathers packed rows, a warpgroup is as slow as if it had its compute unit to itself.
    if (tile.packed && costs_.by_warpgroups(tile)) work.registers = static_cast<int>(most_registers);
    return has_producer(tile) ? costs_.with_producer(work, by_tma(tile)) : work;
  }

  std::int64_t steps_of(const Blocking& tile, std::int64_t run) const {
    const std::int64_t heads = tile.packed ? group_ : 1;
    const std::int64_t count = keys_.count, first = count - queries_ + run * tile.rows / heads;
    const std::int64_t begin = problem_.left ? std::max<std::int64_t>(first - std::min(*problem_.left, count), 0) : 0;
    const std::int64_t ahead = std::min(problem_.right.value_or(queries_), queries_);
    const std::int64_t end = std::clamp(first + ceil_div(tile.rows, heads) + ahead, begin, count);
    return ceil_div(end, tile.keys) - begin / tile.keys;
  }

  Walk walk_of(const Blocking& tile) const {
    const std::int64_t depth = round_up(keys_.dim, tile.depth);
    const auto query_bytes = static_cast<double>(tile.rows * depth * element_bytes_);
    const auto key_elements = static_cast<double>(problem_.q.shape[0] * keys_.heads * keys_in_reach(problem_)) *
                              static_cast<double>(keys_.dim + keys_.value_dim);
    const auto own_elements = static_cast<double>(element_count(problem_.q.shape) + element_count(problem_.out.shape));
    Work work = footprint(tile);
    work.loaded_bytes = static_cast<double>(tile.keys * (depth + tile.width) * element_bytes_) +
                        (tile.depth < keys_.dim ? query_bytes : 0);
    work.steps_ahead = copies_ahead() ? tile.hints.stages - 1 : 1;
    work.memory_bytes = (own_elements + key_elements) * element_bytes_;
    // A new block also waits for its queries, and at the end for its results to leave.
    work.stored_bytes = static_cast<double>(tile.rows * element_bytes_ *
                                            (tile.width + (tile.persistent_blocks > 0 ? 0 : tile.depth / 2)));
    return {.work = work,
            .columns = depth + tile.width,
            .rescaled_columns = tile.width,
            .held_bytes = held_query_bytes(tile) > 0 ? 0 : query_bytes,
            .parts = depth / tile.depth,
            .by_tma = by_tma(tile),
            .steps = [this, tile](std::int64_t run) { return ceil_div(steps_of(tile, run), tile.splits); }};
  }

  /// If the sequences fill one in so many `parts` of their room, and the longest three quarters.
  double ragged_seconds(const Blocking& tile, const Walk& whole, int parts) const {
    Walk usual = whole, longest = whole;
    usual.steps = [&](std::int64_t run) { return ceil_div(whole.steps(run), parts); };
    usual.work.memory_bytes /= parts;
    longest.steps = [&](std::int64_t run) { return ceil_div(3 * whole.steps(run), 4); };
    longest.work.memory_bytes = 0;
    Blocking alone = tile;
    alone.grid = {1, 1, 1};
    // The more blocks must wait for a place, the later the longest may start.
    constexpr double late_start = 0.75;
    const auto slots = static_cast<double>(resident_blocks(whole.work, target_) * target_.compute_units);
    const double waiting = std::max(1 - slots / static_cast<double>(tile.grid.x * tile.grid.y * tile.grid.z), 0.0);
    const double all = costs_.seconds(tile, usual);
    return std::max(all, waiting * all * late_start + costs_.seconds(alone, longest));
  }

  double seconds(const Blocking& tile) const {
    const double part_bytes = 4.0 * static_cast<double>(tile.splits * element_count(problem_.out.shape));
    const double merging = tile.splits > 1 ? streaming_seconds(2 * part_bytes, target_) : 0;
    const Walk walk = walk_of(tile);
    if (!is_ragged()) return costs_.seconds(tile, walk) + merging;
    return (3 * ragged_seconds(tile, walk, 2) + 2 * ragged_seconds(tile, walk, 16)) / 5 + merging;
  }

  const Attention& problem_;
  const KeySource& keys_;
  const Target& target_;
  std::int64_t queries_, group_;
  int element_bytes_;
  AttentionCosts costs_;
  std::vector<RankedAttention> found_;
};

}  // namespace

std::vector<RankedAttention> rank_blockings(const Attention& problem, const Target& target) {
  std::vector<RankedAttention> ranked = Candidates(problem, target).all();
  std::ranges::stable_sort(ranked, {}, &RankedAttention::seconds);
  return ranked;
}

}  // namespace tegula::kernels
