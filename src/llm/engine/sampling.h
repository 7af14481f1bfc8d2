// Choosing tokens from logits, on the device, for a batch whose sequences each have settings of their own.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "llm/engine/draw.h"
#include "llm/engine/sequence.h"
#include "tegula/tensor.h"

namespace tegula::llm {

/// The most steps between two reads by the host.
inline constexpr std::int64_t longest_burst = 32;

/// What is added to each sequence's logits, and how often each token is in its text, by its row in the cache.
class Adjustments {
 public:
  explicit Adjustments(const Decoder& decoder) : decoder_(&decoder) {}

  /// For a sequence that has just got its lease.
  void start(const Sequence& sequence);

 private:
  friend class Sampler;

  const Decoder* decoder_;
  Tensor table_;  ///< float32 [rows, 2, vocabulary], once a sequence needs it.
};

/// Serves the steps of one burst. Its program depends only on which settings have any effect in the batch.
class Sampler {
 public:
  /// The batch is padded to `size`.
  Sampler(std::span<Sequence* const> batch, std::int64_t size, Adjustments& adjustments);

  /// For an `Update` that calls `choose`.
  std::vector<Tensor*> inputs() { return {&settings_, &seeds_, &masks_}; }
  std::vector<Tensor*> outputs();
  std::string key() const;

  /// From float32 `logits` [size, vocabulary] and the `lengths` [size] of the texts, the next tokens: int32 [size, 1].
  /// They go into the log too.
  Tensor choose(const Tensor& logits, const Tensor& lengths);
  const Tensor& log() const { return log_; }

 private:
  Tensor setting(int column) const;
  Tensor adjust(const Tensor& logits) const;
  DrawSettings draw_settings(const Tensor& lengths) const;

  Tensor* adjustments_;
  bool adjusts_ = false, is_random_ = false, has_top_k_ = false, has_top_p_ = false, has_logprobs_ = false;
  Tensor settings_, seeds_, masks_;
  Tensor log_, turn_;
};

/// A sampler's log, on the host.
class TokenLog {
 public:
  /// Waits for the steps.
  explicit TokenLog(const Tensor& log) : shape_(log.shape()), values_(log.to_vector<float>()) {}

  /// Appends what a step chose at a `place` of the batch.
  void give(std::int64_t step, std::int64_t place, Sequence& sequence) const;

 private:
  Shape shape_;
  std::vector<float> values_;
};

}  // namespace tegula::llm
