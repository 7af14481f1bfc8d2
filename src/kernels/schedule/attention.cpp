// Picks attention's blocking. A few rows, targets without matrix units, and the derivative each have one rule.
#include "kernels/schedule/attention.h"

#include <algorithm>
#include <utility>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/attention_scores.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"
#include "kernels/schedule/cost.h"
#include "kernels/tuning.h"

namespace tegula::kernels {
namespace {

using Blocking = AttentionBlocking;

// So many are shared out even where the time cannot be estimated: on a host, or if `key_length` may leave only a few.
constexpr std::int64_t keys_always_split = 2048;
constexpr std::int64_t most_packed_queries = 16;

struct Sizes {
  std::int64_t rows, keys, dim, value_dim;
  Dtype dtype;
  bool plentiful;  ///< There are heads or keys enough for many blocks on each compute unit.

  Blocking fitted(std::int64_t most_rows, std::int64_t step, std::int64_t most, lang::Hints hints = {}) const {
    const auto fit = [](std::int64_t size, std::int64_t limit) {
      return std::clamp<std::int64_t>(ceil_pow2(size), 16, limit);
    };
    return {is_skinny(rows) ? ceil_pow2(rows) : fit(rows, most_rows), step, fit(dim, most), fit(value_dim, most),
            hints};
  }
};

// A block of one warp meets no barrier. One of many threads ends sooner, which counts if there are few.
Blocking skinny_blocking(const Sizes& sizes) {
  Blocking tile = sizes.fitted(0, 0, 128, {.threads = sizes.plentiful ? 32 : 256});
  const std::int64_t products_a_thread = sizes.plentiful || (itemsize(sizes.dtype) == 2 && sizes.rows > 1) ? 128 : 64;
  const std::int64_t products_a_key = std::max<std::int64_t>(tile.rows, 2) * std::max(tile.depth, tile.width);
  tile.keys = products_a_thread * tile.hints.threads / products_a_key;
  return tile;
}

// Where memory sets the pace, a matrix unit keeps up better even if most of its rows are empty.
Blocking streaming_blocking(const Sizes& sizes) {
  Blocking tile = sizes.fitted(16, 32, 128, {.stages = 3});
  tile.rows = 16;
  return tile;
}

// The operands of one product are on chip at a time, in words: queries and keys, or weights and values.
Blocking multiply_add_blocking(const Sizes& sizes, const Target& target) {
  const std::int64_t word = std::max(itemsize(sizes.dtype), 4);
  Blocking tile = sizes.fitted(64, 32, 512 / word, {.threads = 128});
  tile.depth = std::min<std::int64_t>(tile.depth, 32);
  const auto words = [&] {
    return std::max(tile.depth * (tile.rows + tile.keys), tile.keys * (tile.rows + tile.width));
  };
  while (word * words() > target.local_bytes * 3 / 4 && tile.keys > 8) tile.keys /= 2;
  return tile;
}

Blocking host_blocking(const Sizes& sizes, const Target& target) {
  const bool skinny = is_skinny(sizes.rows);
  return target.has_threads() ? sizes.fitted(16, skinny ? 8 : 16, skinny ? 64 : 32, {.threads = 32})
                              : sizes.fitted(64, 128, 256);
}

/// Shares the keys out until each compute unit has `resident` blocks.
void split_keys(Blocking& tile, const Sizes& sizes, std::int64_t resident, const Target& target) {
  const std::int64_t room = resident * summing_units(target) / (tile.grid.x * tile.grid.y * tile.grid.z);
  const std::int64_t runs = sizes.keys / std::max(tile.keys, 4 * tile.rows);
  const std::int64_t most = std::clamp<std::int64_t>(std::min(room, runs), 1, !target.hides_latency() ? 8 : 128);
  // The fewest that end as soon, since each is one more to merge.
  const std::int64_t steps = ceil_div(sizes.keys, tile.keys);
  tile.splits = ceil_div(steps, ceil_div(steps, most));
  tile.grid.z *= tile.splits;
}

struct Ruled {
  Blocking tile;
  bool may_be_outranked = false;  ///< The rows or the heads are more than a tile of the rule holds.
};

Ruled by_rule(const Attention& problem, bool may_split, const Target& target) {
  const Shape& q = problem.q.shape;
  // Where there is a compute unit for each query, reading the keys again costs less than waiting.
  const bool apart = q[2] == 1 && q[0] * q[1] <= target.compute_units && !may_split && target.hides_latency();
  const bool packed = q[2] <= most_packed_queries && !apart;
  const std::int64_t heads = packed ? problem.keys.heads : q[1];
  const Sizes sizes{.rows = q[1] / heads * q[2],
                    .keys = keys_in_reach(problem),
                    .dim = q[3],
                    .value_dim = problem.keys.value_dim,
                    .dtype = problem.q.dtype,
                    .plentiful = may_split || q[0] * heads >= std::int64_t{4} * target.compute_units};
  const auto placed = [&](Blocking tile, std::int64_t resident) {
    tile.packed = packed;
    tile.cover(problem);
    if (may_split) split_keys(tile, sizes, resident, target);
    return tile;
  };

  if (!target.hides_latency()) return {placed(host_blocking(sizes, target), 4)};
  const bool by_unit = target.matrix_instruction(sizes.dtype, sizes.dtype) != nullptr;
  if (is_skinny(sizes.rows) && !(by_unit && sizes.plentiful)) return {placed(skinny_blocking(sizes), 8)};
  if (!by_unit) return {placed(multiply_add_blocking(sizes, target), 1)};
  const Blocking tile = placed(streaming_blocking(sizes), 2);
  return {tile, tile.rows < sizes.rows || tile.depth < sizes.dim || tile.width < sizes.value_dim};
}

/// With a few queries, the time is that of the keys' way to the blocks, and of the merge.
double decoding_seconds(const Attention& problem, const Blocking& tile, const Target& target) {
  const KeySource& keys = problem.keys;
  const std::int64_t count = keys_in_reach(problem), bytes = itemsize(problem.q.dtype);
  const Work work{.blocks = tile.grid.x * tile.grid.y * tile.grid.z,
                  .steps = ceil_div(count, tile.keys * tile.splits),
                  .threads = tile.hints.threads > 0 ? tile.hints.threads : target.block_threads,
                  .loaded_bytes = static_cast<double>(tile.keys * (keys.dim + tile.width) * bytes),
                  .steps_ahead = std::max(tile.hints.stages - 1.0, 1.0),
                  .memory_bytes = static_cast<double>(problem.q.shape[0] * keys.heads * count *
                                                      (keys.dim + keys.value_dim) * bytes)};
  const double partial_bytes = 4.0 * static_cast<double>(tile.splits * element_count(problem.out.shape));
  return estimate_seconds(work, target) + (tile.splits > 1 ? streaming_seconds(2 * partial_bytes, target) : 0);
}

bool splitting_pays(const Attention& problem, const Target& target) {
  if (keys_in_reach(problem) >= keys_always_split) return true;
  if (problem.key_length || problem.q.shape[2] > most_packed_queries || !target.hides_latency()) return false;
  const Blocking whole = by_rule(problem, false, target).tile, split = by_rule(problem, true, target).tile;
  return split.splits > 1 && decoding_seconds(problem, split, target) < decoding_seconds(problem, whole, target);
}

// A block of the derivative holds `rows` of two operands, with `accumulators` tiles of that height, and takes `keys`
// rows of the two others a step.
Blocking gradient_tiles(const Attention& problem, std::int64_t rows, int accumulators, const Target& target) {
  const std::int64_t dim = std::max(problem.q.shape[3], problem.keys.value_dim);
  const Sizes sizes{.rows = std::max<std::int64_t>(rows, 16), .dim = dim, .value_dim = dim, .dtype = problem.q.dtype};
  if (!target.hides_latency()) return host_blocking(sizes, target);
  if (target.matrix_instruction(sizes.dtype, sizes.dtype) != nullptr) {
    const bool by_tma = target.matrix_unit == MatrixUnit::warpgroup && rows > 64 &&
                        !scores::has_score_operand(problem) && !problem.key_length && dim <= 128 &&
                        has_aligned_rows(problem.q) && problem.keys.aligned;
    if (by_tma) return sizes.fitted(128, dim * accumulators <= 64 ? 128 : 64, 128, {.stages = 3});
    return sizes.fitted(64, 32, 128, {.stages = 2});
  }
  Blocking tile = multiply_add_blocking(sizes, target);
  while (tile.rows * tile.width * accumulators * std::max(itemsize(sizes.dtype), 4) > 32768) tile.rows /= 2;
  return tile;
}

}  // namespace

std::int64_t keys_in_reach(const Attention& problem) {
  const std::int64_t count = problem.keys.count;
  return problem.left ? std::min(count, std::min(*problem.left, count) + problem.q.shape[2]) : count;
}

void AttentionBlocking::cover(const Attention& problem) {
  const Shape& q = problem.q.shape;
  const std::int64_t heads = packed ? problem.keys.heads : q[1];
  grid = {q[0] * heads, ceil_div(q[1] / heads * q[2], rows), ceil_div(problem.keys.value_dim, width) * splits};
}

AttentionBlocking AttentionBlocking::choose(const Attention& problem, const Target& target) {
  auto [tile, may_be_outranked] = by_rule(problem, splitting_pays(problem, target), target);
  std::vector ranked = may_be_outranked ? rank_blockings(problem, target) : std::vector<RankedAttention>();
  if (ranked.empty()) {
    tile.keys = tunable("keys", tile.keys);
    return tile;
  }
  // The splits shape another launch, so the tuner may not change them.
  const std::int64_t splits = ranked.front().blocking.splits;
  std::erase_if(ranked, [&](const RankedAttention& other) { return other.blocking.splits != splits; });
  return ranked[tunable_choice(ranked.size())].blocking;
}

AttentionBlocking AttentionBlocking::for_query_gradient(const Attention& problem, const Target& target, bool corrects) {
  const Shape& q = problem.q.shape;
  Blocking tile = gradient_tiles(problem, q[2], corrects ? 2 : 1, target);
  // Beside two wide accumulators, the scores and their rounded copies would spill.
  if (corrects && is_half(problem.q.dtype) && target.hides_latency() && tile.width > 64)
    tile.keys = std::min<std::int64_t>(tile.keys, 32);
  tile.grid = {q[0] * q[1], ceil_div(q[2], tile.rows), ceil_div(q[3], tile.width)};
  return tile;
}

AttentionBlocking AttentionBlocking::for_key_gradient(const Attention& problem, const Target& target) {
  const KeySource& keys = problem.keys;
  Blocking tile = gradient_tiles(problem, keys.count, 2, target);
  std::swap(tile.rows, tile.keys);
  tile.grid = {problem.q.shape[0] * keys.heads, ceil_div(keys.count, tile.keys),
               ceil_div(std::max(keys.dim, keys.value_dim), tile.width)};
  // Under a causal mask the longest block does twice the mean work, so a compute unit needs about two.
  const std::int64_t group = problem.q.shape[1] / keys.heads;
  const std::int64_t blocks = tile.grid.x * tile.grid.y * tile.grid.z;
  const auto are_few = [&] { return 2 * blocks * tile.splits < std::int64_t{3} * summing_units(target); };
  while (tile.splits < group && (group % tile.splits != 0 || are_few())) ++tile.splits;
  tile.grid.x *= tile.splits;
  return tile;
}

}  // namespace tegula::kernels
