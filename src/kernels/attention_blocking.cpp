#include "kernels/attention_blocking.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/attention_scores.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"
#include "kernels/tuning.h"

namespace tegula::kernels {
namespace {

using Blocking = AttentionBlocking;

// With fewer, a second launch costs more than sharing them out saves.
constexpr std::int64_t fewest_keys_to_split = 2048;

struct Sizes {
  std::int64_t rows, keys, dim, value_dim;
  Dtype dtype;
  bool plain;      ///< Nothing but whole rectangles of the operands is read.
  bool plentiful;  ///< There are heads or keys enough for many blocks on each compute unit.

  Blocking fitted(std::int64_t most_rows, std::int64_t step, std::int64_t most, lang::Hints hints = {}) const {
    const auto fit = [](std::int64_t size, std::int64_t limit) {
      return std::clamp<std::int64_t>(ceil_pow2(size), 16, limit);
    };
    return {is_thin(rows) ? ceil_pow2(rows) : fit(rows, most_rows), step, fit(dim, most), fit(value_dim, most), hints};
  }
};

// A block of one warp meets no barrier. One of many threads ends sooner, which counts if there are few.
Blocking thin_blocking(const Sizes& sizes) {
  Blocking tile = sizes.fitted(0, 0, 128, {.threads = sizes.plentiful ? 32 : 256});
  const std::int64_t products_a_thread = sizes.plentiful || (itemsize(sizes.dtype) == 2 && sizes.rows > 1) ? 128 : 64;
  const std::int64_t products_a_key = std::max<std::int64_t>(tile.rows, 2) * std::max(tile.depth, tile.width);
  tile.keys = products_a_thread * tile.hints.threads / products_a_key;
  tile.resident = 8;
  return tile;
}

Blocking matrix_unit_blocking(const Sizes& sizes, const Target& target) {
  if (sizes.rows <= 16) {
    Blocking tile = sizes.fitted(16, 32, 128, {.stages = 3});
    tile.rows = 16;
    tile.resident = 2;
    return tile;
  }
  const bool roomy = target.matrix_unit == MatrixUnit::warpgroup && sizes.rows > 64 && sizes.plain &&
                     sizes.dim <= 128 && sizes.dim % 8 == 0;
  return roomy ? sizes.fitted(128, 128, 128, {.stages = 2}) : sizes.fitted(64, 32, 128, {.stages = 2});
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
  const bool thin = is_thin(sizes.rows);
  Blocking tile = target.has_threads() ? sizes.fitted(16, thin ? 8 : 16, thin ? 64 : 32, {.threads = 32})
                                       : sizes.fitted(64, 128, 256);
  tile.resident = 4;
  return tile;
}

Blocking choose_tiles(const Sizes& sizes, const Target& target) {
  if (!target.hides_latency()) return host_blocking(sizes, target);
  // Where memory sets the pace, a matrix unit keeps up better even if most of its rows are empty.
  const bool by_unit = target.matrix_instruction(sizes.dtype, sizes.dtype) != nullptr;
  if (is_thin(sizes.rows) && !(by_unit && sizes.plentiful)) return thin_blocking(sizes);
  return by_unit ? matrix_unit_blocking(sizes, target) : multiply_add_blocking(sizes, target);
}

// A block of the derivative holds `rows` of two operands, with `sums` tiles of that height, and takes `keys` rows of
// the two others a step.
Blocking gradient_tiles(const Attention& problem, std::int64_t rows, int sums, const Target& target) {
  const std::int64_t dim = std::max(problem.q.shape[3], problem.v.shape[3]);
  const Sizes sizes{.rows = std::max<std::int64_t>(rows, 16), .dim = dim, .value_dim = dim, .dtype = problem.q.dtype};
  if (!target.hides_latency()) return host_blocking(sizes, target);
  if (target.matrix_instruction(sizes.dtype, sizes.dtype) != nullptr) {
    const bool roomy = target.matrix_unit == MatrixUnit::warpgroup && rows > 64 &&
                       !scores::has_score_operand(problem) && !problem.key_length && dim <= 128 &&
                       std::ranges::all_of(std::array{problem.q, problem.k, problem.v}, has_aligned_rows);
    if (roomy) return sizes.fitted(128, dim * sums <= 64 ? 128 : 64, 128, {.stages = 3});
    return sizes.fitted(64, 32, 128, {.stages = 2});
  }
  Blocking tile = multiply_add_blocking(sizes, target);
  while (tile.rows * tile.width * sums * std::max(itemsize(sizes.dtype), 4) > 32768) tile.rows /= 2;
  return tile;
}

}  // namespace

AttentionBlocking AttentionBlocking::choose(const Attention& problem, const Target& target) {
  const Shape& q = problem.q.shape;
  const Shape& v = problem.v.shape;
  const bool may_split = v[2] >= fewest_keys_to_split;
  // Where there is a compute unit for each query, reading the keys again costs less than waiting.
  const bool apart = q[2] == 1 && q[0] * q[1] <= target.compute_units && !may_split && !!target.hides_latency();
  const bool packed = q[2] <= 16 && !apart;
  const std::int64_t heads = packed ? v[1] : q[1];
  const Sizes sizes{.rows = q[1] / heads * q[2],
                    .keys = v[2],
                    .dim = q[3],
                    .value_dim = v[3],
                    .dtype = problem.q.dtype,
                    .plain = !packed && !scores::has_score_operand(problem) && !problem.key_length,
                    .plentiful = may_split || q[0] * heads >= 4 * target.compute_units};
  Blocking tile = choose_tiles(sizes, target);
  tile.packed = packed;
  tile.grid = {q[0] * heads, ceil_div(sizes.rows, tile.rows), ceil_div(sizes.value_dim, tile.width)};
  if (may_split) {
    const std::int64_t room = tile.resident * summing_units(target) / (tile.grid.x * tile.grid.y * tile.grid.z);
    const std::int64_t runs = sizes.keys / std::max(tile.keys, 4 * tile.rows);
    const std::int64_t most = std::clamp<std::int64_t>(std::min(room, runs), 1, !target.hides_latency() ? 8 : 128);
    // The fewest that end as soon, since each is one more to merge.
    const std::int64_t steps = ceil_div(sizes.keys, tile.keys);
    tile.splits = ceil_div(steps, ceil_div(steps, most));
    tile.grid.z *= tile.splits;
  }
  tile.keys = tunable("keys", tile.keys);
  return tile;
}

AttentionBlocking AttentionBlocking::for_query_gradient(const Attention& problem, const Target& target) {
  const Shape& q = problem.q.shape;
  Blocking tile = gradient_tiles(problem, q[2], is_half(problem.q.dtype) ? 1 : 2, target);
  tile.grid = {q[0] * q[1], ceil_div(q[2], tile.rows), ceil_div(q[3], tile.width)};
  return tile;
}

AttentionBlocking AttentionBlocking::for_key_gradient(const Attention& problem, const Target& target) {
  const Shape& k = problem.k.shape;
  Blocking tile = gradient_tiles(problem, k[2], 2, target);
  std::swap(tile.rows, tile.keys);
  tile.grid = {k[0] * k[1], ceil_div(k[2], tile.keys), ceil_div(std::max(k[3], problem.v.shape[3]), tile.width)};
  // Under a causal mask the longest block does twice the mean work, so a compute unit needs about two.
  const std::int64_t group = problem.q.shape[1] / k[1];
  const std::int64_t blocks = tile.grid.x * tile.grid.y * tile.grid.z;
  const auto are_few = [&] { return 2 * blocks * tile.splits < std::int64_t{3} * summing_units(target); };
  while (tile.splits < group && (group % tile.splits != 0 || are_few())) ++tile.splits;
  tile.grid.x *= tile.splits;
  return tile;
}

}  // namespace tegula::kernels
