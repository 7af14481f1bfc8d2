#include "kernels/attention.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/attention_scores.h"
#include "kernels/blocking.h"
#include "kernels/schedule/attention.h"

namespace tegula::kernels {
namespace {

using namespace lang;
using namespace scores;

// The columns of a split's row in `Attention::partial`. Its sums start on a whole vector.
constexpr int top_column = 0, total_column = 1, first_sum_column = 4;

/// A place in `AttentionBlocking::grid`.
struct Place {
  Tile head, run, part;
};

/// Calls `work` for the block's places, and gives the grid to launch. Under a causal mask the last runs of rows take
/// longest, so they start first.
Grid for_each_place(const AttentionBlocking& tile, const std::function<void(const Place&)>& work) {
  const Grid& grid = tile.grid;
  if (tile.persistent_blocks == 0) {
    const Tile run = tile.packed ? block_id(1) : grid_size(1) - 1 - block_id(1);
    work(tile.sections == 1 ? Place{block_id(0), run, block_id(2)}
                            : Place{block_id(2) * grid_size(0) + block_id(0), run, 0});
    return {grid.x / tile.sections, grid.y, grid.z * tile.sections};
  }
  const std::int64_t shares = tile.paired ? ceil_div(grid.y, 2) : grid.y;
  const Tile runs = index_parameter(grid.y), shares_a_head = index_parameter(shares);
  for (const Tile share : range(block_id(0), index_parameter(grid.x * shares), grid_size(0))) {
    const Tile head = share / shares_a_head, near = share % shares_a_head, far = runs - 1 - near;
    if (tile.paired) {
      for (const Tile run : range(near, far + 1, maximum(far - near, 1))) work({head, runs - 1 - run, 0});
    } else {
      work({head, far, 0});
    }
  }
  return {tile.persistent_blocks};
}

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
  const Tile query = where(row < group * queries, row % queries, queries);
  return {batch, head * group + row / queries, head, query, query, 0, queries - 1};
}

/// Columns that are one tile.
struct Span {
  std::int64_t first, count;
};

/// One for each bit of `extent`, the widest first.
std::vector<Span> spans_of(std::int64_t extent) {
  std::vector<Span> spans;
  for (std::int64_t first = 0; first < extent; first += spans.back().count) {
    spans.push_back({first, floor_pow2(extent - first)});
  }
  return spans;
}

/// A block's queries. They stay on chip if it takes them whole.
class Queries {
 public:
  Queries(const Attention& problem, const AttentionBlocking& tile, const Rows& rows)
      : q_(input(problem.q)), tile_(tile), rows_(rows) {
    if (problem.keys.dim > tile.depth) return;
    for (const Span span : spans_of(tile.depth)) held_.emplace_back(span, part(span.first, span.count));
  }

  /// Their products with the keys of one step.
  Tile times(const KeyReader::Load& keys, const Tile& key) const {
    Tile products = zeros({tile_.rows, tile_.keys}, ir::accumulator_dtype(q_.dtype()));
    const auto add = [&](const Tile& queries, const Tile& column) {
      products = dot(queries, transpose(keys(key, column, {tile_.keys, queries.shape(1)})), products);
    };
    for (const auto& [span, queries] : held_) add(queries, span.first);
    if (held_.empty()) {
      for (const Tile column : range(0, q_.shape(3), tile_.depth)) add(part(column, tile_.depth), column);
    }
    return products;
  }

 private:
  Tile part(const Tile& column, std::int64_t count) const { return load(q_, rows_.at(column), {tile_.rows, count}); }

  View q_;
  const AttentionBlocking& tile_;
  const Rows& rows_;
  std::vector<std::pair<Span, Tile>> held_;
};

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
  const Queries queries(problem, tile, rows);

  const std::vector<Span> spans = spans_of(tile.width);
  RunningSoftmax softmax(problem, tile.rows, tile.compute_bound);
  std::vector<Tile> accumulators;
  accumulators.reserve(spans.size());
  for (const Span span : spans) accumulators.push_back(zeros({tile.rows, span.count}, wide));

  // The splits take turns, so that together they read one run of memory.
  const Tile lead = tile.ends_at_length ? (tile.keys - length % tile.keys) % tile.keys : Tile(0);
  const Tile begin = ((band.first_key(rows.first) + lead) / tile.keys + split) * tile.keys - lead;
  const Tile stride = splits * tile.keys;
  const auto read_operands = [&](const Tile& key) {
    return read_score_operands(problem, [&](const Operand& x) {
      return load(input(x), rows.at(key), {x.strides[2] == 0 && !tile.packed ? 1 : tile.rows, tile.keys});
    });
  };
  ScoreOperands ahead = tile.compute_bound ? read_operands(begin) : ScoreOperands();
  for (const Tile key : range(begin, band.end_of_keys(rows.last), stride)) {
    // Read first, so that the values travel while the scores are worked on.
    std::vector<Tile> values;
    values.reserve(spans.size());
    for (const Span span : spans) values.push_back(reader.values(key, column + span.first, {tile.keys, span.count}));
    const Tile products = queries.times(reader.keys, key);
    Tile scores = score(problem, products, tile.compute_bound ? ahead : read_operands(key)).values;
    if (tile.compute_bound) std::ranges::copy(read_operands(key + stride), ahead.begin());
    const auto exists = [&](const Tile& first) { return tile.ends_at_length ? first >= 0 : Tile(true); };
    if_(!(exists(key) && band.covers(key, key + (tile.keys - 1), rows.first, rows.last)), [&] {
      const Tile each = key + iota({1, tile.keys}, 1);
      scores = where(exists(each) && band.holds(each, rows.query), scores, minus_infinity);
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
