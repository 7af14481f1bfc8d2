#include "llm/engine/sequence.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <utility>

#include "core/extent.h"
#include "core/text.h"
#include "llm/engine/logits_error.h"

namespace tegula::llm {
namespace {

/// Where the longest end of `text` starts that `stop` could go on from.
std::size_t find_start_of(std::string_view stop, std::string_view text) {
  std::size_t start = text.size() - std::min(text.size(), stop.size() - 1);
  while (!stop.starts_with(text.substr(start))) ++start;
  return start;
}

/// Clears the bit of each token that would repeat a run of `size`. The search is Knuth, Morris and Pratt's, since all
/// requests wait for it: its time does not grow with `size`.
void forbid_repeats(std::span<const TokenId> text, std::size_t size, std::span<std::uint32_t> mask) {
  if (text.size() < size) return;
  const std::span<const TokenId> tail = text.last(size - 1);
  std::vector<std::size_t> borders(size);  // For each length of a match, the next shorter match that ends there too.
  const auto extend = [&](std::size_t matched, TokenId token) -> std::size_t {
    for (; matched == tail.size() || tail[matched] != token; matched = borders[matched]) {
      if (matched == 0) return 0;
    }
    return matched + 1;
  };
  for (std::size_t i = 1; i < tail.size(); ++i) borders[i + 1] = extend(borders[i], tail[i]);

  std::size_t matched = 0;
  for (const TokenId token : text) {
    if (matched == tail.size()) mask[token / 32] &= ~(1U << token % 32);
    matched = extend(matched, token);
  }
}

bool allows_a_token(std::span<const std::uint32_t> mask, const Request& request, std::int64_t vocab_size) {
  for (TokenId token = 0; token < vocab_size; ++token) {
    if (!mask.empty() && (mask[token / 32] >> token % 32 & 1) == 0) continue;
    const auto bias = request.logit_bias.find(token);
    if (bias == request.logit_bias.end() || std::isfinite(bias->second)) return true;
  }
  return false;
}

}  // namespace

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::max(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), 1e-9);
}

Sequence::Sequence(Request request, const Decoder& decoder)
    : request_(std::move(request)),
      decoder_(&decoder),
      channel_(std::make_shared<Channel>(request_.prompt, request_.stop)),
      text_(request_.prompt) {
  if (length() == request_.limit) {
    channel_->send({.stop_reason = request_.reason_at_limit});
  } else if (request_.matcher && request_.matcher->is_complete()) {
    channel_->send({.stop_reason = StopReason::eos});
  } else {
    update_mask();
  }
}

void Sequence::update_mask() {
  const std::int64_t size = request_.sampling.no_repeat_ngram_size;
  if (!request_.matcher && size == 0) return;
  mask_.assign(ceil_div(decoder_->vocab_size, 32), ~0U);
  if (request_.matcher) request_.matcher->fill_mask(mask_);
  if (size > 0) forbid_repeats(text_, size, mask_);
}

void Sequence::fail_on_logits() const {
  if (!allows_a_token(mask_, request_, decoder_->vocab_size)) {
    tegula::fail(ErrorCode::out_of_range, "the settings forbid every token after ", length(), " tokens");
  }
  const Dtype dtype = decoder_->dtype;
  const char* advice = dtype == float16    ? "its activations probably overflow, so try the dtype bfloat16 or float32"
                       : dtype == bfloat16 ? "try the dtype float32, and if that fails too, the weights are damaged"
                                           : "its weights are probably damaged";
  throw LogitsError(str("the model's logits after ", length(), " tokens are NaN or infinite in ", dtype, ": ", advice));
}

bool Sequence::release_text(std::string& text, bool is_last) {
  std::size_t found = std::string::npos, safe = held_.size();
  for (const std::string& stop : request_.stop_strings) {
    found = std::min(found, held_.find(stop));
    if (!is_last) safe = std::min(safe, find_start_of(stop, held_));
  }
  const bool stops = found != std::string::npos;
  text = held_.substr(0, stops ? found : safe);
  held_.erase(0, safe);
  return stops;
}

std::optional<StopReason> Sequence::take(TokenId token, std::string& text) {
  if (token == no_token) fail_on_logits();
  text_.push_back(token);
  std::optional<StopReason> reason;
  if (std::ranges::count(request_.eos, token) > 0) {
    reason = StopReason::eos;
  } else {
    if (request_.decoder) held_ += request_.decoder->push(token);
    if (length() == request_.limit) reason = request_.reason_at_limit;
    if (std::optional<GrammarMatcher>& matcher = request_.matcher) {
      if (!matcher->accept(token)) tegula::fail(ErrorCode::internal, "token ", token, " was drawn against its mask");
      if (matcher->is_complete()) reason = StopReason::eos;
    }
  }
  if (reason && request_.decoder) held_ += request_.decoder->finish();
  if (release_text(text, reason.has_value())) return StopReason::stop_string;
  return reason;
}

void Sequence::append(TokenId token, std::optional<Logprobs> logprobs) {
  if (admitted_at_ && text_.size() == request_.prompt.size()) {
    const auto fresh = static_cast<double>(length() - news_.figures.cached_tokens);
    news_.figures.prefill_tokens_per_s = fresh / seconds_since(*admitted_at_);
  }
  try {
    Delivery::Piece piece{.token = token, .logprobs = std::move(logprobs)};
    news_.stop_reason = take(token, piece.text);
    news_.pieces.push_back(std::move(piece));
    has_ended_ = news_.stop_reason.has_value();
    if (!has_ended_) update_mask();
  } catch (...) {
    fail(std::current_exception());
  }
}

void Sequence::fail(std::exception_ptr error) {
  news_.error = std::move(error);
  has_ended_ = true;
}

void Sequence::deliver() {
  if (news_.pieces.empty() && !news_.error) return;
  channel_->send(std::exchange(news_, {.figures = news_.figures}));
}

bool Sequence::note_admission(std::int64_t cached_tokens) {
  if (admitted_at_) return false;
  admitted_at_ = std::chrono::steady_clock::now();
  news_.figures.cached_tokens = cached_tokens;
  return true;
}

void Sequence::note_decoding(std::int64_t steps, double seconds) {
  const bool is_first = decoded_steps_ == 0;
  decoded_steps_ += steps;
  if (!is_first) decoding_seconds_ += seconds;
  news_.figures.decode_tokens_per_s =
      is_first ? static_cast<double>(steps) / seconds : static_cast<double>(decoded_steps_ - 1) / decoding_seconds_;
}

}  // namespace tegula::llm
