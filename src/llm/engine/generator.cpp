#include "llm/engine/generator.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "core/extent.h"
#include "core/interrupt.h"
#include "core/text.h"

namespace tegula::llm {
namespace {

/// The span of the first steps, which is also the room that a cache has before it first grows.
constexpr std::int64_t first_span = 1024;

// Reading a token waits for the device to fall idle, so a fast one runs a burst of steps between reads. A burst is
// short enough that text flows evenly, and that little is wasted after the last token.
constexpr double burst_seconds = 0.03;
constexpr double longest_burst = 32;

/// The one that holds `position`.
auto chunk_at(const std::vector<Chunk>& chunks, std::int64_t position) {
  return std::prev(std::ranges::upper_bound(chunks, position, {}, &Chunk::first));
}

[[noreturn]] void fail_on_logits(std::int64_t length, Dtype dtype) {
  const char* advice = dtype == float16    ? "its activations probably overflow, so try the dtype bfloat16 or float32"
                       : dtype == bfloat16 ? "try the dtype float32, and if that fails too, the weights are damaged"
                                           : "its weights are probably damaged";
  fail(ErrorCode::out_of_range, "the model's logits after ", length, " tokens are NaN or infinite in ", dtype, ": ",
       advice);
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::max(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), 1e-9);
}

}  // namespace

Generator::Generator(Sequence sequence, std::int64_t context, bool preallocate)
    : sequence_(std::move(sequence)),
      chunking_(sequence_.decoder().device.target(), sequence_.decoder().dtype),
      context_(context),
      preallocate_(preallocate) {}

void Generator::plan(std::vector<TokenId> text) {
  const std::int64_t length = std::ssize(text), common = std::ranges::mismatch(tokens_, text).in1 - tokens_.begin();
  const std::vector<Chunk> last = std::exchange(chunks_, chunking_.cut(length));
  // The last token runs again even if it is cached, for its logits.
  cached_ = std::min({cached_, common, length - 1});
  if (const auto other = std::ranges::mismatch(last, chunks_).in2; other != chunks_.end()) {
    cached_ = std::min(cached_, other->first);
  }
  if (sequence_.decoder().is_long(length) != sequence_.decoder().is_long(prompt_length_)) cached_ = 0;
  // A chunk that is partly cached runs whole.
  const std::int64_t wanted = chunk_at(chunks_, cached_)->first;
  seen_ = sequence_.cache().rewind(seen_, wanted);
  if (seen_ < wanted) cached_ = seen_;
  tokens_ = std::move(text);
  prompt_length_ = length;
}

bool Generator::must_read_again() const {
  return sequence_.decoder().is_long(std::ssize(tokens_)) && !sequence_.decoder().is_long(prompt_length_);
}

void Generator::start(Request request) {
  request_ = std::move(request);
  plan(request_.prompt);
  delivered_ = prompt_length_;
  figures_ = {.cached_tokens = cached_};
  burst_ = 1;
  in_flight_ = 0;
  decoded_ = {};
}

std::optional<TokenId> Generator::next(const std::function<bool()>& interrupted) {
  try {
    if (delivered_ == std::ssize(tokens_) && must_read_again()) plan(tokens_);
    if (std::ssize(tokens_) == prompt_length_) {
      if (!prefill(interrupted)) return {};
    } else if (delivered_ == std::ssize(tokens_)) {
      // Its steps are short, and a generation that is interrupted between them can go on.
      const Uninterrupted to_the_end;
      decode();
    }
    if (tokens_[delivered_] == no_token) fail_on_logits(delivered_, sequence_.decoder().dtype);
  } catch (...) {
    clear();
    throw;
  }
  return tokens_[delivered_++];
}

void Generator::clear() {
  sequence_.cache().clear();
  cached_ = seen_ = 0;
}

Explanation Generator::explain(const Sampling& sampling, const ExplainOptions& options) && {
  reserve(1);
  sequence_.set_sampling(sampling, 0);
  sequence_.assign({});
  return std::move(sequence_).explain({.span = span_for(1)}, options);
}

bool Generator::ends_text(TokenId token) const {
  return token == no_token || std::ranges::find(request_.eos, token) != request_.eos.end();
}

std::int64_t Generator::span_for(std::int64_t length) const {
  return std::min(std::max(first_span, ceil_pow2(length)), context_);
}

void Generator::reserve(std::int64_t length) { sequence_.cache().reserve(preallocate_ ? context_ : span_for(length)); }

bool Generator::prefill(const std::function<bool()>& interrupted) {
  const Clock::time_point start = Clock::now();
  const std::int64_t length = std::ssize(tokens_), fresh = length - cached_;
  reserve(length + 1);
  sequence_.set_sampling(request_.sampling, request_.seed);
  // A later prompt most likely goes on from the last chunk, or if it is cut otherwise, from the last of the widest.
  Cache& cache = sequence_.cache();
  const std::array returns{chunks_.back().first, (length - 1) / chunking_.widest() * chunking_.widest()};
  cache.keep_only(returns);
  for (auto chunk = chunk_at(chunks_, cached_); chunk != chunks_.end(); ++chunk) {
    if (interrupted()) return false;
    const std::int64_t first = chunk->first, width = std::min(Chunking::step_width(*chunk, length), context_ - first);
    if (first > 0 && !cache.can_rewind(length) && std::ranges::count(returns, first) > 0) cache.save(first);
    cached_ = seen_ = std::min(first + width, length);
    sequence_.assign(std::span(tokens_).first(cached_));
    sequence_.step(first, {width, span_for(first + width), sequence_.decoder().is_long(length)});
    // Enqueuing a long prompt whole would leave nothing to interrupt.
    if (cached_ < length && width == chunking_.widest()) sequence_.read();
  }
  collect(1);
  if (length == std::ssize(request_.prompt)) {
    figures_.prefill_tokens_per_s = static_cast<double>(fresh) / seconds_since(start);
  }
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
  if (burst_ > 1 && std::ssize(tokens_) < request_.limit && !ends_text(tokens_.back()) && !must_read_again()) enqueue();
}

void Generator::enqueue() {
  enqueued_at_ = Clock::now();
  const std::int64_t length = std::ssize(tokens_);
  if (length == sequence_.cache().capacity()) {
    reserve(length + 1);
    sequence_.assign(tokens_);
  }
  in_flight_ = std::min({burst_, request_.limit - length, sequence_.cache().capacity() - length});
  const Decoder& decoder = sequence_.decoder();
  const bool is_long = decoder.is_long(length);
  if (decoder.short_context && !is_long) in_flight_ = std::min(in_flight_, *decoder.short_context - length + 1);
  seen_ += in_flight_;
  for (std::int64_t i = 0; i < in_flight_; ++i) sequence_.step({.span = span_for(length + i + 1), .is_long = is_long});
}

void Generator::collect(std::int64_t steps) {
  const std::vector<TokenId> text = sequence_.read();
  for (const TokenId token : std::span(text).subspan(tokens_.size(), steps)) {
    tokens_.push_back(token);
    if (ends_text(token)) break;
  }
}

}  // namespace tegula::llm
