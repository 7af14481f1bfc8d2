#include <algorithm>

#include "core/extent.h"
#include "kernels/attention_gradient.h"
#include "kernels/attention_scores.h"

namespace tegula::kernels {
namespace {

using namespace lang;
using namespace scores;

constexpr std::int64_t columns = 32;
// Models hide keys with finite biases too. One that is lowered by this much has no weight beside any other.
constexpr double hiding_bias = -1000;

/// [count, 1]: whether the score functions leave each key to some query of the heads that share it.
Tile is_seen(const Attention& problem, const Band& band, const Tile& batch, const Tile& key_head, const Tile& key,
             std::int64_t count) {
  constexpr std::int64_t rows = 32;
  const auto varies_along = [&](int axis) {
    return std::ranges::any_of(problem.score_functions,
                               [&](const ScoreFunction& f) { return f.operand && f.operand->strides[axis] != 0; });
  };
  const Tile group = index_parameter(problem.q.shape[1] / problem.keys.heads);
  const Tile queries = index_parameter(problem.q.shape[2]);
  Tile best = full({rows, count}, minus_infinity, problem.q.dtype);
  for (const Tile head : range(key_head * group, key_head * group + (varies_along(1) ? group : Tile(1)))) {
    for (const Tile first : range(0, varies_along(2) ? queries : Tile(1), rows)) {
      const auto read = [&](const Operand& x) { return load(input(x), {batch, head, first, key}, {rows, count}); };
      const Tile query = first + iota({rows, 1}, 0);
      const Tile counts =
          varies_along(2) ? query < queries && band.holds(key + iota({1, count}, 1), query) : query == 0;
      best = where(
          counts,
          maximum(best, score(problem, zeros({rows, count}, best.dtype()), read_score_operands(problem, read)).values),
          best);
    }
  }
  return expand_dims(max(best, {.axis = 0}) > hiding_bias, 1);
}

}  // namespace

Shape centred_keys_shape(const Attention& problem) {
  const KeySource& keys = problem.keys;
  return {problem.q.shape[0], keys.heads, keys.count + 1, keys.dim + keys.value_dim};
}

// No element that counts grows by this, so it never costs digits. Those that count are finite, and seen by some query.
Grid centre_keys(const Attention& problem, const Operand& centred) {
  const std::int64_t count = std::max<std::int64_t>(target().tile_elements() / columns, 1);
  const Shape& shape = centred.shape;
  const Tile heads = index_parameter(shape[1]);
  const Tile batch = block_id(0) / heads;
  const Tile head = block_id(0) % heads;
  const Tile dim = index_parameter(problem.keys.dim);
  const Tile length = key_count(problem, batch);
  const Band band(problem, length);
  const Tile column = block_id(1) * columns;
  const Tile is_key = column + iota({1, columns}, 1) < dim;
  const KeyReader reader = problem.keys.open(batch, head, length);
  const auto read = [&](const Tile& key) {
    return where(is_key, reader.keys(key, column, {count, columns}),
                 reader.values(key, column - dim, {count, columns}));
  };

  Tile least = full({count, columns}, -minus_infinity, problem.q.dtype);
  Tile most = full({count, columns}, minus_infinity, problem.q.dtype);
  for (const Tile key : range(band.first_key(0), length, count)) {
    const Tile x = read(key);
    Tile counts = isfinite(x) && key + iota({count, 1}, 0) < length;
    if (has_score_operand(problem)) counts = counts && is_seen(problem, band, batch, head, key, count);
    least = where(counts, minimum(least, x), least);
    most = where(counts, maximum(most, x), most);
  }
  const Tile low = min(least, {.axis = 0, .keepdims = true}), high = max(most, {.axis = 0, .keepdims = true});
  Tile centre = where(low <= high, minimum(maximum(low, 0), high), 0);
  if (!ignores_key_shift(problem)) centre = where(is_key, 0, centre);

  // Beyond the length `read` gives zeros, which makes the last row.
  for (const Tile key : range(0, index_parameter(shape[2]), count))
    store(output(centred), {batch, head, key, column}, read(key) - centre);
  return {shape[0] * shape[1], ceil_div(shape[3], columns)};
}

}  // namespace tegula::kernels
