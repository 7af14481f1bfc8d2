#include "llm/generator.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/extent.h"
#include "core/interrupt.h"
#include "core/text.h"

namespace tegula::llm {
namespace {

// A prompt is read in as many wide chunks as it fills, and the rest in narrow ones. Each starts at a multiple of its
// width, so prompts that start alike are cut alike.
constexpr std::int64_t narrow_chunk = 32;
constexpr std::int64_t wide_chunk = 256;

/// The span of the first steps, which is also the room that a cache has before it first grows.
constexpr std::int64_t first_span = 1024;

// Reading a token waits for the device to fall idle, so a fast one runs a burst of steps between reads. A burst is
// short enough that text flows evenly, and that little is wasted after the last token.
constexpr double burst_seconds = 0.03;
constexpr double longest_burst = 32;

/// Where the wide chunks of a prompt end.
std::int64_t wide_end(const std::vector<TokenId>& prompt) { return std::ssize(prompt) / wide_chunk * wide_chunk; }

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
    : sequence_(std::move(sequence)), context_(context), preallocate_(preallocate) {}

void Generator::start(Request request) {
  const std::vector<TokenId> last = std::exchange(request_, std::move(request)).prompt;
  const std::vector<TokenId>& prompt = request_.prompt;
  const std::int64_t common = std::ranges::mismatch(last, prompt).in1 - last.begin();
  // The last token runs again even if it is cached, for its logits.
  cached_ = std::min({cached_, common, std::ssize(prompt) - 1});
  if (wide_end(last) != wide_end(prompt)) cached_ = std::min({cached_, wide_end(last), wide_end(prompt)});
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
      // Its steps are short, and a generation that is interrupted between them can go on.
      const Uninterrupted to_the_end;
      decode();
    }
    if (tokens_[delivered_] == no_token) fail_on_logits(delivered_, sequence_.dtype());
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

Explanation Generator::explain(const Sampling& sampling, const ExplainOptions& options) && {
  reserve(1);
  sequence_.set_sampling(sampling, 0);
  sequence_.assign({});
  return std::move(sequence_).explain(span_for(1), options);
}

bool Generator::ends_text(TokenId token) const {
  return token == no_token || std::ranges::find(request_.eos, token) != request_.eos.end();
}

std::int64_t Generator::span_for(std::int64_t length) const {
  return std::min(std::max(first_span, ceil_pow2(length)), context_);
}

void Generator::reserve(std::int64_t length) {
  if (length > sequence_.capacity()) sequence_.grow(preallocate_ ? context_ : span_for(length));
}

bool Generator::prefill(const std::function<bool()>& interrupted) {
  const Clock::time_point start = Clock::now();
  const std::int64_t length = std::ssize(tokens_), fresh = length - cached_;
  reserve(length + 1);
  sequence_.set_sampling(request_.sampling, request_.seed);
  while (cached_ < length) {
    if (interrupted()) return false;
    // A chunk that is partly cached runs whole.
    const std::int64_t chunk = cached_ < wide_end(tokens_) ? wide_chunk : narrow_chunk;
    const std::int64_t first = cached_ / chunk * chunk;
    // A very short prompt may be narrower, since any later one runs the first chunk again.
    const std::int64_t width = std::min(length == 1 ? 1 : length <= chunk / 2 ? chunk / 2 : chunk, context_ - first);
    cached_ = std::min(first + width, length);
    sequence_.assign(std::span(tokens_).first(cached_));
    sequence_.step(first, {.width = width, .span = span_for(first + width)});
    // Enqueuing a long prompt whole would leave nothing to interrupt.
    if (cached_ < length && chunk == wide_chunk) sequence_.read();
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
  for (std::int64_t i = 0; i < in_flight_; ++i) sequence_.step(span_for(length + i + 1));
}

void Generator::collect(std::int64_t steps) {
  const std::vector<TokenId> text = sequence_.read();
  for (const TokenId token : std::span(text).subspan(tokens_.size(), steps)) {
    tokens_.push_back(token);
    if (ends_text(token)) break;
  }
}

}  // namespace tegula::llm
