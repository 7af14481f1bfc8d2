// What attention's kernels, forward and backward, must agree on: which keys count, and how much a score weighs.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <numbers>
#include <optional>

#include "kernels/attention.h"
#include "lang/accumulator.h"

namespace tegula::kernels::scores {

using lang::Tile;

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// Scaling after the maximum is subtracted cannot overflow, and joins the change of base. It needs a positive scale
/// that float32 cannot round to 0 or infinity, since scores of -inf and 0 are multiplied by it.
inline bool scales_early(const Attention& problem) {
  const bool moderate = problem.scale > 1e-30 && problem.scale < 1e30;
  return !moderate || !std::ranges::all_of(problem.score_functions, &ScoreFunction::only_hides);
}

inline bool has_score_operand(const Attention& problem) {
  return std::ranges::any_of(problem.score_functions, [](const ScoreFunction& f) { return f.operand.has_value(); });
}

/// Whether the weights stay as they are when one vector is added to every key, and to the sink's key of zero.
inline bool ignores_key_shift(const Attention& problem) {
  return std::ranges::none_of(problem.score_functions, [](const ScoreFunction& f) { return bool(f.slope); });
}

struct Scores {
  Tile values;
  std::optional<Tile> slopes;  ///< Of the score functions together, if not 1.
};

/// For each score function, its operand's tile at one place.
using ScoreOperands = std::vector<std::optional<Tile>>;
ScoreOperands read_score_operands(const Attention& problem, const std::function<Tile(const lang::Operand&)>& read);

/// Applies the score functions to the `products` of queries and keys.
Scores score(const Attention& problem, const Tile& products, const ScoreOperands& operands);

/// The weight of a head's sink in rows whose scores are measured from `base`. `offset` is added to the sink's score.
Tile sink_weight(const Attention& problem, const Tile& batch, const Tile& head, const Tile& base,
                 const std::optional<Tile>& offset = {});

/// What turns a difference of scores into a power of two.
inline double exponent_factor(const Attention& problem) {
  return (scales_early(problem) ? 1 : problem.scale) * std::numbers::log2e;
}

/// The weight of a score that lies `x` above the largest.
inline Tile weigh(const Attention& problem, const Tile& x) {
  const Tile exponent = x * lang::parameter(exponent_factor(problem), x.dtype());
  return x.dtype() == float64 ? exp2(exponent) : fast_exp2(exponent);
}

/// What to measure scores from. A row that has seen no key must get weights of 0, not NaN.
inline Tile base_of(const Tile& top) { return where(top == minus_infinity, 0, top); }
inline Tile reciprocal_or_zero(const Tile& total) { return where(total == 0, 0, 1 / total); }
/// A row that has seen no key gives zeros, even if its weights of 0 have met a NaN.
inline Tile unless_keyless(const Tile& total, const Tile& x) { return where(total == 0, 0, x); }

/// Softmax over rows whose scores come a tile at a time.
class RunningSoftmax {
 public:
  /// With `fuses`, each weight takes an instruction less, and each row a few more.
  RunningSoftmax(const Attention& problem, std::int64_t rows, bool fuses = false);

  struct Step {
    Tile weights;
    Tile shrink;  ///< By which to multiply what was summed with the earlier weights.
  };
  /// The weights may be `rounded_to` a narrower dtype first, so that the total is that of what a product takes.
  Step add(const Tile& scores, std::optional<Dtype> rounded_to = {});

  const Tile& top() const { return top_; }
  const Tile& total() const { return total_; }
  /// What was summed with the weights, as if the largest score had weighed just 1.
  Tile measured_from_top(const Tile& sum) const;

 private:
  const Attention& problem_;
  Tile top_, total_;
  std::optional<Tile> excess_;  // The logarithm of the largest score's weight.
};

/// How many keys a row of the batch has.
inline Tile key_count(const Attention& problem, const Tile& batch) {
  const Tile keys = lang::index_parameter(problem.keys.count);
  if (!problem.key_length) return keys;
  const Tile length = load(lang::input(*problem.key_length), {batch});
  const Tile narrowed = astype(length, keys.dtype());
  const Tile valid = astype(narrowed, length.dtype()) == length && narrowed >= 0 && narrowed <= keys;
  check(valid, "attention: key_length {} is not between 0 and the {} keys", {length, keys});
  return where(valid, narrowed, 0);
}

/// Which keys each query may see, apart from a mask.
class Band {
 public:
  Band(const Attention& problem, const Tile& length) : length_(length) {
    using lang::index_parameter;
    const std::int64_t queries = problem.q.shape[2], keys = problem.keys.count;
    const Tile shift = length - index_parameter(queries);
    if (problem.left) behind_ = shift - index_parameter(std::min(*problem.left, keys));
    if (problem.right) ahead_ = shift + index_parameter(std::min(*problem.right, queries));
    // A window's ends may need wider indices than any operand does.
    if (problem.left || problem.right > 0) index_parameter(queries + keys);
  }

  /// The bounds of the keys that a query sees.
  Tile first_key(const Tile& query) const { return behind_ ? maximum(query + *behind_, 0) : Tile(0); }
  Tile end_of_keys(const Tile& query) const { return ahead_ ? minimum(query + *ahead_ + 1, length_) : length_; }

  /// The bounds of those of `queries` that see a key, if it is within the length.
  Tile first_query(const Tile& key) const { return ahead_ ? maximum(key - *ahead_, 0) : Tile(0); }
  Tile end_of_queries(const Tile& key, const Tile& queries) const {
    return behind_ ? minimum(key - *behind_ + 1, queries) : queries;
  }

  Tile holds(const Tile& key, const Tile& query) const { return covers(key, key, query, query); }
  /// Whether each of a run of queries sees all of a run of keys.
  Tile covers(const Tile& first_key, const Tile& last_key, const Tile& first_query, const Tile& last_query) const {
    const Tile early = last_key < end_of_keys(first_query);
    return behind_ ? early && first_key >= last_query + *behind_ : early;
  }

 private:
  Tile length_;
  std::optional<Tile> behind_, ahead_;
};

}  // namespace tegula::kernels::scores
