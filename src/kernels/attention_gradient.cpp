#include "kernels/attention_gradient.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/attention_scores.h"
#include "kernels/schedule/attention.h"

namespace tegula::kernels {
namespace {

using namespace lang;
using namespace scores;

/// Rows of a matrix, to be multiplied by those of others. If one product takes them whole, they stay on chip.
class HeldRows {
 public:
  HeldRows(const View& matrix, std::int64_t length, const Tile& first, std::int64_t count, std::int64_t depth)
      : matrix_(matrix), first_(first), count_(count), depth_(depth) {
    if (length <= depth) whole_ = load(matrix, {first, 0}, {count, depth});
  }

  /// A column for each of `count` rows of `other`.
  Tile times(const View& other, const Tile& first, std::int64_t count) const {
    const auto columns = [&](const Tile& d) { return transpose(load(other, {first, d}, {count, depth_})); };
    if (whole_) return dot(*whole_, columns(0));
    Tile products = zeros({count_, count}, ir::accumulator_dtype(matrix_.dtype()));
    for (const Tile d : range(0, matrix_.shape(1), depth_)) {
      products = dot(load(matrix_, {first_, d}, {count_, depth_}), columns(d), products);
    }
    return products;
  }

 private:
  View matrix_;
  Tile first_;
  std::int64_t count_, depth_;
  std::optional<Tile> whole_;
};

/// One head's matrix of `x`, whose columns start at `first` if it is among those that are `joined`.
View matrix_of(const Operand& x, const std::optional<Operand>& joined, std::int64_t first, const Tile& batch,
               const Tile& head) {
  if (!joined) return input(x)[batch][head];
  const auto columns = [&](std::int64_t count) {
    const std::int64_t vector = 16 / itemsize(x.dtype);
    return count % vector == 0 ? assume_multiple(index_parameter(count), vector) : index_parameter(count);
  };
  return input(*joined)[batch][head].narrow(1, columns(first), columns(x.shape[3]));
}

/// The queries of one head, and the cotangents of their results.
struct Queries {
  View q, d_out;

  Queries(const AttentionGradient& problem, const Tile& batch, const Tile& head)
      : q(matrix_of(problem.forward.q, problem.joined_queries, 0, batch, head)),
        d_out(matrix_of(problem.d_out, problem.joined_queries, problem.forward.q.shape[3], batch, head)) {}
};

/// The keys and values of one head, as far as they may be read.
struct Keys {
  View k, v;
  Tile length;
  Band band;

  Keys(const AttentionGradient& problem, const Tile& batch, const Tile& key_head)
      : k(matrix_of(problem.k, problem.joined_keys, 0, batch, key_head)),
        v(matrix_of(problem.v, problem.joined_keys, problem.forward.keys.dim, batch, key_head)),
        length(key_count(problem.forward, batch)),
        band(problem.forward, length) {
    if (!problem.forward.key_length && !problem.centred) return;
    k = k.narrow(0, 0, length);
    v = v.narrow(0, 0, length);
  }
};

/// Where zero lies among one head's centred keys and values.
struct Origin {
  View key, value;

  Origin(const AttentionGradient& problem, const Tile& batch, const Tile& key_head)
      : key(last_row(matrix_of(problem.k, problem.joined_keys, 0, batch, key_head))),
        value(last_row(matrix_of(problem.v, problem.joined_keys, problem.forward.keys.dim, batch, key_head))) {}

  static View last_row(const View& matrix) { return matrix[matrix.shape(0) - 1]; }
};

/// A tile of one head's scores.
struct Patch {
  Tile batch, head, query, key;
  std::int64_t rows, keys;
  bool transposed = false;  ///< Keys are its rows.

  Tile down_queries(const Tile& x) const { return expand_dims(x, transposed ? 0 : 1); }
  Tile down_keys(const Tile& x) const { return expand_dims(x, transposed ? 1 : 0); }

  Tile read(const AttentionGradient& problem, Statistic statistic) const {
    return down_queries(load(input(problem.statistics), {batch, head, static_cast<int>(statistic), query}, {rows}));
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
};

/// The cotangents of scores, from `slopes`, those of their `weights` less the mean. A mask may hide a NaN from all
/// queries. Without one, some query sees it, and the gradient is NaN in any case.
Tile score_gradient(const Attention& problem, const Tile& weights, const Tile& slopes) {
  return has_score_operand(problem) ? where(weights == 0, 0, weights * slopes) : weights * slopes;
}

/// From the cotangents of `scores` to those of the scaled products that they were made of.
Tile through(const Scores& scores, const Tile& cotangents) {
  return scores.slopes ? where(cotangents == 0, 0, cotangents * *scores.slopes) : cotangents;
}

Tile group_of(const Attention& problem) { return index_parameter(problem.q.shape[1] / problem.keys.heads); }

/// A constant where it can be, so that a tile that two products read is loaded once.
Tile first_column(const AttentionBlocking& tile) { return tile.grid.z == 1 ? Tile(0) : block_id(2) * tile.width; }

/// Rounded to half precision, a row's cotangents no longer have their sum, and the keys' offset magnifies what is lost.
/// So the multiple of the weighted keys that is taken out of the gradient is the one that restores that sum.
struct RoundedSums {
  Tile excess, weights, rounded_weights;

  explicit RoundedSums(const Tile& zero) : excess(zero), weights(zero), rounded_weights(zero) {}

  void add(const Tile& d_products, const Tile& sloped_weights, const Tile& shrink, Dtype dtype) {
    const auto rounded = [&](const Tile& x) { return astype(astype(x, dtype), x.dtype()); };
    const auto add_to = [&](Tile& total, const Tile& x) {
      total = total * shrink + sum(x, {.axis = 1, .keepdims = true});
    };
    add_to(excess, rounded(d_products) - d_products);
    add_to(weights, sloped_weights);
    add_to(rounded_weights, rounded(sloped_weights));
  }

  Tile multiple(const Tile& miss) const { return (excess + miss * weights) * reciprocal_or_zero(rounded_weights); }
};

// The gradient is a weighted mean of keys, as the result is one of values. So it can be rescaled as the largest score
// grows in the same way, and the forward kernel need keep nothing. Far from zero, `d_out · out` has too few digits
// to be more than an estimate of the mean slope. A block that `corrects` takes out at the end what that misses by.
void differentiate_queries(const AttentionGradient& problem, const AttentionBlocking& tile, const Tile& batch,
                           const Tile& head, const Tile& query, bool corrects, const Tile& idles, const Operand& d_q) {
  const Attention& forward = problem.forward;
  const Dtype dtype = forward.q.dtype;
  const Dtype wide = ir::accumulator_dtype(dtype);
  const bool refines = corrects && is_half(dtype);
  const Tile column = first_column(tile);
  const std::int64_t dim = forward.q.shape[3], value_dim = forward.keys.value_dim;
  const Tile key_head = head / group_of(forward);
  const Keys keys(problem, batch, key_head);
  const Queries own(problem, batch, head);
  const View out = matrix_of(forward.out, problem.joined_queries, dim + value_dim, batch, head);
  const HeldRows queries(own.q, dim, query, tile.rows, tile.depth);
  const HeldRows cotangents(own.d_out, value_dim, query, tile.rows, tile.depth);

  const ReduceOptions along_rows{.axis = 1, .keepdims = true};
  // The product of each of the block's rows of `x` with that of `y`, or with `y` if it is a vector.
  const auto row_products = [&](const View& x, const View& y) {
    Tile products = zeros({tile.rows, 1}, wide);
    for (const Tile d : range(0, x.shape(1), tile.depth)) {
      const auto part = [&](const View& of) {
        return astype(of.ndim() == 1 ? load(of, {d}, {tile.depth}) : load(of, {query, d}, {tile.rows, tile.depth}),
                      wide);
      };
      products += sum(part(x) * part(y), along_rows);
    }
    return products;
  };
  const std::optional origin = problem.centred ? std::optional(Origin(problem, batch, key_head)) : std::nullopt;
  const Tile plain_mean = row_products(own.d_out, out);
  const Tile mean = origin ? plain_mean + row_products(own.d_out, origin->value) : plain_mean;

  RunningSoftmax softmax(forward, tile.rows);
  Tile drift = zeros({tile.rows, 1}, wide);
  std::optional rounded = refines ? std::optional(RoundedSums(drift)) : std::nullopt;
  Tile accumulator = zeros({tile.rows, tile.width}, wide), weighted_keys = accumulator;
  const Tile begin = keys.band.first_key(query) / tile.keys * tile.keys;
  for (const Tile key : range(begin, where(idles, begin, keys.band.end_of_keys(query + (tile.rows - 1))), tile.keys)) {
    const Patch patch{batch, head, query, key, tile.rows, tile.keys};
    const Scores scores = patch.scores(forward, keys.band, queries.times(keys.k, key, tile.keys));
    const auto [weights, shrink] = softmax.add(scores.values);
    const Tile d_scores = weights * (cotangents.times(keys.v, key, tile.keys) - mean);
    const Tile d_products = through(scores, d_scores);
    const Tile left = astype(d_products, dtype);
    const Tile right = load(keys.k, {key, column}, {tile.keys, tile.width});
    accumulator = dot(left, right, accumulator * shrink);
    if (corrects) {
      const Tile sloped_weights = through(scores, weights);
      drift = drift * shrink + sum(d_scores, along_rows);
      if (rounded) rounded->add(d_products, sloped_weights, shrink, dtype);
      weighted_keys = dot(astype(sloped_weights, dtype), right, weighted_keys * shrink);
    }
  }

  const Tile &top = softmax.top(), &total = softmax.total();
  const Tile scale = parameter(forward.scale, wide);
  Tile sink = zeros({tile.rows, 1}, wide);
  if (forward.sinks && refines) {
    const View statistics = output(problem.statistics)[batch][head];
    sink = expand_dims(load(statistics, {static_cast<int>(weight_of_sink), query}, {tile.rows}), 1);
  } else if (forward.sinks) {
    const auto offset = origin ? std::optional(row_products(own.q, origin->key) * scale) : std::nullopt;
    sink = sink_weight(forward, batch, head, base_of(top), offset);
  }
  const Tile inverse = unless_keyless(total, 1 / (total + sink));
  const Tile sink_share = forward.sinks ? unless_keyless(total, 1 / (1 + total / sink)) : sink;
  Tile miss = zeros({tile.rows, 1}, wide);
  if (corrects) {
    miss = unless_keyless(total, drift * inverse - sink_share * plain_mean);
    accumulator -= (rounded ? rounded->multiple(miss) : miss) * weighted_keys;
  }
  const Tile d_sink = unless_keyless(total, -sink_share * (plain_mean + miss));
  accumulator *= inverse * scale;
  if (origin && forward.sinks) accumulator += d_sink * scale * load(origin->key, {column}, {tile.width});
  store(output(d_q), {batch, head, query, column}, unless_keyless(total, accumulator));

  const auto write = [&](Statistic statistic, const Tile& value) {
    store(output(problem.statistics), {batch, head, static_cast<int>(statistic), query}, reshape(value, {tile.rows}),
          {.mask = column == 0});
  };
  write(base_score, base_of(top));
  write(inverse_total, inverse);
  write(mean_slope, corrects ? mean + miss : mean);
  if (forward.sinks) write(sink_slope, d_sink);
  if (forward.sinks && !corrects) write(weight_of_sink, sink);
}

}  // namespace

std::int64_t key_gradient_splits(const Attention& problem, const Target& target) {
  return AttentionBlocking::for_key_gradient(problem, target).splits;
}

Grid query_gradient(const AttentionGradient& problem, const std::optional<Operand>& skipped, const Operand& d_q) {
  const AttentionBlocking tile = AttentionBlocking::for_query_gradient(problem.forward, target(), problem.centred);
  hint(tile.hints);
  const Tile heads = index_parameter(problem.forward.q.shape[1]);
  const Tile batch = block_id(0) / heads;
  const Tile head = block_id(0) % heads;
  // Under a causal mask the last queries take longest, so they start first.
  const Tile query = (grid_size(1) - 1 - block_id(1)) * tile.rows;
  const Tile idles =
      skipped ? load(input(*skipped), {batch, head / group_of(problem.forward)}) != 0 : full({}, false, bool_);
  differentiate_queries(problem, tile, batch, head, query, problem.centred, idles, d_q);
  return tile.grid;
}

// Most launches find nothing to do. So the blocks are few, and take the runs of queries in turn.
Grid refine_query_gradient(const AttentionGradient& problem, const Operand& flags, const Operand& d_q) {
  const Attention& forward = problem.forward;
  const AttentionBlocking tile = AttentionBlocking::for_query_gradient(forward, target(), true);
  const Grid& grid = tile.grid;
  hint(tile.hints);
  const Tile heads = index_parameter(forward.q.shape[1]);
  const Tile batch = block_id(0) / heads;
  const Tile head = block_id(0) % heads;
  const Tile runs = where(load(input(flags), {batch, head / group_of(forward)}) != 0, index_parameter(grid.y), 0);
  for (const Tile run : range(block_id(1), runs, grid_size(1)))
    differentiate_queries(problem, tile, batch, head, (runs - 1 - run) * tile.rows, true, full({}, false, bool_), d_q);
  const std::int64_t room = target().compute_units / (grid.x * grid.z);
  return {grid.x, std::clamp<std::int64_t>(room, 1, grid.y), grid.z};
}

// Keys are the rows of every tile here, so the weights are the left operand of both sums just as they stand.
Grid key_gradient(const AttentionGradient& problem, const Operand& d_k, const Operand& d_v) {
  const Attention& forward = problem.forward;
  const AttentionBlocking tile = AttentionBlocking::for_key_gradient(forward, target());
  const Dtype dtype = forward.q.dtype;
  const Dtype wide = ir::accumulator_dtype(dtype);
  hint(tile.hints);

  const Tile splits = index_parameter(tile.splits);
  const Tile share = index_parameter(forward.q.shape[1] / forward.keys.heads / tile.splits);
  const Tile shares = index_parameter(forward.keys.heads * tile.splits);
  const Tile batch = block_id(0) / shares;
  const Tile place = block_id(0) % shares;
  const Tile key_head = place / splits;
  const Tile key = block_id(1) * tile.keys;
  const Tile column = first_column(tile);
  const Keys keys(problem, batch, key_head);
  const HeldRows own_keys(keys.k, forward.keys.dim, key, tile.keys, tile.depth);
  const HeldRows own_values(keys.v, forward.keys.value_dim, key, tile.keys, tile.depth);

  Tile key_accumulator = zeros({tile.keys, tile.width}, wide);
  Tile value_accumulator = zeros({tile.keys, tile.width}, wide);
  const Tile begin = keys.band.first_query(key) / tile.rows * tile.rows;
  const Tile end = keys.band.end_of_queries(key + (tile.keys - 1), index_parameter(forward.q.shape[2]));
  for (const Tile head : range(place * share, (place + 1) * share)) {
    const auto [q, d_out] = Queries(problem, batch, head);
    for (const Tile query : range(begin, where(key < keys.length, end, 0), tile.rows)) {
      const Patch patch{batch, head, query, key, tile.rows, tile.keys, true};
      const auto rows_of = [&](const View& x) { return load(x, {query, column}, {tile.rows, tile.width}); };
      // Each statistic is read before a product, and travels during it.
      const Tile base = patch.read(problem, base_score);
      const Tile inverse = patch.read(problem, inverse_total);
      const Scores scores = patch.scores(forward, keys.band, own_keys.times(q, query, tile.rows));
      const Tile weights = weigh(forward, scores.values - base) * inverse;
      value_accumulator = dot(astype(weights, dtype), rows_of(d_out), value_accumulator);
      const Tile mean = patch.read(problem, mean_slope);
      const Tile d_scores = score_gradient(forward, weights, own_values.times(d_out, query, tile.rows) - mean);
      key_accumulator = dot(astype(through(scores, d_scores), dtype), rows_of(q), key_accumulator);
    }
  }

  const std::vector<Tile> origin{place % splits, batch, key_head, key, column};
  store(output(d_k), origin, key_accumulator * parameter(forward.scale, wide));
  store(output(d_v), origin, value_accumulator);
  return tile.grid;
}

Grid mask_gradient(const AttentionGradient& problem, const Operand& d_mask) {
  const Attention& forward = problem.forward;
  const AttentionBlocking tile = AttentionBlocking::for_query_gradient(forward, target(), problem.centred);
  const Shape& shape = d_mask.shape;
  hint(tile.hints);

  const View result = output(d_mask);
  const std::vector<Tile> origin{block_id(0) / result.shape(1), block_id(0) % result.shape(1), block_id(1) * tile.rows,
                                 block_id(2) * tile.keys};
  // The block's own place on an axis, or all that share it.
  const auto along = [&](int axis, std::int64_t step) {
    return range(origin[axis], origin[axis] + index_parameter(forward.q.shape[axis] / shape[axis]), step);
  };
  const Tile& key = origin[3];

  Tile accumulator = zeros({tile.rows, tile.keys}, ir::accumulator_dtype(forward.q.dtype));
  for (const Tile batch : along(0, 1)) {
    for (const Tile head : along(1, 1)) {
      const Keys keys(problem, batch, head / group_of(forward));
      const Queries queries(problem, batch, head);
      for (const Tile query : along(2, tile.rows)) {
        const Patch patch{batch, head, query, key, tile.rows, tile.keys};
        const HeldRows q(queries.q, forward.q.shape[3], query, tile.rows, tile.depth);
        const HeldRows d_out(queries.d_out, forward.keys.value_dim, query, tile.rows, tile.depth);
        const Tile scores = patch.scores(forward, keys.band, q.times(keys.k, key, tile.keys)).values;
        const Tile weights = weigh(forward, scores - patch.read(problem, base_score));
        const Tile slopes = d_out.times(keys.v, key, tile.keys) - patch.read(problem, mean_slope);
        accumulator += score_gradient(forward, weights * patch.read(problem, inverse_total), slopes);
      }
    }
  }
  store(result, origin, shape[2] == 1 ? sum(accumulator, {.axis = 0, .keepdims = true}) : accumulator);
  return {shape[0] * shape[1], ceil_div(shape[2], tile.rows), ceil_div(shape[3], tile.keys)};
}

}  // namespace tegula::kernels
