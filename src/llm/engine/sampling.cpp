#include "llm/engine/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/extent.h"
#include "core/text.h"
#include "llm/engine/in_place.h"
#include "tegula/launch.h"
#include "tegula/ops.h"
#include "tensor/ops/reduction.h"

namespace tegula::llm {
namespace {

using lang::Tile;
using lang::View;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The columns of the settings, which are float32.
enum Setting : std::uint8_t {
  adjustment_row,  ///< Or -1.
  repetition_penalty,
  presence_penalty,
  frequency_penalty,
  temperature,
  top_k,
  top_p,
  least_score,
  noise_scale,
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
  return {static_cast<float>(row),
          factor(sampling.repetition_penalty),
          term(sampling.presence_penalty),
          term(sampling.frequency_penalty),
          is_random ? factor(sampling.temperature) : 1,
          factor(sampling.top_k > 0 ? static_cast<double>(sampling.top_k) : huge),
          term(sampling.top_p < 1 ? sampling.top_p : huge),
          sampling.min_p > 0 ? static_cast<float>(std::log(sampling.min_p)) : std::numeric_limits<float>::lowest(),
          is_random ? 1.0F : 0.0F};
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

  const Tile words = load(masks, {sequence, start / 32}, {block_tokens / 32}, {.fill = ~0U});
  const Tile bits = expand_dims(words, 1) >> astype(lang::iota({1, 32}, 1), uint32) & 1;
  store(scores, {sequence, start}, where(reshape(bits, {block_tokens}) != 0, score, -infinity));
}

void tally_kernel(const View& tokens, const View& settings, const View& adjustments) {
  const Tile sequence = lang::block_id(0);
  const std::vector<Tile> place{astype(load(settings, {sequence, +adjustment_row}), int32), +tally_plane,
                                load(tokens, {sequence, 0})};
  store(adjustments, place, load(adjustments, place) + 1);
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

DrawSettings Sampler::draw_settings(const Tensor& lengths) const {
  // A token's noise depends on its position, and not on how the text before it was cut into steps.
  return {.temperature = setting(temperature),
          .top_k = has_top_k_ ? std::optional(setting(top_k)) : std::nullopt,
          .top_p = has_top_p_ ? std::optional(setting(top_p)) : std::nullopt,
          .floor_and_noise = slice(settings_, 1, {.start = least_score}),
          .keys = seeds_,
          .positions = lengths};
}

Tensor Sampler::choose(const Tensor& logits, const Tensor& lengths) {
  Tensor scores = adjusts_ ? adjust(logits) : logits;
  if (is_random_) scores = perturb(scores, draw_settings(lengths));
  // A NaN wins, so the winner alone tells whether the scores are valid.
  const auto [best, position] = tensor::max_with_position(scores, {.axis = 1, .keepdims = true});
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
