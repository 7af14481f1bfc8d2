// Keys and values that lie far from zero: how the derivative finds them, and their offsets.
#include <algorithm>

#include "core/extent.h"
#include "kernels/attention_gradient.h"
#include "kernels/attention_scores.h"

namespace tegula::kernels {
namespace {

using namespace lang;
using namespace scores;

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

constexpr std::int64_t keys_a_run = 64;

/// Of a run of keys. An offset is the squared norm of the mean over the variance, times the count.
enum Measure : std::uint8_t { seen_count, key_offset, value_offset, measure_count };

/// The harmonic mean of how many keys the queries see, since the squared norm of a gradient falls with that number.
double typical_key_count(const Attention& problem) {
  const std::int64_t queries = problem.q.shape[2], keys = problem.keys.count;
  const std::int64_t left = std::min(problem.left.value_or(keys), keys);
  const std::int64_t right = std::min(problem.right.value_or(queries), queries);
  double reciprocals = 0;
  for (std::int64_t aligned = keys - queries; aligned < keys; ++aligned) {
    const std::int64_t seen = std::min(aligned + right + 1, keys) - std::max<std::int64_t>(aligned - left, 0);
    if (seen > 1) reciprocals += 1 / static_cast<double>(seen);
  }
  return reciprocals > 0 ? static_cast<double>(queries) / reciprocals : 1;
}

/// Sums over a run of rows, which come some columns at a time.
struct Moments {
  Tile squares = zeros({}, float32), squared_sums = zeros({}, float32);

  void add(const Tile& rows, const Tile& counts) {
    const Tile x = where(counts && isfinite(rows), astype(rows, float32), 0);
    const Tile sums = sum(x, {.axis = 0});
    squares += sum(x * x);
    squared_sums += sum(sums * sums);
  }

  /// Without the share that the noise has in the mean of `count` rows.
  Tile offset(const Tile& count) const {
    return where(count < 2 || squares == 0, 0,
                 count * (squared_sums - squares) / maximum(count * squares - squared_sums, 0));
  }
};

}  // namespace

Shape offsets_shape(const Attention& problem) {
  return {problem.q.shape[0], problem.keys.heads, measure_count, ceil_div(problem.keys.count, keys_a_run)};
}

Grid measure_offsets(const Attention& problem, const Operand& offsets) {
  const std::int64_t dim = std::max(problem.keys.dim, problem.keys.value_dim);
  const std::int64_t width = std::clamp<std::int64_t>(
      (target().hides_latency() ? 4 : 1) * target().tile_elements() / keys_a_run, 1, ceil_pow2(dim));
  const Shape& shape = offsets.shape;
  const Tile heads = index_parameter(shape[1]);
  const Tile batch = block_id(0) / heads;
  const Tile head = block_id(0) % heads;
  const Tile key = block_id(1) * keys_a_run;
  const Tile length = key_count(problem, batch);
  const Band band(problem, length);
  const KeyReader reader = problem.keys.open(batch, head, length);
  const Tile each = key + iota({keys_a_run, 1}, 0);
  const Tile counts = each >= band.first_key(0) && each < length;

  Moments keys, values;
  for (const Tile column : range(0, index_parameter(dim), width)) {
    const Tile k = reader.keys(key, column, {keys_a_run, width}), v = reader.values(key, column, {keys_a_run, width});
    keys.add(k, counts);
    values.add(v, counts);
  }
  const auto write = [&](Measure measure, const Tile& value) {
    store(output(offsets), {batch, head, static_cast<int>(measure), block_id(1)}, value);
  };
  const Tile count = sum(astype(counts, float32));
  write(seen_count, count);
  write(key_offset, keys.offset(count));
  write(value_offset, values.offset(count));
  return {shape[0] * shape[1], shape[3]};
}

// The squared error is estimated in roundings. That of each score's cotangent grows with the keys' offset, and that of
// the mean slope with the values'. The second is alike for all keys of a query, so it adds up where the gradient's
// terms cancel, and meets their weighted mean: their offset, and their lean towards the query.
Grid flag_far_heads(const Attention& problem, const Operand& offsets, const Operand& flags) {
  const Tile batch = block_id(0), key_head = block_id(1);
  constexpr std::int64_t runs = 128;
  constexpr double tolerated_roundings = 4, greatest_lean = 0.4;
  // The mean slope is rounded even without an offset, most of all where a few keys have all the weight.
  constexpr double roundings_an_offset = 8;
  const View own = input(offsets)[batch][key_head];
  std::vector totals(measure_count, zeros({runs}, float32));
  for (const Tile run : range(0, own.shape(1), runs)) {
    for (int measure = 0; measure < measure_count; ++measure) totals[measure] += load(own, {measure, run}, {runs});
  }
  const Tile count = maximum(sum(totals[seen_count]), 1);
  const auto mean_of = [&](Measure measure) {
    const Tile total = sum(totals[measure]);
    return where(total < 0, 0, total / count);
  };
  const Tile keys = mean_of(key_offset), values = mean_of(value_offset);
  const Tile lean = parameter(greatest_lean / static_cast<double>(problem.keys.dim), float32);
  const Tile error =
      roundings_an_offset * (keys + values) + parameter(typical_key_count(problem), float32) * values * (keys + lean);
  // Rows without any spread may give NaN.
  store(output(flags), {batch, key_head}, astype(!(error <= tolerated_roundings * tolerated_roundings), int32));
  return {flags.shape[0], flags.shape[1]};
}

Shape centres_shape(const Attention& problem) {
  return {problem.q.shape[0], problem.keys.heads, problem.keys.dim + problem.keys.value_dim};
}

// A centre is the point nearest to zero between the quartiles of its column. So outliers do not move it, and at least
// three quarters of the elements do not grow by it. Those that count are finite, and seen by some query. Zeros are
// taken for padding, and do not count, where they are the minority.
Grid find_centres(const Attention& problem, const Operand& centres) {
  constexpr std::int64_t count = 64;
  constexpr double none = -minus_infinity;
  const std::int64_t columns = std::clamp<std::int64_t>(target().tile_elements() / count, 1, 32);
  const Shape& shape = centres.shape;
  const Tile heads = index_parameter(shape[1]);
  const Tile batch = block_id(0) / heads;
  const Tile head = block_id(0) % heads;
  const Tile dim = index_parameter(problem.keys.dim);
  const Tile length = key_count(problem, batch);
  const Band band(problem, length);
  const Tile column = block_id(1) * columns;
  const Tile is_key = column + iota({1, columns}, 1) < dim;
  const KeyReader reader = problem.keys.open(batch, head, length);

  // Each row of the sample is the last that counts before a place of its own, or failing that the first after it.
  const Tile first = band.first_key(0), row = iota({count, 1}, 0);
  const Tile place = first + (length - first) / count * row;
  Tile sample = full({count, columns}, none, problem.q.dtype);
  for (const Tile key : range(first, length, count)) {
    const Tile x =
        where(is_key, reader.keys(key, column, {count, columns}), reader.values(key, column - dim, {count, columns}));
    Tile counts = isfinite(x) && key + row < length;
    if (has_score_operand(problem)) counts = counts && is_seen(problem, band, batch, head, key, count);
    sample = where(counts && (key <= place || sample == none), x, sample);
  }

  const ReduceOptions down{.axis = 0, .keepdims = true};
  const Tile counts = sample != none && sample != 0;
  const Tile size = sum(astype(counts, int32), down), trimmed = (size + 1) / 4;
  const Tile sorted = sort({where(counts, sample, none)}, {.axis = 0}).front();
  const auto ranked = [&](const Tile& rank) { return sum(where(row == rank, sorted, 0), down); };
  const Tile nearest = minimum(maximum(ranked(trimmed), 0), ranked(size - 1 - trimmed));
  Tile centre = where(size > sum(astype(sample == 0, int32), down), nearest, 0);
  if (!ignores_key_shift(problem)) centre = where(is_key, 0, centre);
  store(output(centres), {batch, head, column}, reshape(centre, {columns}));
  return {shape[0] * shape[1], ceil_div(shape[2], columns)};
}

}  // namespace tegula::kernels
