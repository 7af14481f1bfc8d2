#include "kernels/attention.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/attention_scores.h"
#include "kernels/attention_tiles.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"

namespace tegula::kernels {
namespace {

using namespace lang;
using namespace scores;

// The columns of a split's row in `Attention::partial`. Its sums start on a whole vector.
constexpr int top_column = 0, total_column = 1, first_sum_column = 4;

/// The rows of one block: a run of one head's queries, or of those of all heads that share keys.
struct Rows {
  Tile batch, head, key_head;
  Tile start;        // Where to load and store: a scalar, or a position for each row.
  Tile query;        // [rows, 1]
  Tile first, last;  // Bounds of `query`.

  std::vector<Tile> at(const Tile& column) const { return {batch, head, start, column}; }
};

Rows find_rows(const Attention& problem, const AttentionBlocking& tile, const Place& place) {
  const Tile queries = index_parameter(problem.q.shape[2]);
  const Tile group = index_parameter(problem.q.shape[1] / problem.keys.heads);
  const Tile heads = index_parameter(tile.packed ? problem.keys.heads : problem.q.shape[1]);
  const Tile batch = place.head / heads;
  const Tile head = place.head % heads;
  const Tile first = place.run * tile.rows;
  const Tile row = first + iota({tile.rows, 1}, 0);
  if (!tile.packed) return {batch, head, head / group, first, row, first, first + (tile.rows - 1)};
  // The heads of a query are neighbours, so that a run of rows needs few keys under a causal mask too.
  const Tile query = row / group;
  const Tile last = minimum((first + (tile.rows - 1)) / group, queries - 1);
  return {batch, head * group + row % group, head, query, query, first / group, last};
}

/// The result, from the largest score of each row, the total of its weights, and its weighted sum of values.
Tile normalize(const Attention& problem, const Tile& batch, const Tile& head, const Tile& top, const Tile& total,
               const Tile& accumulator) {
  const Tile all = problem.sinks ? total + sink_weight(problem, batch, head, base_of(top)) : total;
  return unless_keyless(total, accumulator * reciprocal_or_zero(all));
}

void attend(const Attention& problem, const AttentionBlocking& tile, const Place& place) {
  const Dtype dtype = problem.q.dtype;
  const Dtype wide = ir::accumulator_dtype(dtype);
  const Rows rows = find_rows(problem, tile, place);
  const Tile splits = tile.splits == 1 ? Tile(1) : index_parameter(tile.splits);
  const Tile split = place.part % splits;
  const Tile column = tile.grid.z == tile.splits ? Tile(0) : place.part / splits * tile.width;
  const Tile length = key_count(problem, rows.batch);
  const bool narrows = problem.key_length && !tile.ends_at_length;
  const KeyReader reader = problem.keys.open(rows.batch, rows.key_head, narrows ? std::optional(length) : std::nullopt);
  const Band band(problem, length);
  const auto own = [&](const Tile& first, std::int64_t count) {
    return load(input(problem.q), rows.at(first), {tile.rows, count});
  };
  const HeldRows queries(own, problem.keys.dim, tile.depth);

  const std::vector<Span> spans = spans_of(tile.width);
  RunningSoftmax softmax(problem, tile.rows, tile.compute_bound);
  std::vector<Tile> accumulators;
  accumulators.reserve(spans.size());
  for (const Span span : spans) accumulators.push_back(zeros({tile.rows, span.count}, wide));

  // The splits take turns, so that together they read one run of memory.
  const Tile begin = (band.first_key(rows.first) / tile.keys + split) * tile.keys, end = band.end_of_keys(rows.last);
  const Tile stride = splits * tile.keys;
  const auto read_operands = [&](const Tile& key) {
    return read_score_operands(problem, [&](const Operand& x) {
      return load(input(x), rows.at(key), {x.strides[2] == 0 && !tile.packed ? 1 : tile.rows, tile.keys});
    });
  };
  ScoreOperands ahead = tile.compute_bound ? read_operands(begin) : ScoreOperands();
  reader.check(band.first_key(rows.first), where(split == 0, end, 0));
  for (const Tile start : range(begin, end, stride)) {
    const Tile key = tile.ends_at_length ? minimum(start, length - tile.keys) : start;
    // Read first, so that the values travel while the scores are worked on.
    std::vector<Tile> values;
    values.reserve(spans.size());
    for (const Span span : spans) values.push_back(reader.values(key, column + span.first, {tile.keys, span.count}));
    const auto keys = [&](const Tile& first, std::int64_t count) {
      return reader.keys(key, first, {tile.keys, count});
    };
    const Tile products = queries.times(keys, zeros({tile.rows, tile.keys}, wide));
    Tile scores = score(problem, products, tile.compute_bound ? ahead : read_operands(key)).values;
    if (tile.compute_bound) std::ranges::copy(read_operands(key + stride), ahead.begin());
    const auto is_new = [&](const Tile& first) { return tile.ends_at_length ? first >= start : Tile(true); };
    if_(!(is_new(key) && band.covers(key, key + (tile.keys - 1), rows.first, rows.last)), [&] {
      const Tile each = key + iota({1, tile.keys}, 1);
      scores = where(is_new(each) && band.holds(each, rows.query), scores, minus_infinity);
    });

    const auto [weights, shrink] = softmax.add(scores);
    const Tile rounded = astype(weights, dtype);
    for (std::size_t i = 0; i < spans.size(); ++i) accumulators[i] = dot(rounded, values[i], accumulators[i] * shrink);
  }

  // The result is a ratio of two sums, so what they are measured from matters only to a sink or to another split.
  const auto measured = [&](const Tile& sum) {
    return problem.partial || problem.sinks ? softmax.measured_from_top(sum) : sum;
  };
  const Tile& top = softmax.top();
  const Tile total = measured(softmax.total());
  if (problem.partial) {
    store(output(*problem.partial)[split], rows.at(0), where(iota({1, 2}, 1) == top_column, top, total),
          {.mask = column == 0});
  }
  for (std::size_t i = 0; i < spans.size(); ++i) {
    const Tile first = column + spans[i].first;
    if (problem.partial) {
      store(output(*problem.partial)[split], rows.at(first_sum_column + first), measured(accumulators[i]));
    } else {
      store(output(problem.out), rows.at(first),
            normalize(problem, rows.batch, rows.head, top, total, measured(accumulators[i])));
    }
  }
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
  hint(tile.hints);
  hint({.prefetch = is_skinny(problem.q.shape[2])});
  return for_each_place(tile, [&](const Place& place) { attend(problem, tile, place); });
}

Grid merge_attention(const Attention& problem) {
  // With few rows the time is all latency, so a block is small: one warp, which meets no barrier, where the splits are
  // few enough. With many it takes more columns, and then more heads.
  const Shape& shape = problem.out.shape;
  const std::int64_t splits = std::max<std::int64_t>(ceil_pow2(problem.partial->shape[0]), 8);
  std::int64_t width = 16, heads = 1;
  const auto grid = [&] { return Grid{shape[0] * ceil_div(shape[1], heads), shape[2], ceil_div(shape[3], width)}; };
  while (grid().x * grid().y * grid().z > std::int64_t{4} * target().compute_units &&
         splits * heads * width < 2 * target().tile_elements() && (width < shape[3] || heads < shape[1])) {
    (width < shape[3] ? width : heads) *= 2;
  }
  const std::int64_t threads = std::max<std::int64_t>({splits, splits * heads * width / 32, 32});
  hint({.threads = std::min(static_cast<int>(threads), target().max_threads)});

  const View partial = input(regroup(*problem.partial, {{1}, {3}, {0}, {2}, {4}}));
  const View out = output(regroup(problem.out, {{0}, {2}, {1}, {3}}));
  const Tile runs = index_parameter(ceil_div(shape[1], heads));
  const Tile batch = block_id(0) / runs, head = block_id(0) % runs * heads;
  const Tile query = block_id(1), column = block_id(2) * width;
  const auto read = [&](const Tile& first, std::int64_t columns, double fill = 0) {
    return load(partial, {batch, query, 0, head, first}, {splits, heads, columns}, {.fill = fill});
  };

  const Tile tops = read(top_column, 1, minus_infinity);
  const Tile totals = read(total_column, 1);
  const Tile parts = read(first_sum_column + column, width);
  const Tile top = max(tops, {.axis = 0});
  const Tile weights = weigh(problem, tops - base_of(top));
  const Tile total = sum(weights * totals, {.axis = 0});
  const Tile sums = sum(weights * parts, {.axis = 0});
  store(out, {batch, query, head, column}, normalize(problem, batch, head + iota({heads, 1}, 0), top, total, sums));
  return grid();
}

}  // namespace tegula::kernels
