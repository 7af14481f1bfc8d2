#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "llm/decoder.h"
#include "llm/sampling.h"
#include "tegula/jit.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {

/// A text on the device: its tokens, its length and its KV cache. A step takes all that it needs from these, so steps
/// follow each other with no word from the host.
class Sequence {
 public:
  /// `decoder` must outlive it. Sequences of one decoder may share `programs`.
  Sequence(const Decoder& decoder, JitCache programs) : decoder_(&decoder), programs_(std::move(programs)) {}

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
  /// Enqueues running the last `width` tokens through the decoder, and appending the token that follows. Those before
  /// them must be in the cache. A shorter text is padded.
  void step(std::int64_t width);
  /// Waits for the steps, and gives `capacity` tokens, of which the text is the first.
  std::vector<TokenId> read() const { return tokens_.to_vector<TokenId>(); }

  /// The program of `step(1)`, which takes the tensors with it.
  Explanation explain(const ExplainOptions& options) &&;

 private:
  /// The tensors that a step changes.
  std::vector<Tensor*> state();
  std::vector<JitCache::Argument> take_arguments();
  JitCache::Body body(std::int64_t width) const;
  void advance(std::int64_t width);

  const Decoder* decoder_;
  JitCache programs_;
  SamplingStages stages_{Sampling{}};
  SamplingInputs sampling_;
  Tensor tokens_, length_;
  std::vector<Tensor> cache_;
};

}  // namespace tegula::llm
