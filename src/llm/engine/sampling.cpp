#include "llm/engine/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/extent.h"
#include "core/text.h"
#include "lang/random.h"
#include "llm/engine/in_place.h"
#include "tegula/lang_library.h"
#include "tegula/launch.h"
#include "tegula/ops.h"
#include "tensor/ops/reduction.h"

namespace tegula::llm {
namespace {

using lang::Tile;
using lang::View;

constexpr float dropped = std::numeric_limits<float>::lowest();
constexpr double infinity = std::numeric_limits<double>::infinity();

/// The columns of the settings, which are float32.
enum Setting : std::uint8_t {
  adjustment_row,  ///< Or -1.
  repetition_penalty,
  presence_penalty,
  frequency_penalty,
  temperature,
  noise_scale,  ///< 0 for a sequence that takes the likeliest token.
  top_k,
  top_p,
  least_score,
  setting_count
};
using Settings = std::array<float, setting_count>;

/// The planes of the adjustments. A token's tally is the times that it is in the output, plus a half if it is in the
/// prompt.
enum Plane : std::uint8_t { bias_plane, tally_plane, plane_count };

/// The columns of the log, which is float32. The alternatives' tokens and then their log-probabilities follow.
enum Column : std::uint8_t { token_column, logprob_column, first_alternative };

bool has_adjustments(const Request& request) { return request.sampling.penalizes() || !request.logit_bias.empty(); }

Settings settings_of(const Sampling& sampling, std::int64_t row) {
  // Within this range nothing overflows, and at its ends a setting already has its full effect.
  static constexpr double huge = 1e12;
  const auto factor = [](double value) { return static_cast<float>(std::clamp(value, 1 / huge, huge)); };
  const auto term = [](double value) { return static_cast<float>(std::clamp(value, -huge, huge)); };
  const bool is_random = sampling.temperature > 0;
  return {static_cast<float>(row), factor(sampling.repetition_penalty), term(sampling.presence_penalty),
          term(sampling.frequency_penalty), is_random ? factor(sampling.temperature) : 1, is_random ? 1.0F : 0.0F,
          // A goal that is never reached keeps every token.
          factor(sampling.top_k > 0 ? static_cast<double>(sampling.top_k) : huge),
          term(sampling.top_p < 1 ? sampling.top_p : huge),
          sampling.min_p > 0 ? static_cast<float>(std::log(sampling.min_p)) : dropped};
}

constexpr std::int64_t block_tokens = 1024;

void adjust_kernel(const View& logits, const View& settings, const View& adjustments, const View& masks,
                   const View& scores) {
  const Tile start = lang::block_id(0) * block_tokens, sequence = lang::block_id(1);
  const auto setting = [&](int column) { return load(settings, {sequence, column}); };
  const auto plane = [&](int which) {
    return load(adjustments, {astype(setting(adjustment_row), int32), which, start}, {block_tokens});
  };
  const Tile tally = plane(tally_plane), times = floor(tally), penalty = setting(repetition_penalty);
  Tile score = load(logits, {sequence, start}, {block_tokens}) + plane(bias_plane);
  score = where(tally > 0, where(score < 0, score * penalty, score / penalty), score);
  score -= times * setting(frequency_penalty) + minimum(times, 1) * setting(presence_penalty);

  const Tile token = start + lang::iota({block_tokens});
  const Tile word = load(masks, {sequence, token >> 5}, {block_tokens}, {.fill = ~0U});
  store(scores, {sequence, start}, where((word >> astype(token & 31, uint32) & 1) != 0, score, -infinity));
}

void tally_kernel(const View& tokens, const View& settings, const View& adjustments) {
  const Tile sequence = lang::block_id(0);
  const std::vector<Tile> place{astype(load(settings, {sequence, +adjustment_row}), int32), +tally_plane,
                                load(tokens, {sequence, 0})};
  store(adjustments, place, load(adjustments, place) + 1);
}

// Top-k and top-p ask the same question: what is the highest rank such that the tokens at or above it weigh enough?
// It is answered without sorting, one hexadecimal digit of the rank at a time.
constexpr int digit_bits = 4;
constexpr std::int64_t digits = 1 << digit_bits;
/// A block takes a few strips at once, since it waits for each load.
constexpr std::int64_t strip = 256, strips = 4;

/// Unsigned integers in the order of the floats, for tiles and tensors alike.
template <class Array>
Array rank_of(const Array& scores) {
  constexpr std::uint32_t sign = 1U << 31;
  const Array bits = bitcast(scores, uint32);
  return where(bits >= sign, ~bits, bits | sign);
}

struct Search {
  std::int64_t most_blocks;
  bool counts;  ///< Each token weighs 1.
};

/// Picks the best of the last pass's `bounds`, and weighs this block's tokens against each digit that could follow.
void refine_kernel(const Search& search, const View& scores, const View& weights, const View& goals, const View& bounds,
                   const View& masses, const Tile& shift, const View& next_bounds, const View& next_masses) {
  const Tile block = lang::block_id(0), row = lang::block_id(1);
  const Tile totals = sum(load(masses, {row, 0, 0}, {search.most_blocks, digits}), {.axis = 0});
  const Tile best =
      max(where(totals >= load(goals, {row, 0}), load(bounds, {row, 0}, {digits}), load(bounds, {row, 0})));
  const Tile candidates = best | (astype(lang::iota({digits}), uint32) << astype(maximum(shift, 0), uint32));
  store(next_bounds, {row, 0}, candidates, {.mask = block == 0});

  Tile mass = lang::zeros({digits, strip}, float32);
  const Tile end = where(shift < 0, 0, scores.shape(1));
  for (const Tile& start : lang::range(block * (strips * strip), end, lang::grid_size(0) * (strips * strip))) {
    for (std::int64_t offset = 0; offset < strips * strip; offset += strip) {
      const Tile ranks = rank_of(load(scores, {row, start + offset}, {strip}, {.fill = -infinity}));
      const Tile weight =
          search.counts ? lang::full({strip}, 1, float32) : load(weights, {row, start + offset}, {strip});
      mass += where(ranks >= expand_dims(candidates, 1), weight, 0);
    }
  }
  store(next_masses, {row, block, 0}, sum(mass, {.axis = 1}));
}

/// Whether each token is among the highest scores of its row that together weigh its goal. `goals` is [rows, 1].
/// Without `weights` they are counted.
Tensor among_heaviest(const Tensor& scores, const std::optional<Tensor>& weights, const Tensor& goals) {
  // Each block reads the masses of all those of its row, so many rows get fewer each.
  const std::int64_t rows = scores.shape(0);
  const Search search{rows <= 4 ? 128 : 16, !weights};
  const std::int64_t blocks = std::min(ceil_div(scores.shape(1), strips * strip), search.most_blocks);
  std::array state{zeros({rows, digits}, {.dtype = uint32, .device = scores.device()}),
                   zeros({rows, blocks, digits}, {.device = scores.device()})};
  // One more pass picks the last digit, which makes the answer its first bound.
  for (int shift = 32 - digit_bits; shift >= -digit_bits; shift -= digit_bits) {
    state = launch({.name = "refine_threshold"}, refine_kernel, {shift < 0 ? 1 : blocks, rows}, search, scores,
                   weights.value_or(scores), goals, state[0], state[1], shift, out({rows, digits}, uint32),
                   out({rows, blocks, digits}, float32));
  }
  return rank_of(scores) >= slice(state[0], 1, {.stop = 1});
}

/// Of each row. Many blocks share the search, whereas a plain `max` would be fused into one block for the whole row.
tensor::Extremum best_of(const Tensor& scores) {
  return tensor::max_with_position(scores, {.axis = 1, .keepdims = true});
}

/// The largest of some scores plus this noise is a draw from their softmax. It comes from the numbers of
/// `random::uniform(random::fold_in(seed, length))`, and so does not depend on how the text was cut into steps.
void gumbel_kernel(const View& seeds, const View& lengths, const View& noise) {
  const Tile start = lang::block_id(0) * block_tokens, row = lang::block_id(1);
  const lang::Words key = lang::threefry({load(seeds, {row, 0}), load(seeds, {row, 1})},
                                         {lang::zeros({}, uint32), astype(load(lengths, {row}), uint32)});
  const Tile uniform = lang::random_uniform(astype(key[0], uint64) << 32 | astype(key[1], uint64),
                                            astype(start + lang::iota({block_tokens}), uint32), float32);
  store(noise, {row, start}, -log(-log1p(-maximum(uniform, 0x1p-25))));
}

std::int64_t count_alternatives(std::int64_t vocab_size) { return std::min(GenerateOptions::max_logprobs, vocab_size); }

}  // namespace

void Adjustments::start(const Sequence& sequence) {
  const Request& request = sequence.request();
  if (!has_adjustments(request) && sequence.mask().empty()) return;
  const std::int64_t size = decoder_->vocab_size, row = has_adjustments(request) ? sequence.lease->row : 0;
  const TensorOptions there{.device = decoder_->device};
  if (!table_.has_value() || table_.shape(0) <= row) enlarge(table_, {ceil_pow2(row + 1), plane_count, size}, there);
  if (!has_adjustments(request)) return;

  std::vector<float> planes(plane_count * size);
  const std::span tallies = std::span(planes).subspan(tally_plane * size);
  for (const auto& [token, bias] : request.logit_bias) planes[bias_plane * size + token] = static_cast<float>(bias);
  for (const TokenId token : request.prompt) tallies[token] = 0.5;
  for (const TokenId token : std::span(sequence.text()).subspan(request.prompt.size())) ++tallies[token];
  table_ = update_slice(table_, asarray(planes, {1, plane_count, size}, there), {row, 0, 0});
  eval({table_});
}

Sampler::Sampler(std::span<Sequence* const> batch, std::int64_t size, Adjustments& adjustments)
    : adjustments_(&adjustments.table_) {
  const std::int64_t vocab_size = adjustments.decoder_->vocab_size, words = ceil_div(vocab_size, 32);
  std::vector<float> settings;
  std::vector<std::uint32_t> seeds(2 * size), masks;
  for (std::int64_t place = 0; place < size; ++place) {
    if (place >= std::ssize(batch)) {
      std::ranges::copy(settings_of({}, -1), std::back_inserter(settings));
      continue;
    }
    const Sequence& sequence = *batch[place];
    const Request& request = sequence.request();
    const Sampling& sampling = request.sampling;
    std::ranges::copy(settings_of(sampling, has_adjustments(request) ? sequence.lease->row : -1),
                      std::back_inserter(settings));
    seeds[2 * place] = static_cast<std::uint32_t>(request.seed >> 32);
    seeds[2 * place + 1] = static_cast<std::uint32_t>(request.seed);
    if (!sequence.mask().empty()) {
      masks.resize(size * words, ~0U);
      std::ranges::copy(sequence.mask(), masks.begin() + place * words);
    }
    adjusts_ |= has_adjustments(request) || !masks.empty();
    is_random_ |= sampling.temperature > 0;
    has_top_k_ |= sampling.top_k > 0;
    has_top_p_ |= sampling.top_p < 1;
    has_logprobs_ |= request.logprobs.has_value();
  }

  const TensorOptions there{.device = adjustments.decoder_->device};
  if (adjusts_ || is_random_) settings_ = asarray(settings, {size, setting_count}, there);
  if (is_random_) seeds_ = asarray(seeds, {size, 2}, there);
  if (adjusts_) {
    // The kernel takes the words that are missing to allow all.
    if (masks.empty()) masks.assign(size, ~0U);
    masks_ = asarray(masks, {size, std::ssize(masks) / size}, there);
  }
  const Shape log{longest_burst, size, has_logprobs_ ? first_alternative + 2 * count_alternatives(vocab_size) : 1};
  log_ = asarray(std::vector<float>(element_count(log)), log, there);
  turn_ = asarray(std::vector<std::int32_t>{0}, {1}, there);
}

std::vector<Tensor*> Sampler::outputs() {
  std::vector<Tensor*> tensors{&log_, &turn_};
  if (adjusts_) tensors.push_back(adjustments_);
  return tensors;
}

std::string Sampler::key() const { return str("sample ", adjusts_, is_random_, has_top_k_, has_top_p_, has_logprobs_); }

Tensor Sampler::setting(int column) const { return slice(settings_, 1, {column, column + 1}); }

Tensor Sampler::adjust(const Tensor& logits) const {
  return launch({.name = "adjust_logits"}, adjust_kernel, {ceil_div(logits.shape(1), block_tokens), logits.shape(0)},
                logits, settings_, *adjustments_, masks_, out(logits.shape(), float32))[0];
}

Tensor Sampler::perturb(const Tensor& scores, const Tensor& lengths) const {
  constexpr int tokens = 1;
  // A maximum that is not finite leaves a NaN among the tokens that are kept. Those that tie with the last are kept
  // too.
  Tensor kept = (scores - best_of(scores).value) / setting(temperature);
  if (has_top_k_) kept = where(among_heaviest(scores, {}, setting(top_k)), kept, dropped);
  if (has_top_p_) {
    // The best token weighs 1, so it is kept even when p is 0.
    const Tensor weights = exp(kept), total = sum(weights, {.axis = tokens, .keepdims = true});
    kept = where(among_heaviest(scores, weights, maximum(setting(top_p) * total, 0.5)), kept, dropped);
  }
  const auto [noise] =
      launch({.name = "gumbel"}, gumbel_kernel, {ceil_div(scores.shape(tokens), block_tokens), scores.shape(0)}, seeds_,
             lengths, out(scores.shape(), float32));
  return where(kept < setting(least_score), dropped, kept) + noise * setting(noise_scale);
}

Tensor Sampler::choose(const Tensor& logits, const Tensor& lengths) {
  Tensor scores = adjusts_ ? adjust(logits) : logits;
  if (is_random_) scores = perturb(scores, lengths);
  // A NaN wins, so the winner alone tells whether the scores are valid.
  const auto [best, position] = best_of(scores);
  Tensor tokens = astype(position, int32);
  if (adjusts_) {
    *adjustments_ =
        launch({.name = "tally_tokens"}, tally_kernel, {tokens.shape(0)}, tokens, settings_, inout(*adjustments_))[0];
  }

  Tensor entry = where(isfinite(best), astype(position, float32), no_token);
  if (has_logprobs_) {
    const auto [values, indices] = tegula::top_k(logits, count_alternatives(logits.shape(1)));
    const Tensor top = slice(values, 1, {.stop = 1}), chosen = take_along_axis(logits, tokens, {1, IndexMode::drop});
    const Tensor log_total = tegula::log(sum(exp(logits - top), {.axis = 1, .keepdims = true}));
    entry = concat({entry, chosen - top - log_total, astype(indices, float32), values - top - log_total}, 1);
  }
  log_ = update_slice(log_, expand_dims(entry), {turn_, 0, 0});
  turn_ = turn_ + 1;
  return tokens;
}

void TokenLog::give(std::int64_t step, std::int64_t place, Sequence& sequence) const {
  const std::span entry = std::span(values_).subspan((step * shape_[1] + place) * shape_[2], shape_[2]);
  std::optional<Logprobs> logprobs;
  if (const std::optional<std::int64_t> wanted = sequence.request().logprobs) {
    logprobs = {entry[logprob_column]};
    const std::int64_t count = (shape_[2] - first_alternative) / 2;
    for (std::int64_t i = first_alternative; i < first_alternative + std::min(*wanted, count); ++i) {
      logprobs->top.emplace_back(static_cast<TokenId>(entry[i]), entry[count + i]);
    }
  }
  sequence.append(static_cast<TokenId>(entry[token_column]), std::move(logprobs));
}

}  // namespace tegula::llm
