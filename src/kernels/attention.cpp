#include "kernels/attention.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/attention_blocking.h"
#include "kernels/attention_scores.h"
#include "kernels/blocking.h"

namespace tegula::kernels {
namespace {

using namespace lang;
using namespace scores;

// The columns of a split's row in `Attention::partial`. Its sums start on a whole vector.
constexpr int top_column = 0, total_column = 1, first_sum_column = 4;

/// The rows of one block: a run of one head's queries or, when queries are few, those of all heads that share keys.
struct Rows {
  Tile batch, head, key_head;
  Tile start;        // Where to load and store: a scalar, or a position for each row.
  Tile query;        // [rows, 1]
  Tile first, last;  // Bounds of `query`.
};

Rows find_rows(const Attention& problem, const AttentionBlocking& tile) {
  const Tile queries = index_parameter(problem.q.shape[2]);
  const Tile group = index_parameter(problem.q.shape[1] / problem.k.shape[1]);
  const Tile heads = index_parameter(tile.packed ? problem.k.shape[1] : problem.q.shape[1]);
  const Tile batch = block_id(0) / heads;
  const Tile head = block_id(0) % heads;
  const Tile row = iota({tile.rows, 1}, 0);
  if (tile.packed) {
    const Tile place = block_id(1) * tile.rows + row;
    const Tile query = where(place < group * queries, place % queries, queries);
    return {batch, head * group + place / queries, head, query, query, 0, queries - 1};
  }
  // Under a causal mask the last queries take longest, so they start first.
  const Tile first = (grid_size(1) - 1 - block_id(1)) * tile.rows;
  return {batch, head, head / group, first, first + row, first, first + (tile.rows - 1)};
}

/// The result, from the largest score of each row, the total of its weights, and its weighted sum of values.
Tile normalize(const Attention& problem, const Tile& batch, const Tile& head, const Tile& top, const Tile& total,
               const Tile& accumulator) {
  const Tile all = problem.sinks ? total + sink_weight(problem, batch, head, base_of(top)) : total;
  return unless_keyless(total, accumulator * reciprocal_or_zero(all));
}

}  // namespace

std::optional<Shape> partial_attention_shape(const Attention& problem, const Target& target) {
  const std::int64_t splits = AttentionBlocking::choose(problem, target).splits;
  if (splits == 1) return {};
  const Shape& out = problem.out.shape;
  return Shape{splits, out[0], out[1], out[2], first_sum_column + out[3]};
}

Grid attention(const Attention& problem) {
  const AttentionBlocking tile = AttentionBlocking::choose(problem, target());
  const Dtype dtype = problem.q.dtype;
  const Dtype wide = accumulator_dtype(dtype);
  hint(tile.hints);
  hint({.prefetch = is_thin(problem.q.shape[2])});

  const Rows rows = find_rows(problem, tile);
  const Tile splits = tile.splits == 1 ? Tile(1) : index_parameter(tile.splits);
  const Tile split = block_id(2) % splits;
  const Tile column = tile.grid.z == tile.splits ? Tile(0) : block_id(2) / splits * tile.width;
  const View q = input(problem.q);
  View k = input(problem.k)[rows.batch][rows.key_head];
  View v = input(problem.v)[rows.batch][rows.key_head];
  const Tile length = key_count(problem, rows.batch, k.shape(0));
  if (problem.key_length) {
    k = k.narrow(0, 0, length);
    v = v.narrow(0, 0, length);
  }
  const Band band(problem, length);
  const auto at = [&](const Tile& last) { return std::vector<Tile>{rows.batch, rows.head, rows.start, last}; };

  const Tile whole_query = load(q, at(0), {tile.rows, tile.depth});
  const bool one_product = problem.q.shape[3] <= tile.depth;
  const auto products = [&](const Tile& key) {
    const auto keys = [&](const Tile& d) { return transpose(load(k, {key, d}, {tile.keys, tile.depth})); };
    if (one_product) return dot(whole_query, keys(0));
    Tile scores = zeros({tile.rows, tile.keys}, wide);
    for (const Tile d : range(0, q.shape(3), tile.depth)) {
      scores = dot(load(q, at(d), {tile.rows, tile.depth}), keys(d), scores);
    }
    return scores;
  };

  Tile top = full({tile.rows, 1}, minus_infinity, wide);
  Tile total = zeros({tile.rows, 1}, wide);
  Tile sums = zeros({tile.rows, tile.width}, wide);
  // The splits take turns, so that together they read one run of memory.
  const Tile begin = (band.first_key(rows.first) / tile.keys + split) * tile.keys;
  for (const Tile key : range(begin, band.end_of_keys(rows.last), splits * tile.keys)) {
    // Read first, so that the values travel while the scores are worked on.
    const Tile values = load(v, {key, column}, {tile.keys, tile.width});
    const auto read = [&](const Operand& x) { return load(input(x), at(key), {tile.rows, tile.keys}); };
    Tile scores = score(problem, products(key), read).values;
    if_(!band.covers(key, key + (tile.keys - 1), rows.first, rows.last),
        [&] { scores = where(band.holds(key + iota({1, tile.keys}, 1), rows.query), scores, minus_infinity); });

    const Tile new_top = maximum(top, max(scores, {.axis = 1, .keepdims = true}));
    const Tile weights = weigh(problem, scores - base_of(new_top));
    const Tile shrink = weigh(problem, top - base_of(new_top));
    top = new_top;
    total = total * shrink + sum(weights, {.axis = 1, .keepdims = true});
    sums = dot(astype(weights, dtype), values, sums * shrink);
  }

  if (problem.partial) {
    const View partial = output(*problem.partial)[split];
    store(partial, at(0), where(iota({1, 2}, 1) == top_column, top, total), {.mask = column == 0});
    store(partial, at(first_sum_column + column), sums);
  } else {
    store(output(problem.out), at(column), normalize(problem, rows.batch, rows.head, top, total, sums));
  }
  return tile.grid;
}

Grid merge_attention(const Attention& problem) {
  // The time is all latency, so a block is small: one warp, which meets no barrier, where the splits are few enough.
  constexpr int width = 16;
  const std::int64_t splits = std::max<std::int64_t>(ceil_pow2(problem.partial->shape[0]), 8);
  hint({.threads = std::min(std::max(static_cast<int>(splits), 32), target().max_threads)});
  Operand by_query = *problem.partial;
  for (Shape* axes : {&by_query.shape, &by_query.strides})
    std::rotate(axes->begin(), axes->begin() + 1, axes->end() - 1);
  const View partial = input(by_query);
  const View out = output(problem.out);
  const Tile batch = block_id(0) / out.shape(1);
  const Tile head = block_id(0) % out.shape(1);
  const Tile query = block_id(1);
  const Tile column = block_id(2) * width;
  const auto read = [&](const Tile& first, std::int64_t columns, double fill = 0) {
    return load(partial, {batch, head, query, 0, first}, {splits, columns}, {.fill = fill});
  };

  const Tile tops = read(top_column, 1, minus_infinity);
  const Tile totals = read(total_column, 1);
  const Tile parts = read(first_sum_column + column, width);
  const Tile top = max(tops);
  const Tile weights = weigh(problem, tops - base_of(top));
  const Tile total = sum(weights * totals);
  const Tile sums = sum(weights * parts, {.axis = 0});
  store(out, {batch, head, query, column}, normalize(problem, batch, head, top, total, sums));
  const Shape& shape = problem.out.shape;
  return {shape[0] * shape[1], shape[2], ceil_div(shape[3], width)};
}

}  // namespace tegula::kernels
