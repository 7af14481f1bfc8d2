#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "llm/engine/cache.h"
#include "llm/engine/sampling.h"
#include "llm/layers/decoder.h"
#include "tegula/jit.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {

/// What a step appends where the logits are not finite. The host finds it as it reads the text, so no step waits.
inline constexpr TokenId no_token = -1;

/// The sizes that a step's program is planned for. Other sizes give other kernels, which round differently.
struct StepShape {
  std::int64_t width = 1;  ///< The tokens that it runs.
  std::int64_t span = 0;   ///< See `Batch`. At most the capacity.
  bool is_long = false;
};

/// A text on the device: its tokens, its length and its cache. A step takes all that it needs from these, so steps
/// follow each other with no word from the host.
class Sequence {
 public:
  /// `decoder` must outlive it. Sequences of one decoder may share `programs`.
  Sequence(const Decoder& decoder, JitCache programs)
      : decoder_(&decoder), programs_(std::move(programs)), cache_(decoder.states, decoder.device) {}

  const Decoder& decoder() const { return *decoder_; }
  /// Once it has grown, the sequence needs `assign`. Clearing it is the way to recover from an error.
  Cache& cache() { return cache_; }
  const Cache& cache() const { return cache_; }

  void set_sampling(const Sampling& sampling, std::uint64_t seed);
  /// Replaces the tokens, with fewer than the capacity, and leaves the cache as it is.
  void assign(std::span<const TokenId> tokens);
  /// Enqueues running the last token through the decoder, and appending the one that follows. Those before it must be
  /// in the cache.
  void step(const StepShape& shape);
  /// The same for the tokens from `start` on, which are padded to the width.
  void step(std::int64_t start, const StepShape& shape);
  /// Waits for the steps, and gives `capacity` tokens, of which the text is the first.
  std::vector<TokenId> read() const { return tokens_.to_vector<TokenId>(); }

  /// The program of `step(shape)`, which takes the tensors with it.
  Explanation explain(const StepShape& shape, const ExplainOptions& options) &&;

 private:
  Tensor index(std::int64_t value) const;
  /// The tensors that a step changes.
  std::vector<Tensor*> state();
  std::vector<JitCache::Argument> take_arguments();
  JitCache::Body body(const StepShape& shape) const;
  void advance(const StepShape& shape);

  const Decoder* decoder_;
  JitCache programs_;
  SamplingStages stages_{Sampling{}};
  SamplingInputs sampling_;
  Tensor tokens_, length_;
  Tensor start_;  ///< Of a step that is wider than one token.
  Cache cache_;
};

}  // namespace tegula::llm
