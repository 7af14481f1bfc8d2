// Choosing a token from logits, on the device.
#pragma once

#include <cstdint>
#include <string>

#include "tegula/tensor.h"

namespace tegula::llm {

/// As in `GenerateOptions`. The defaults take the likeliest token.
struct Sampling {
  double repetition_penalty = 1;
  double temperature = 0;
  std::int64_t top_k = 0;
  double top_p = 1;
};

/// Which settings have any effect. A program depends on these alone, and reads the values from a tensor.
struct SamplingStages {
  explicit SamplingStages(const Sampling& sampling);
  /// Differs for different stages.
  std::string key() const;

  bool penalty, random, top_k, top_p;
};

Tensor to_tensor(const Sampling& sampling, const Device& device);

struct SamplingInputs {
  Tensor settings;  ///< From `to_tensor`.
  Tensor key;       ///< A random key that serves this token alone.
  Tensor seen;      ///< For the penalty: an int32 for each token, 1 if it is in the text so far.
};

struct Choice {
  Tensor token;  ///< An int32.
  Tensor valid;  ///< False if the logits have a NaN or no finite maximum, which makes the token meaningless.
};

/// From float32 `logits` [vocabulary], each of shape [1]. Tokens that tie with the last one kept are kept too.
Choice sample(const Tensor& logits, const SamplingStages& stages, const SamplingInputs& inputs);

}  // namespace tegula::llm
