#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "llm/decoder.h"
#include "llm/sampling.h"
#include "tegula/jit.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {

/// What a step appends where the logits are not finite. The host finds it as it reads the text, so no step waits.
inline constexpr TokenId no_token = -1;

/// The sizes that a step's program is planned for. Other sizes give other kernels, which round differently.
struct StepShape {
  std::int64_t width = 1;  ///< The tokens that it runs.
  std::int64_t span = 0;   ///< See `KvCache::span`. At most the capacity.
};

/// A text on the device: its tokens, its length and its KV cache. A step takes all that it needs from these, so steps
/// follow each other with no word from the host.
class Sequence {
 public:
  /// `decoder` must outlive it. Sequences of one decoder may share `programs`.
  Sequence(const Decoder& decoder, JitCache programs) : decoder_(&decoder), programs_(std::move(programs)) {}

  Dtype dtype() const { return decoder_->dtype(); }
  /// How many tokens it has room for.
  std::int64_t capacity() const { return cache_.empty() ? 0 : cache_.front().shape(2); }
  std::int64_t cache_nbytes() const { return cache_.empty() ? 0 : std::ssize(cache_) * cache_.front().nbytes(); }
  /// Keeps what the cache holds, but needs `assign` afterwards.
  void grow(std::int64_t capacity);
  /// Frees the cache. This is also the way to recover from an error.
  void clear() { cache_.clear(); }

  void set_sampling(const Sampling& sampling, std::uint64_t seed);
  /// Replaces the tokens, with fewer than the capacity, and leaves the cache as it is.
  void assign(std::span<const TokenId> tokens);
  /// Enqueues running the last token through the decoder, and appending the one that follows. Those before it must be
  /// in the cache.
  void step(std::int64_t span);
  /// The same for the tokens from `start` on, which are padded to the width.
  void step(std::int64_t start, const StepShape& shape);
  /// Waits for the steps, and gives `capacity` tokens, of which the text is the first.
  std::vector<TokenId> read() const { return tokens_.to_vector<TokenId>(); }

  /// The program of `step(span)`, which takes the tensors with it.
  Explanation explain(std::int64_t span, const ExplainOptions& options) &&;

 private:
  Tensor index(std::int64_t value) const;
  /// The tensors that a step changes.
  std::vector<Tensor*> state();
  std::vector<JitCache::Argument> take_arguments();
  JitCache::Body body(const StepShape& shape) const;
  void run(const StepShape& shape);
  void advance(const StepShape& shape);

  const Decoder* decoder_;
  JitCache programs_;
  SamplingStages stages_{Sampling{}};
  SamplingInputs sampling_;
  Tensor tokens_, length_;
  Tensor start_;  ///< Of a step that is wider than one token.
  std::vector<Tensor> cache_;
};

}  // namespace tegula::llm
