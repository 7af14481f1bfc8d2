#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "llm/engine/chunks.h"
#include "llm/engine/sequence.h"

namespace tegula::llm {

/// Extends a prompt one token at a time. It decides which steps of a `Sequence` run when, and knows what its cache
/// holds. It may be restarted at any point, after an error too.
///
/// How a step rounds depends on its shape, so the steps follow from the request alone, and the cache is reused only
/// where they are those that filled it. The tokens are then those of a new generator, whatever this one did before.
class Generator {
 public:
  struct Request {
    std::vector<TokenId> prompt;
    /// The length at which the text ends, if none of `eos` comes first. The caller reads no further.
    std::int64_t limit = 0;
    std::vector<TokenId> eos;
    Sampling sampling;
    std::uint64_t seed = 0;
  };

  struct Figures {
    std::int64_t cached_tokens = 0;
    double prefill_tokens_per_s = 0, decode_tokens_per_s = 0;
  };

  /// The cache grows with the text up to `context` tokens, or with `preallocate` has that size from the first prompt.
  Generator(Sequence sequence, std::int64_t context, bool preallocate);

  /// Does no work on the device.
  void start(Request request);
  /// Nothing if `interrupted` says so while the prompt is read.
  std::optional<TokenId> next(const std::function<bool()>& interrupted);
  /// Frees the cache.
  void clear();
  /// The program that makes each of the first tokens.
  Explanation explain(const Sampling& sampling, const ExplainOptions& options) &&;

  bool ends_text(TokenId token) const;
  const Figures& figures() const { return figures_; }
  std::int64_t cache_nbytes() const { return sequence_.cache().nbytes(); }

 private:
  using Clock = std::chrono::steady_clock;

  std::int64_t span_for(std::int64_t length) const;
  void reserve(std::int64_t length);
  /// Makes `text` the one to read, and takes the cache back to the last point that the two texts share.
  void plan(std::vector<TokenId> text);
  /// Whether the text has outgrown the short context since it was read.
  bool must_read_again() const;
  bool prefill(const std::function<bool()>& interrupted);
  void decode();
  void enqueue();
  void collect(std::int64_t steps);

  Sequence sequence_;
  Chunking chunking_;
  std::int64_t context_;
  bool preallocate_;
  Request request_;
  Figures figures_;

  std::vector<TokenId> tokens_;     ///< The text, as far as the host has read it.
  std::int64_t prompt_length_ = 0;  ///< How many of those are read in chunks.
  std::vector<Chunk> chunks_;
  std::int64_t cached_ = 0;     ///< How many of the prompt's are in the cache.
  std::int64_t seen_ = 0;       ///< How many tokens the layers have taken in, with those of the steps in flight.
  std::int64_t delivered_ = 0;  ///< How many of those the caller has.

  std::int64_t burst_ = 1;  ///< How many steps to enqueue between two reads.
  std::int64_t in_flight_ = 0;
  Clock::time_point enqueued_at_;
  struct {
    std::int64_t steps = 0;
    double seconds = 0;  ///< Of all steps but the first.
  } decoded_;
};

}  // namespace tegula::llm
