#include "kernels/attention_gradient.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/attention_scores.h"
#include "kernels/attention_tiles.h"
#include "kernels/schedule/attention_gradient.h"

namespace tegula::kernels {
namespace {

using namespace lang;
using namespace scores;

constexpr ReduceOptions along_rows{.axis = 1, .keepdims = true};

/// `count` columns of `x` from `first` on.
View columns_of(const View& x, std::int64_t first, std::int64_t count) {
  const auto size = [&](std::int64_t columns) {
    const std::int64_t vector = 16 / itemsize(x.dtype());
    return columns % vector == 0 ? assume_multiple(index_parameter(columns), vector) : index_parameter(columns);
  };
  return x.narrow(-1, size(first), size(count));
}

/// One head's rows of an operand.
struct Matrix {
  View view;
  std::int64_t length;         ///< Of a row.
  std::optional<View> centre;  ///< Is taken from each row.

  /// The columns of `x` start at `first` if it is among those that are `joined`.
  Matrix(const Operand& x, const std::optional<Operand>& joined, std::int64_t first, const Tile& batch,
         const Tile& head)
      : view(joined ? columns_of(input(*joined)[batch][head], first, x.shape[3]) : input(x)[batch][head]),
        length(x.shape[3]) {}

  Columns rows(const Tile& first, std::int64_t count) const {
    return [=, *this](const Tile& column, std::int64_t width) {
      const Tile plain = load(view, {first, column}, {count, width});
      return centre ? plain - load(*centre, {column}, {width}) : plain;
    };
  }
  HeldRows hold(const Tile& first, std::int64_t count, const AttentionBlocking& tile) const {
    return {rows(first, count), length, columns_taken(length, tile.depth)};
  }
};

/// The queries of one head, and the cotangents of their results.
struct Queries {
  Matrix q, d_out;

  Queries(const AttentionGradient& problem, const Tile& batch, const Tile& head)
      : q(problem.forward.q, problem.joined_queries, 0, batch, head),
        d_out(problem.d_out, problem.joined_queries, q.length, batch, head) {}
};

/// The keys and values of one head, as far as they may be read.
struct Keys {
  Matrix k, v;
  Tile length;
  Band band;

  Keys(const AttentionGradient& problem, const Tile& batch, const Tile& key_head)
      : k(problem.k, problem.joined_keys, 0, batch, key_head),
        v(problem.v, problem.joined_keys, k.length, batch, key_head),
        length(key_count(problem.forward, batch)),
        band(problem.forward, length) {
    for (Matrix* x : {&k, &v}) {
      if (problem.centres) {
        x->centre = problem.joined_keys
                        ? x->view[x->view.shape(0) - 1]
                        : columns_of(input(*problem.centres)[batch][key_head], x == &k ? 0 : k.length, x->length);
      }
      if (problem.forward.key_length || problem.joined_keys) x->view = x->view.narrow(0, 0, length);
    }
  }
};

/// A block's part of a gradient, in as many tiles as its width takes.
struct Accumulator {
  Tile column;
  std::vector<Span> spans;
  std::vector<Tile> tiles;

  Accumulator(std::int64_t rows, const Matrix& of, const AttentionBlocking& tile, const Place& place)
      // A constant where it can be, so that a tile that two products read is loaded once.
      : column(tile.grid.z == 1 ? Tile(0) : place.part * tile.width),
        spans(spans_of(columns_taken(of.length, tile.width))) {
    for (const Span span : spans) tiles.push_back(zeros({rows, span.count}, ir::accumulator_dtype(of.view.dtype())));
  }

  void add(const Tile& left, const Columns& right, const std::optional<Tile>& shrink = {}) {
    for (std::size_t i = 0; i < spans.size(); ++i)
      tiles[i] = dot(left, right(first(i), spans[i].count), shrink ? tiles[i] * *shrink : tiles[i]);
  }
  Tile first(std::size_t span) const { return column + spans[span].first; }
};

/// Whether `base_score` is raised until the weights add up to 1, which spares the other launches a statistic. That
/// rounds no more than the scores do. But a mask may make a row's scores all equal and too large to be raised, and
/// wider dtypes have no digits to spare.
bool has_normal_base(const Attention& problem) { return is_half(problem.q.dtype) && !has_score_operand(problem); }

/// A tile of one head's scores.
struct Patch {
  Tile batch, head, query, key;
  std::int64_t rows, keys;
  bool transposed = false;  ///< Keys are its rows.

  Tile down_queries(const Tile& x) const { return expand_dims(x, transposed ? 0 : 1); }
  Tile down_keys(const Tile& x) const { return expand_dims(x, transposed ? 1 : 0); }

  /// Of the rows that a block holds, with those of `other`.
  Tile products(const HeldRows& held, const Matrix& other) const {
    const Dtype wide = ir::accumulator_dtype(other.view.dtype());
    return transposed ? held.times(other.rows(query, rows), zeros({keys, rows}, wide))
                      : held.times(other.rows(key, keys), zeros({rows, keys}, wide));
  }

  Tile read(const AttentionGradient& problem, Statistic statistic) const {
    const Tile row = load(input(problem.statistics), {batch, head, static_cast<int>(statistic), query}, {1, rows});
    return transposed ? row : transpose(row);
  }

  /// The scores, given the products of its queries and keys.
  Scores scores(const Attention& problem, const Band& band, const Tile& products) const {
    const ScoreOperands operands = read_score_operands(problem, [&](const Operand& x) {
      const Tile own = load(input(x), {batch, head, query, key}, {rows, keys});
      return transposed ? transpose(own) : own;
    });
    Scores scores = score(problem, products, operands);
    if_(!band.covers(key, key + (keys - 1), query, query + (rows - 1)), [&] {
      const Tile seen = band.holds(key + down_keys(iota({keys})), query + down_queries(iota({rows})));
      scores.values = where(seen, scores.values, minus_infinity);
    });
    return scores;
  }

  /// Once the statistics are known.
  Tile weights(const AttentionGradient& problem, const Scores& scores) const {
    const Tile relative = weigh(problem.forward, scores.values - read(problem, base_score));
    return has_normal_base(problem.forward) ? relative : relative * read(problem, inverse_total);
  }

  /// The cotangents of the scores, from those of their `weights`. A mask may hide a NaN from all queries. Without one,
  /// some query sees it, and the gradient is NaN in any case.
  Tile d_scores(const AttentionGradient& problem, const Tile& weights, const Tile& d_weights) const {
    const Tile plain = weights * (d_weights - read(problem, mean_slope));
    return has_score_operand(problem.forward) ? where(weights == 0, 0, plain) : plain;
  }
};

/// From the cotangents of `scores` to those of the scaled products that they were made of.
Tile through(const Scores& scores, const Tile& cotangents) {
  return scores.slopes ? where(cotangents == 0, 0, cotangents * *scores.slopes) : cotangents;
}

Tile group_of(const Attention& problem) { return index_parameter(problem.q.shape[1] / problem.keys.heads); }

/// The product of each of a run of rows with its own of `y`, or with the one row of that.
Tile row_products(const Matrix& x, const Tile& first, const Columns& y, const AttentionBlocking& tile) {
  const Dtype wide = ir::accumulator_dtype(x.view.dtype());
  const std::int64_t width = std::min<std::int64_t>(ceil_pow2(tile.depth), 128);
  Tile products = zeros({tile.rows, 1}, wide);
  for (const Tile column : range(0, index_parameter(x.length), width))
    products += sum(astype(x.rows(first, tile.rows)(column, width), wide) * astype(y(column, width), wide), along_rows);
  return products;
}

/// The sums along rows that tell how much of the weighted keys to take out of the queries' gradient. They are of the
/// cotangents as a product takes them: rounded, they no longer have their sum, and an offset of the keys magnifies what
/// is lost.
class Drift {
 public:
  Drift(std::int64_t rows, Dtype dtype) : dtype_(dtype), total_(zeros({rows, 1}, ir::accumulator_dtype(dtype))) {}

  /// The total of the scores' cotangents, which would be 0 with the right mean and no sink.
  const Tile& total() const { return total_; }

  /// Score functions with slopes part the sum that the mean needs from the one that rounding changes.
  void expect_slopes() { sloped_.emplace(total_, total_, total_); }

  void add(const Scores& scores, const Tile& weights, const Tile& d_scores, const Tile& shrink) {
    const auto rounded = [&](const Tile& x) { return astype(astype(x, dtype_), x.dtype()); };
    const auto add_to = [&](Tile& running, const Tile& x) { running = running * shrink + sum(x, along_rows); };
    add_to(total_, sloped_ ? d_scores : rounded(d_scores));
    if (!sloped_) return;
    add_to(sloped_->excess, rounded(through(scores, d_scores)) - through(scores, d_scores));
    add_to(sloped_->weights, through(scores, weights));
    add_to(sloped_->rounded_weights, rounded(through(scores, weights)));
  }

  /// Of the weighted keys, if the mean slope was too low by `miss`.
  Tile multiple(const Tile& miss) const {
    return sloped_ ? (sloped_->excess + miss * sloped_->weights) * reciprocal_or_zero(sloped_->rounded_weights) : miss;
  }

 private:
  struct Sloped {
    Tile excess, weights, rounded_weights;
  };

  Dtype dtype_;
  Tile total_;
  std::optional<Sloped> sloped_;
};

// The gradient is a weighted mean of keys, as the result is one of values. So it can be rescaled as the largest score
// grows in the same way, and the forward kernel need keep nothing. Far from zero, `d_out · out` has too few digits
// to be more than an estimate of the mean slope. A block that `corrects` takes out at the end what that misses by.
void differentiate_queries(const AttentionGradient& problem, const AttentionBlocking& tile, const Tile& batch,
                           const Tile& head, const Place& place, bool corrects, const Tile& idles, const Operand& d_q) {
  const Attention& forward = problem.forward;
  const Dtype dtype = forward.q.dtype;
  const Tile query = place.run * tile.rows;
  const Keys keys(problem, batch, head / group_of(forward));
  const Queries own(problem, batch, head);
  const HeldRows queries = own.q.hold(query, tile.rows, tile), cotangents = own.d_out.hold(query, tile.rows, tile);
  Matrix out(forward.out, problem.joined_queries, own.q.length + own.d_out.length, batch, head);
  const auto mean_of = [&](const Matrix& x) { return row_products(own.d_out, query, x.rows(query, tile.rows), tile); };
  const Tile plain_mean = mean_of(out);
  out.centre = keys.v.centre;
  const Tile mean = out.centre ? mean_of(out) : plain_mean;

  RunningSoftmax softmax(forward, tile.rows, tile.compute_bound);
  Drift drift(tile.rows, dtype);
  if (is_half(dtype) && !ignores_key_shift(forward)) drift.expect_slopes();
  Accumulator gradient(tile.rows, keys.k, tile, place), weighted_keys = gradient;
  const Tile begin = keys.band.first_key(query) / tile.keys * tile.keys;
  for (const Tile key : range(begin, where(idles, begin, keys.band.end_of_keys(query + (tile.rows - 1))), tile.keys)) {
    const Patch patch{batch, head, query, key, tile.rows, tile.keys};
    const Tile products = patch.products(queries, keys.k), d_weights = patch.products(cotangents, keys.v);
    const Scores scores = patch.scores(forward, keys.band, products);
    const auto [weights, shrink] = softmax.add(scores.values, corrects ? std::optional(dtype) : std::nullopt);
    if (corrects) weighted_keys.add(astype(through(scores, weights), dtype), keys.k.rows(key, tile.keys), shrink);
    const Tile d_scores = weights * (d_weights - mean);
    gradient.add(astype(through(scores, d_scores), dtype), keys.k.rows(key, tile.keys), shrink);
    if (corrects) drift.add(scores, weights, d_scores, shrink);
  }

  const Tile base = base_of(softmax.top()), total = softmax.measured_from_top(softmax.total());
  const Tile scale = parameter(forward.scale, total.dtype());
  // A sink's key is zero, which centring moves too.
  const auto sink_key = [&](const Tile& column, std::int64_t width) {
    return -load(*keys.k.centre, {column}, {width});
  };
  Tile sink = zeros({tile.rows, 1}, total.dtype());
  if (forward.sinks) {
    sink =
        sink_weight(forward, batch, head, base,
                    keys.k.centre ? std::optional(row_products(own.q, query, sink_key, tile) * scale) : std::nullopt);
  }
  const Tile inverse = unless_keyless(total, 1 / (total + sink));
  const Tile sink_share = forward.sinks ? unless_keyless(total, 1 / (1 + total / sink)) : sink;
  const Tile normaliser = softmax.measured_from_top(inverse);
  const Tile miss = corrects ? unless_keyless(total, drift.total() * normaliser - sink_share * plain_mean) : sink * 0;
  const Tile d_sink = unless_keyless(total, -sink_share * (corrects ? plain_mean + miss : plain_mean));
  for (std::size_t i = 0; i < gradient.spans.size(); ++i) {
    Tile part = corrects ? gradient.tiles[i] - drift.multiple(miss) * weighted_keys.tiles[i] : gradient.tiles[i];
    part *= normaliser * scale;
    if (forward.sinks && keys.k.centre) part += d_sink * scale * sink_key(gradient.first(i), part.shape(1));
    store(output(d_q), {batch, head, query, gradient.first(i)}, unless_keyless(total, part));
  }

  const Tile exists = query + iota({tile.rows, 1}, 0) < index_parameter(forward.q.shape[2]);
  const auto write = [&](Statistic statistic, const Tile& value) {
    store(output(problem.statistics)[batch][head][static_cast<int>(statistic)], {query},
          reshape(where(exists, value, 0), {tile.rows}), {.mask = gradient.column == 0});
  };
  if (has_normal_base(forward)) {
    write(base_score, base - log2(inverse) * parameter(1 / exponent_factor(forward), float32));
  } else {
    write(base_score, base);
    write(inverse_total, inverse);
  }
  write(mean_slope, corrects ? mean + miss : mean);
  if (forward.sinks) write(sink_slope, d_sink);
}

// Keys are the rows of every tile here, so the weights are the left operand of both sums just as they stand.
void differentiate_keys(const AttentionGradient& problem, const AttentionBlocking& tile, const Place& place,
                        const std::optional<Operand>& d_k, const std::optional<Operand>& d_v) {
  const Attention& forward = problem.forward;
  const Dtype dtype = forward.q.dtype;
  const Tile splits = index_parameter(tile.splits);
  const Tile heads_a_share = index_parameter(forward.q.shape[1] / forward.keys.heads / tile.splits);
  const Tile shares = index_parameter(forward.keys.heads * tile.splits);
  const Tile batch = place.head / shares, share = place.head % shares, key_head = share / splits;
  // Under a causal mask it is the first keys that take longest.
  const Tile key = (index_parameter(tile.grid.y - 1) - place.run) * tile.keys;
  const Keys keys(problem, batch, key_head);
  const HeldRows own_keys = keys.k.hold(key, tile.keys, tile), own_values = keys.v.hold(key, tile.keys, tile);

  Accumulator key_gradient(tile.keys, keys.k, tile, place), value_gradient(tile.keys, keys.v, tile, place);
  const Tile begin = keys.band.first_query(key) / tile.rows * tile.rows;
  const Tile end = keys.band.end_of_queries(key + (tile.keys - 1), index_parameter(forward.q.shape[2]));
  for (const Tile head : range(share * heads_a_share, (share + 1) * heads_a_share)) {
    const auto [q, d_out] = Queries(problem, batch, head);
    for (const Tile query : range(begin, where(key < keys.length, end, 0), tile.rows)) {
      const Patch patch{batch, head, query, key, tile.rows, tile.keys, true};
      const Tile products = patch.products(own_keys, q), d_weights = patch.products(own_values, d_out);
      const Scores scores = patch.scores(forward, keys.band, products);
      const Tile weights = patch.weights(problem, scores);
      value_gradient.add(astype(weights, dtype), d_out.rows(query, tile.rows));
      const Tile d_products = through(scores, patch.d_scores(problem, weights, d_weights));
      key_gradient.add(astype(d_products, dtype), q.rows(query, tile.rows));
    }
  }

  // What only a gradient that is not asked for needs is dead code.
  const auto write = [&](const std::optional<Operand>& result, const Accumulator& gradient, const Tile& factor) {
    for (std::size_t i = 0; result && i < gradient.spans.size(); ++i)
      store(output(*result), {share % splits, batch, key_head, key, gradient.first(i)}, gradient.tiles[i] * factor);
  };
  write(d_k, key_gradient, parameter(forward.scale, ir::accumulator_dtype(dtype)));
  write(d_v, value_gradient, 1);
}

}  // namespace

Shape statistics_shape(const Attention& problem) {
  const Shape& q = problem.q.shape;
  return {q[0], q[1], statistic_count, round_up(q[2], 4)};
}

Grid query_gradient(const AttentionGradient& problem, bool corrects, const std::optional<Operand>& flags,
                    const Operand& d_q) {
  const Attention& forward = problem.forward;
  const AttentionBlocking tile = query_gradient_blocking(forward, corrects, target());
  hint(tile.hints);
  const Tile heads = index_parameter(forward.q.shape[1]);
  const auto is_flagged = [&](const Tile& head) {
    return flags ? load(input(*flags), {head / heads, head % heads / group_of(forward)}) != 0 : full({}, false, bool_);
  };
  const auto work = [&](const Place& place) {
    differentiate_queries(problem, tile, place.head / heads, place.head % heads, place, corrects,
                          corrects ? full({}, false, bool_) : is_flagged(place.head), d_q);
  };
  if (!corrects || !flags) return for_each_place(tile, work);

  // Often there is nothing to do. So the blocks are few, and take the runs of queries in turn.
  const Grid& grid = tile.grid;
  const Tile runs = where(is_flagged(block_id(0)), index_parameter(grid.y), 0);
  for (const Tile run : range(block_id(1), runs, grid_size(1))) work({block_id(0), runs - 1 - run, block_id(2)});
  return {grid.x, std::clamp<std::int64_t>(target().compute_units / (grid.x * grid.z), 1, grid.y), grid.z};
}

Grid key_gradient(const AttentionGradient& problem, const std::optional<Operand>& d_k,
                  const std::optional<Operand>& d_v) {
  const AttentionBlocking tile = key_gradient_blocking(problem.forward, {d_k.has_value(), d_v.has_value()}, target());
  hint(tile.hints);
  return for_each_place(tile, [&](const Place& place) { differentiate_keys(problem, tile, place, d_k, d_v); });
}

Grid mask_gradient(const AttentionGradient& problem, const Operand& d_mask) {
  const Attention& forward = problem.forward;
  const AttentionBlocking tile = mask_gradient_blocking(forward, target());
  const Shape& shape = d_mask.shape;
  hint(tile.hints);

  const View result = output(d_mask);
  const std::vector<Tile> origin{block_id(0) / result.shape(1), block_id(0) % result.shape(1), block_id(1) * tile.rows,
                                 block_id(2) * tile.keys};
  // The block's own place on an axis, or all that share it.
  const auto along = [&](int axis, std::int64_t step) {
    return range(origin[axis], origin[axis] + index_parameter(forward.q.shape[axis] / shape[axis]), step);
  };

  Tile accumulator = zeros({tile.rows, tile.keys}, ir::accumulator_dtype(forward.q.dtype));
  for (const Tile batch : along(0, 1)) {
    for (const Tile head : along(1, 1)) {
      const Keys keys(problem, batch, head / group_of(forward));
      const Queries own(problem, batch, head);
      for (const Tile query : along(2, tile.rows)) {
        const Patch patch{batch, head, query, origin[3], tile.rows, tile.keys};
        const Tile products = patch.products(own.q.hold(query, tile.rows, tile), keys.k);
        const Tile weights = patch.weights(problem, patch.scores(forward, keys.band, products));
        accumulator += patch.d_scores(problem, weights, patch.products(own.d_out.hold(query, tile.rows, tile), keys.v));
      }
    }
  }
  store(result, origin, shape[2] == 1 ? sum(accumulator, {.axis = 0, .keepdims = true}) : accumulator);
  return {shape[0] * shape[1], ceil_div(shape[2], tile.rows), ceil_div(shape[3], tile.keys)};
}

}  // namespace tegula::kernels
