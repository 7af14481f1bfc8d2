#include "kernels/attention_scores.h"

#include <cmath>

namespace tegula::kernels {

using namespace lang;
using scores::minus_infinity;

ScoreFunction soft_cap(double cap) {
  const auto reduced = [cap](const Tile& scores) { return scores * parameter(1 / cap, scores.dtype()); };
  return {
      .apply = [=](const Tile& scores, const auto&) { return tanh(reduced(scores)) * parameter(cap, scores.dtype()); },
      // `1 - tanh²` would lose its digits where the cap bites.
      .slope =
          [=](const Tile& scores) {
            const Tile decay = exp(-2 * abs(reduced(scores)));
            return 4 * decay / ((1 + decay) * (1 + decay));
          }};
}

ScoreFunction score_mask(const Operand& mask) {
  const auto keep = [](const Tile& scores, const std::optional<Tile>& own) {
    return where(*own, scores, minus_infinity);
  };
  const auto add = [](const Tile& scores, const std::optional<Tile>& own) {
    const Tile bias = astype(*own, scores.dtype());
    return where(bias == minus_infinity, bias, scores + bias);  // It hides a score of NaN too.
  };
  if (mask.dtype == bool_) return {.operand = mask, .apply = keep, .only_hides = true};
  return {.operand = mask, .apply = add};
}

namespace scores {

ScoreOperands read_score_operands(const Attention& problem, const std::function<Tile(const Operand&)>& read) {
  ScoreOperands operands;
  operands.reserve(problem.score_functions.size());
  for (const ScoreFunction& function : problem.score_functions) {
    operands.push_back(function.operand ? std::optional(read(*function.operand)) : std::nullopt);
  }
  return operands;
}

Scores score(const Attention& problem, const Tile& products, const ScoreOperands& operands) {
  Scores scores{scales_early(problem) ? products * parameter(problem.scale, products.dtype()) : products};
  for (auto own = operands.begin(); const ScoreFunction& function : problem.score_functions) {
    if (function.slope) {
      const Tile slopes = function.slope(scores.values);
      scores.slopes.emplace(scores.slopes ? *scores.slopes * slopes : slopes);
    }
    scores.values = function.apply(scores.values, *own++);
  }
  return scores;
}

RunningSoftmax::RunningSoftmax(const Attention& problem, std::int64_t rows, bool fuses)
    : problem_(problem),
      top_(full({rows, 1}, minus_infinity, ir::accumulator_dtype(problem.q.dtype))),
      total_(zeros({rows, 1}, top_.dtype())) {
  if (fuses && top_.dtype() == float32 && exponent_factor(problem) < 2) excess_.emplace(total_);
}

RunningSoftmax::Step RunningSoftmax::add(const Tile& scores, std::optional<Dtype> rounded_to) {
  const ReduceOptions along_rows{.axis = 1, .keepdims = true};
  const Tile last_top = top_;
  top_ = maximum(last_top, max(scores, along_rows));
  const Tile base = base_of(top_);
  const auto plain = [&] { return Step{weigh(problem_, scores - base), weigh(problem_, last_top - base)}; };
  // `score * factor - base * factor` is one multiply-add. The rounding of the second term gives a whole row the same
  // excess, which cancels. From 2²⁴ on that could overflow. But scores so large have no digits after the point, so the
  // factor may as well be the power of two below it, which rounds nothing.
  const auto fused = [&] {
    const double exact = exponent_factor(problem_);
    const Tile usual = parameter(exact, float32), coarse = parameter(std::ldexp(1, std::ilogb(exact)), float32);
    const Tile factor = where(abs(base * usual) < 0x1p24, usual, coarse);
    const Tile offset = -(base * factor);
    const Step step{fast_exp2(fma(scores, factor, offset)), fast_exp2(fma(last_top, factor, offset) - *excess_)};
    *excess_ = fma(base, factor, offset);
    return step;
  };
  Step step = excess_ ? fused() : plain();
  if (rounded_to) step.weights = astype(astype(step.weights, *rounded_to), top_.dtype());
  total_ = total_ * step.shrink + sum(step.weights, along_rows);
  return step;
}

Tile RunningSoftmax::measured_from_top(const Tile& sum) const { return excess_ ? sum * exp2(-*excess_) : sum; }

Tile sink_weight(const Attention& problem, const Tile& batch, const Tile& head, const Tile& base,
                 const std::optional<Tile>& offset) {
  const Tile sink =
      astype(load(input(*problem.sinks), {broadcast_to(batch, head.shape()), head}, head.shape()), base.dtype());
  const Tile above = sink - (scales_early(problem) ? base : base * parameter(problem.scale, base.dtype()));
  return where(sink == minus_infinity, 0, exp(offset ? above + *offset : above));
}

}  // namespace scores
}  // namespace tegula::kernels
