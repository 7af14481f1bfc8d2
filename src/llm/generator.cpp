#include "llm/generator.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/extent.h"

namespace tegula::llm {
namespace {

// A prompt is read in chunks whose widths are powers of two, so that few programs serve all prompts.
constexpr std::int64_t narrowest_chunk = 16;
constexpr std::int64_t widest_chunk = 256;

// Reading a token waits for the device to fall idle, so a fast one runs a burst of steps between reads. A burst is
// short enough that text flows evenly, and that little is wasted after the last token.
constexpr double burst_seconds = 0.03;
constexpr double longest_burst = 32;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::max(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), 1e-9);
}

}  // namespace

Generator::Generator(Sequence sequence, std::int64_t first_capacity, std::int64_t context)
    : sequence_(std::move(sequence)), first_capacity_(first_capacity), context_(context) {}

void Generator::start(Request request) {
  request_ = std::move(request);
  const std::vector<TokenId>& prompt = request_.prompt;
  const std::int64_t common = std::ranges::mismatch(tokens_, prompt).in1 - tokens_.begin();
  // The last token runs again even if it is cached, for its logits.
  cached_ = std::min({cached_, common, std::ssize(prompt) - 1});
  tokens_ = prompt;
  delivered_ = std::ssize(prompt);
  figures_ = {.cached_tokens = cached_};
  burst_ = 1;
  in_flight_ = 0;
  decoded_ = {};
}

std::optional<TokenId> Generator::next(const std::function<bool()>& interrupted) {
  try {
    if (tokens_.size() == request_.prompt.size()) {
      if (!prefill(interrupted)) return {};
    } else if (delivered_ == std::ssize(tokens_)) {
      decode();
    }
  } catch (...) {
    clear();
    throw;
  }
  return tokens_[delivered_++];
}

void Generator::clear() {
  sequence_.clear();
  cached_ = 0;
}

bool Generator::ends_text(TokenId token) const { return std::ranges::find(request_.eos, token) != request_.eos.end(); }

void Generator::reserve(std::int64_t length) {
  if (length > sequence_.capacity()) sequence_.grow(std::min(std::max(first_capacity_, ceil_pow2(length)), context_));
}

bool Generator::prefill(const std::function<bool()>& interrupted) {
  const Clock::time_point start = Clock::now();
  const std::int64_t length = std::ssize(tokens_), fresh = length - cached_;
  reserve(length + 1);
  sequence_.set_sampling(request_.sampling, request_.seed);
  while (cached_ < length) {
    if (interrupted()) return false;
    const std::int64_t count = std::min(length - cached_, widest_chunk);
    // A chunk that is too wide reaches back over tokens that are cached already, or else is padded.
    const std::int64_t width = count == 1 ? 1 : std::max(ceil_pow2(count), narrowest_chunk);
    cached_ += count;
    sequence_.assign(std::span(tokens_).first(cached_));
    sequence_.step(std::min(width, sequence_.capacity()));
    // Enqueuing a long prompt whole would leave nothing to interrupt.
    if (cached_ < length) sequence_.read();
  }
  collect(1);
  figures_.prefill_tokens_per_s = static_cast<double>(fresh) / seconds_since(start);
  return true;
}

void Generator::decode() {
  if (in_flight_ == 0) enqueue();
  const std::int64_t steps = std::exchange(in_flight_, 0);
  collect(steps);

  const double seconds = seconds_since(enqueued_at_), rate = static_cast<double>(steps) / seconds;
  const bool first = decoded_.steps == 0;
  decoded_.steps += steps;
  if (!first) decoded_.seconds += seconds;
  figures_.decode_tokens_per_s = first ? rate : static_cast<double>(decoded_.steps - 1) / decoded_.seconds;
  burst_ = static_cast<std::int64_t>(std::clamp(rate * burst_seconds, 1.0, longest_burst));

  // A fast device works on while the caller handles these tokens. On a slow one, that would only delay them.
  if (burst_ > 1 && std::ssize(tokens_) < request_.limit && !ends_text(tokens_.back())) enqueue();
}

void Generator::enqueue() {
  enqueued_at_ = Clock::now();
  const std::int64_t length = std::ssize(tokens_);
  if (length == sequence_.capacity()) {
    reserve(length + 1);
    sequence_.assign(tokens_);
  }
  in_flight_ = std::min({burst_, request_.limit - length, sequence_.capacity() - length});
  for (std::int64_t i = 0; i < in_flight_; ++i) sequence_.step(1);
}

void Generator::collect(std::int64_t steps) {
  const std::vector<TokenId> text = sequence_.read();
  // Steps past the end of the text leave entries in the cache that nothing reads.
  for (const TokenId token : std::span(text).subspan(tokens_.size(), steps)) {
    tokens_.push_back(token);
    if (ends_text(token)) break;
  }
  cached_ = std::ssize(tokens_) - 1;
}

}  // namespace tegula::llm
