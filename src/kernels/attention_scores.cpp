#include "kernels/attention_scores.h"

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

Scores score(const Attention& problem, const Tile& products, const std::function<Tile(const Operand&)>& read) {
  Scores scores{scales_early(problem) ? products * parameter(problem.scale, products.dtype()) : products};
  for (const ScoreFunction& function : problem.score_functions) {
    if (function.slope) {
      const Tile slopes = function.slope(scores.values);
      scores.slopes.emplace(scores.slopes ? *scores.slopes * slopes : slopes);
    }
    scores.values =
        function.apply(scores.values, function.operand ? std::optional(read(*function.operand)) : std::nullopt);
  }
  return scores;
}

Tile sink_weight(const Attention& problem, const Tile& batch, const Tile& head, const Tile& base,
                 const std::optional<Tile>& offset) {
  const Tile sink =
      astype(load(input(*problem.sinks), {broadcast_to(batch, head.shape()), head}, head.shape()), base.dtype());
  const Tile above = sink - (scales_early(problem) ? base : base * parameter(problem.scale, base.dtype()));
  return where(sink == minus_infinity, 0, exp(offset ? above + *offset : above));
}

}  // namespace scores
}  // namespace tegula::kernels
