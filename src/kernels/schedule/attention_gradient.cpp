#include "kernels/schedule/attention_gradient.h"

#include <algorithm>
#include <utility>

#include "core/extent.h"
#include "kernels/attention_scores.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"
#include "kernels/schedule/attention_cost.h"

namespace tegula::kernels {
namespace {

using Blocking = AttentionBlocking;

/// A thread's registers that hold no elements.
constexpr std::int64_t spare_registers = 32;
/// The maths for each score, against that of softmax.
constexpr double key_maths = 1.35, query_maths = 1.2, correcting_maths = 1.6;

/// What a launch does. Its blocks hold queries and walk along keys, or the other way round. Until a blocking has been
/// chosen, its `rows` are what a block holds, and its `keys` what it takes a step.
struct Launch {
  const Attention& problem;
  bool holds_keys = false;
  int key_accumulators = 0;  ///< Of `dim` columns. They need the products of cotangents and values too.
  int value_accumulators = 0;

  int accumulators() const { return key_accumulators + value_accumulators; }
  std::int64_t held_length() const { return holds_keys ? problem.keys.count : problem.q.shape[2]; }
  std::int64_t walked_length() const { return holds_keys ? problem.q.shape[2] : problem.keys.count; }
  std::int64_t group() const { return problem.q.shape[1] / problem.keys.heads; }

  /// `tile` with its grid, for each way to share out the query heads of a key head.
  std::vector<Blocking> covers(Blocking tile) const {
    const KeySource& keys = problem.keys;
    const std::int64_t columns = std::max(key_accumulators > 0 ? keys.dim : 1, value_accumulators * keys.value_dim);
    std::vector<Blocking> all;
    for (tile.splits = 1; tile.splits <= (holds_keys ? group() : 1); ++tile.splits) {
      tile.grid = {problem.q.shape[0] * (holds_keys ? keys.heads * tile.splits : problem.q.shape[1]),
                   ceil_div(held_length(), tile.rows), ceil_div(columns, tile.width)};
      if (group() % tile.splits == 0) all.push_back(tile);
    }
    return all;
  }
};

std::int64_t block_count(const Blocking& tile) { return tile.grid.x * tile.grid.y * tile.grid.z; }

RankedAttention without_matrix_units(const Launch& launch, const Target& target) {
  const Attention& problem = launch.problem;
  Blocking tile = multiply_add_blocking(problem, std::max(launch.held_length(), least_side), target);
  const std::int64_t word = std::max(itemsize(problem.q.dtype), 4);
  while (target.hides_latency() && tile.rows * tile.width * launch.accumulators() * word > 32768) tile.rows /= 2;
  // Under a causal mask the longest block does twice the mean work, so a compute unit needs about two.
  for (const Blocking& cover : launch.covers(tile)) {
    tile = cover;
    if (2 * block_count(tile) >= std::int64_t{3} * summing_units(target)) break;
  }
  const Shape& q = problem.q.shape;
  const std::int64_t terms = (1 + launch.key_accumulators) * q[3] +
                             ((launch.key_accumulators > 0) + launch.value_accumulators) * problem.keys.value_dim;
  const double pairs = static_cast<double>(q[0] * q[1] * q[2]) * static_cast<double>(keys_in_reach(problem));
  return {tile, 2 * pairs * static_cast<double>(terms) / target.rates.flops};
}

class Candidates {
 public:
  Candidates(const Launch& launch, const Target& target)
      : launch_(launch),
        problem_(launch.problem),
        keys_(problem_.keys),
        target_(target),
        element_bytes_(itemsize(problem_.q.dtype)),
        costs_(problem_, target) {}

  std::vector<RankedAttention> all() {
    const MatrixInstruction& mma = costs_.subgroup();
    // With less, each operand that is loaded serves too few products.
    const auto least_for = [](std::int64_t length) { return std::min(side_for(length), 2 * least_side); };
    const std::int64_t least_rows = least_for(launch_.held_length());
    for (std::int64_t rows = side_for(launch_.held_length()); rows >= least_rows; rows /= 2) {
      Blocking tile{.rows = rows, .compute_bound = true};
      tile.hints.threads = static_cast<int>(ceil_div(rows, mma.m)) * mma.threads();
      if (tile.hints.threads > target_.block_threads) continue;
      const std::int64_t least_step = costs_.by_warpgroups(tile) ? least_for(launch_.walked_length()) : least_side;
      for (tile.keys = side_for(launch_.walked_length()); tile.keys >= least_step; tile.keys /= 2) add_columns(tile);
    }
    return std::move(found_);
  }

 private:
  bool is_aligned() const { return keys_.aligned && has_aligned_rows(problem_.q); }
  bool copies_ahead() const { return is_aligned() && target_.async_copy; }
  bool has_producer(const Blocking& tile) const {
    return costs_.by_warpgroups(tile) && target_.bulk_copy && is_aligned();
  }
  bool by_tma(const Blocking& tile) const { return has_producer(tile) && (launch_.holds_keys || !problem_.key_length); }
  std::int64_t longest_row() const { return std::max(keys_.dim, keys_.value_dim); }
  bool holds_rows(const Blocking& tile) const { return tile.depth >= longest_row(); }

  // A head that is too large is taken in parts, and its gradient is shared among blocks.
  void add_columns(Blocking tile) {
    std::vector extents{in_two_tiles(longest_row())};
    for (std::int64_t part = most_side; part >= most_side / 2; part /= 2) {
      if (part < extents.front()) extents.push_back(part);
    }
    for (const std::int64_t depth : extents) {
      for (const std::int64_t width : extents) {
        tile.depth = depth;
        tile.width = width;
        for (const Blocking& cover : launch_.covers(tile)) {
          if (registers(cover) <= most_registers) add_orders(cover);
        }
      }
    }
  }

  void add_orders(const Blocking& tile) {
    const std::int64_t slots = add(tile) * target_.compute_units;
    if (slots > 0 && by_tma(tile) && tile.grid.z == 1 && block_count(tile) > slots) add(costs_.persistent(tile, slots));
  }

  /// Adds `tile` with each number of stages that fits. Gives how many a compute unit holds.
  std::int64_t add(Blocking tile) {
    std::int64_t resident = 0;
    for (tile.hints.stages = 3; tile.hints.stages >= 2; --tile.hints.stages) {
      resident = resident_blocks(footprint(tile), target_);
      if (resident == 0) continue;
      tile.sections = costs_.sections(tile, resident);
      found_.push_back({tile, seconds(tile)});
    }
    return resident;
  }

  /// The terms of the products that give tiles of scores, at a time or in `all`.
  std::int64_t score_columns(const Blocking& tile, bool all = false) const {
    const auto of = [&](std::int64_t length) {
      const std::int64_t taken = columns_taken(length, tile.depth);
      return all ? round_up(length, taken) : taken;
    };
    return of(keys_.dim) + (launch_.key_accumulators > 0 ? of(keys_.value_dim) : 0);
  }

  std::int64_t accumulator_columns(const Blocking& tile) const {
    return launch_.key_accumulators * columns_taken(keys_.dim, tile.width) +
           launch_.value_accumulators * columns_taken(keys_.value_dim, tile.width);
  }

  /// Of a step's operands. One that is taken whole serves both of its products.
  std::int64_t step_columns(const Blocking& tile, bool all = false) const {
    const bool has_both = launch_.key_accumulators > 0;
    const auto further = [&](std::int64_t length) {
      const bool is_there = has_both && tile.grid.z == 1 && std::min(tile.depth, tile.width) >= length;
      return is_there ? 0 : columns_taken(length, tile.width);
    };
    return score_columns(tile, all) + (has_both ? further(keys_.dim) : 0) +
           launch_.value_accumulators * further(keys_.value_dim);
  }

  std::int64_t held_register_bytes(const Blocking& tile) const {
    const auto of = [&](std::int64_t length) {
      return holds_rows(tile) ? costs_.bytes_in_registers(tile, columns_taken(length, tile.depth)) : 0;
    };
    return of(keys_.dim) + (launch_.key_accumulators > 0 ? of(keys_.value_dim) : 0);
  }

  /// The accumulators, the scores and their cotangents, what is rounded of them, and what is on its way.
  std::int64_t registers(const Blocking& tile) const {
    const std::int64_t scores = tile.rows * tile.keys;
    const std::int64_t half_words_a_score = launch_.key_accumulators == 0 ? 3 : 3 + launch_.accumulators();
    std::int64_t words = tile.rows * accumulator_columns(tile) + scores * half_words_a_score / 2 +
                         scores * std::ssize(problem_.score_functions) + held_register_bytes(tile) / 4;
    if (!copies_ahead()) words += tile.keys * step_columns(tile) * element_bytes_ / (is_aligned() ? 4 : element_bytes_);
    // Copies by threads take addresses.
    return words / tile.hints.threads + spare_registers + (copies_ahead() && !by_tma(tile) ? 16 : 0);
  }

  Work footprint(const Blocking& tile) const {
    constexpr std::int64_t statistics_and_barriers = 3072, padding_columns = 8;
    const int stages = copies_ahead() ? tile.hints.stages : 1;
    std::int64_t elements =
        tile.rows * score_columns(tile) * (holds_rows(tile) ? 1 : stages) + stages * tile.keys * step_columns(tile);
    if (!costs_.subgroup().has_matrix_loads) elements += elements * padding_columns / tile.depth;
    const Work work{.threads = tile.hints.threads,
                    .registers = static_cast<int>(registers(tile)),
                    .shared_bytes = elements * element_bytes_ - held_register_bytes(tile) + statistics_and_barriers};
    return has_producer(tile) ? costs_.with_producer(work, by_tma(tile)) : work;
  }

  /// The runs are in the order in which a causal mask makes them longer.
  std::int64_t steps_of(const Blocking& tile, std::int64_t run) const {
    const std::int64_t queries = problem_.q.shape[2], shift = keys_.count - queries;
    const std::int64_t left = std::min(problem_.left.value_or(keys_.count), keys_.count);
    const std::int64_t right = std::min(problem_.right.value_or(queries), queries);
    const bool turned = launch_.holds_keys;
    const std::int64_t first = turned ? (tile.grid.y - 1 - run) * tile.rows - shift : run * tile.rows + shift;
    const std::int64_t begin = std::max<std::int64_t>(first - (turned ? right : left), 0);
    const std::int64_t end = std::min(first + tile.rows + (turned ? left : right), launch_.walked_length());
    const std::int64_t steps = end > begin ? ceil_div(end, tile.keys) - begin / tile.keys : 0;
    return turned ? launch_.group() / tile.splits * steps : steps;
  }

  double seconds(const Blocking& tile) const {
    const auto bytes = [&](std::int64_t rows, std::int64_t columns) {
      return static_cast<double>(rows) * static_cast<double>(columns * element_bytes_);
    };
    const Shape& q = problem_.q.shape;
    const bool corrects = launch_.key_accumulators > 1;
    const std::int64_t query_rows = q[0] * q[1] * q[2], key_rows = q[0] * keys_.heads * keys_.count;
    const std::int64_t stored_columns = accumulator_columns(tile) / (corrects ? 2 : 1);
    const double held_bytes = bytes(tile.rows, score_columns(tile, true));
    // The parts of a split gradient are twice as wide, and a launch for each gradient adds them up.
    const double part_bytes = tile.splits > 1 ? 2 * bytes(tile.splits * key_rows, stored_columns * tile.grid.z) : 0;
    const double adding = tile.splits > 1 ? streaming_seconds(part_bytes / launch_.accumulators(), target_) : 0;

    Work work = footprint(tile);
    work.loaded_bytes = bytes(tile.keys, step_columns(tile, true)) + (holds_rows(tile) ? 0 : held_bytes);
    work.steps_ahead = copies_ahead() ? tile.hints.stages - 1 : 1;
    work.memory_bytes = part_bytes + bytes(query_rows + key_rows + (launch_.holds_keys ? key_rows : query_rows),
                                           keys_.dim + keys_.value_dim);
    work.stored_bytes = bytes(tile.rows, stored_columns * (tile.splits > 1 ? 2 : 1)) +
                        (tile.persistent_blocks > 0 ? 0 : held_bytes / 2);
    const Walk walk{.work = work,
                    .columns = score_columns(tile, true) + accumulator_columns(tile),
                    .rescaled_columns = launch_.holds_keys ? 0 : accumulator_columns(tile),
                    .held_bytes = held_bytes - static_cast<double>(held_register_bytes(tile)),
                    .score_maths = launch_.holds_keys ? key_maths
                                   : corrects         ? correcting_maths
                                                      : query_maths,
                    .parts = ceil_div(longest_row(), tile.depth),
                    .by_tma = by_tma(tile),
                    .loads_first = !launch_.holds_keys,
                    .steps = [&](std::int64_t run) { return steps_of(tile, run); }};
    return costs_.seconds(tile, walk) + launch_.accumulators() * adding;
  }

  const Launch& launch_;
  const Attention& problem_;
  const KeySource& keys_;
  const Target& target_;
  int element_bytes_;
  AttentionCosts costs_;
  std::vector<RankedAttention> found_;
};

bool has_matrix_units(const Attention& problem, const Target& target) {
  return target.hides_latency() && target.matrix_instruction(problem.q.dtype, problem.q.dtype) != nullptr;
}

RankedAttention best_for(const Launch& launch, const Target& target) {
  std::vector<RankedAttention> found;
  if (has_matrix_units(launch.problem, target)) found = Candidates(launch, target).all();
  if (found.empty()) return without_matrix_units(launch, target);
  return *std::ranges::min_element(found, {}, &RankedAttention::seconds);
}

RankedAttention best_for_queries(const Attention& problem, bool corrects, const Target& target) {
  return best_for({problem, false, corrects ? 2 : 1, 0}, target);
}

RankedAttention best_for_keys(const Attention& problem, KeyGradients wanted, const Target& target) {
  RankedAttention best = best_for({problem, true, wanted.keys, wanted.values}, target);
  std::swap(best.blocking.rows, best.blocking.keys);
  return best;
}

}  // namespace

std::int64_t columns_taken(std::int64_t length, std::int64_t most) { return std::min(in_two_tiles(length), most); }

AttentionBlocking query_gradient_blocking(const Attention& problem, bool corrects, const Target& target) {
  return best_for_queries(problem, corrects, target).blocking;
}

// It holds nothing from one step to the next.
AttentionBlocking mask_gradient_blocking(const Attention& problem, const Target& target) {
  Blocking tile = multiply_add_blocking(problem, std::max(problem.q.shape[2], least_side), target);
  if (has_matrix_units(problem, target)) {
    tile.depth = tile.width;
    tile.hints = {.stages = 2};
  }
  return tile;
}

AttentionBlocking key_gradient_blocking(const Attention& problem, KeyGradients wanted, const Target& target) {
  return best_for_keys(problem, wanted, target).blocking;
}

std::vector<KeyGradients> key_gradient_launches(const Attention& problem, KeyGradients wanted, const Target& target) {
  if (!wanted.keys && !wanted.values) return {};
  const auto seconds = [&](KeyGradients some) { return best_for_keys(problem, some, target).seconds; };
  constexpr KeyGradients keys{.keys = true}, values{.values = true};
  const bool apart = wanted.keys && wanted.values && seconds(keys) + seconds(values) < seconds(wanted);
  return apart ? std::vector{keys, values} : std::vector{wanted};
}

bool measuring_pays(const Attention& problem, const Target& target) {
  if (scores::has_score_operand(problem)) return false;
  const auto seconds = [&](bool corrects) { return best_for_queries(problem, corrects, target).seconds; };
  const KeySource& keys = problem.keys;
  const std::int64_t elements = problem.q.shape[0] * keys.heads * keys.count * (keys.dim + keys.value_dim);
  const double measuring = 2 * streaming_seconds(static_cast<double>(elements * itemsize(problem.q.dtype)), target) +
                           2 * target.rates.launch_seconds;
  // In a trained model many heads do lie far from zero.
  constexpr double share_of_near_heads = 0.5;
  return measuring < share_of_near_heads * (seconds(true) - seconds(false));
}

}  // namespace tegula::kernels
