#include "llm/engine/sampling.h"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "core/extent.h"
#include "core/text.h"
#include "tegula/launch.h"
#include "tegula/ops.h"
#include "tegula/random.h"
#include "tensor/ops/reduction.h"

namespace tegula::llm {
namespace {

using lang::Tile;
using lang::View;

// Top-k and top-p ask the same question: what is the highest rank such that the tokens at or above it weigh enough?
// It is answered without sorting, one hexadecimal digit of the rank at a time.
constexpr int digit_bits = 4;
constexpr std::int64_t digits = 1 << digit_bits;
constexpr std::int64_t strip = 256;
constexpr std::int64_t max_blocks = 128;

/// Picks the best of the last pass's `bounds`, and weighs this block's tokens against each digit that could follow.
void refine_kernel(const View& ranks, const View& weights, const View& goal, const View& bounds, const View& masses,
                   const Tile& shift, const View& next_bounds, const View& next_masses) {
  const Tile block = lang::block_id(0);
  const Tile reached = sum(load(masses, {0, 0}, {max_blocks, digits}), {.axis = 0}) >= load(goal, {0});
  const Tile best = max(where(reached, load(bounds, {0}, {digits}), load(bounds, {0})));
  const Tile candidates = best | (astype(lang::iota({digits}), uint32) << astype(shift, uint32));
  store(next_bounds, {0}, candidates, {.mask = block == 0});

  Tile mass = lang::zeros({digits, strip}, float32);
  for (const Tile& start : lang::range(block * strip, ranks.shape(0), lang::grid_size(0) * strip)) {
    mass += where(load(ranks, {start}, {strip}) >= expand_dims(candidates, 1), load(weights, {start}, {strip}), 0);
  }
  store(next_masses, {block, 0}, sum(mass, {.axis = 1}));
}

/// Whether each token is among the highest ranks that together weigh `goal`.
Tensor among_heaviest(const Tensor& ranks, const Tensor& weights, const Tensor& goal) {
  const std::int64_t blocks = std::min(ceil_div(ranks.size(), 4 * strip), max_blocks);
  std::array state{zeros({digits}, {.dtype = uint32, .device = ranks.device()}),
                   zeros({blocks, digits}, {.device = ranks.device()})};
  // One more pass picks the last digit, which makes the answer its first bound.
  for (int shift = 32 - digit_bits; shift >= -digit_bits; shift -= digit_bits) {
    state = launch(refine_kernel, {blocks}, ranks, weights, goal, state[0], state[1], std::max(shift, 0),
                   out({digits}, uint32), out({blocks, digits}, float32));
  }
  return ranks >= slice(state[0], 0, {.stop = 1});
}

/// Unsigned integers in the order of the floats.
Tensor rank_of(const Tensor& scores) {
  constexpr std::uint32_t sign = 1U << 31;
  const Tensor bits = bitcast(scores, uint32);
  return where(bits >= sign, ~bits, bits | sign);
}

/// The largest of the scores plus this noise is a draw from their softmax.
Tensor gumbel(const Tensor& key, const Shape& shape) {
  return -log(-log1p(-maximum(random::uniform(key, shape), 0x1p-25)));
}

/// A NaN wins, so the winner alone tells whether the scores are valid.
Choice best_of(const Tensor& scores) {
  const auto [score, token] = tensor::max_with_position(scores, {.keepdims = true});
  return {astype(token, int32), isfinite(score)};
}

}  // namespace

SamplingStages::SamplingStages(const Sampling& sampling)
    : penalty(sampling.repetition_penalty != 1),
      random(sampling.temperature > 0),
      top_k(random && sampling.top_k > 0),
      top_p(random && sampling.top_p < 1) {}

std::string SamplingStages::key() const { return str(penalty, random, top_k, top_p); }

Tensor to_tensor(const Sampling& sampling, const Device& device) {
  // Within this range no quotient overflows, and at its ends a setting already has its full effect.
  const auto tame = [](double divisor) { return static_cast<float>(std::clamp(divisor, 1e-12, 1e12)); };
  const std::vector values{tame(sampling.repetition_penalty), tame(sampling.temperature),
                           static_cast<float>(sampling.top_k), static_cast<float>(sampling.top_p)};
  return asarray(values, {std::ssize(values)}, {.device = device});
}

Choice sample(const Tensor& logits, const SamplingStages& stages, const SamplingInputs& inputs) {
  const std::vector<Tensor> settings = split(inputs.settings, inputs.settings.size());
  const Tensor &penalty = settings[0], &temperature = settings[1], &top_k = settings[2], &top_p = settings[3];

  Tensor scores = logits;
  if (stages.penalty) scores = where(inputs.seen != 0, where(scores < 0, scores * penalty, scores / penalty), scores);
  if (!stages.random) return best_of(scores);

  const Tensor ranks = rank_of(scores);
  constexpr float dropped = std::numeric_limits<float>::lowest();
  // A maximum that is not finite leaves a NaN among the tokens that are kept.
  scores = (scores - max(scores)) / temperature;
  if (stages.top_k) scores = where(among_heaviest(ranks, ones_like(scores), top_k), scores, dropped);
  if (stages.top_p) {
    // The best token weighs 1, so it is kept even when p is 0.
    const Tensor weights = exp(scores);
    scores = where(among_heaviest(ranks, weights, maximum(top_p * sum(weights), 0.5)), scores, dropped);
  }
  return best_of(scores + gumbel(inputs.key, scores.shape()));
}

}  // namespace tegula::llm
