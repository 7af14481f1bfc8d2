// Picks attention's blocking. Without matrix units there is one rule for a few rows, and one for many.
#include "kernels/schedule/attention.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"
#include "kernels/schedule/attention_cost.h"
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
  bool may_be_outranked = false;  ///< By the blockings for matrix units.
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
  // Where memory sets the pace, a matrix unit keeps up better even if most of its rows are empty.
  const bool may_be_outranked =
      (!apart || problem.keys.page > 0) && target.matrix_instruction(sizes.dtype, sizes.dtype) != nullptr;
  if (is_skinny(sizes.rows)) return {placed(skinny_blocking(sizes), 8), may_be_outranked};
  return {placed(multiply_add_blocking(sizes, target), 1), may_be_outranked};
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

std::int64_t in_two_tiles(std::int64_t size) {
  if (size <= least_side) return least_side;
  const std::int64_t first = floor_pow2(size);
  return first == size ? size : first + std::max(ceil_pow2(size - first), least_side);
}

AttentionBlocking multiply_add_blocking(const Attention& problem, std::int64_t rows, const Target& target) {
  const std::int64_t dim = std::max(problem.keys.dim, problem.keys.value_dim);
  const Sizes sizes{.rows = rows, .dim = dim, .value_dim = dim, .dtype = problem.q.dtype};
  return target.hides_latency() ? multiply_add_blocking(sizes, target) : host_blocking(sizes, target);
}

}  // namespace tegula::kernels
