#pragma once

#include <cstdint>
#include <span>

#include "llm/config.h"
#include "llm/weights.h"

namespace tegula::llm {

/// The keys and then the values of each layer in turn, for one sequence.
struct KvCache {
  std::span<Tensor> tensors;
  /// Attention is planned for this many keys, so that how it rounds does not depend on how large the tensors are.
  std::int64_t span = 0;
};

/// A decoder-only transformer, as functions of tensors.
struct Decoder {
  Config config;
  Weights weights;

  /// The last layer's output [batch, length, hidden] for `ids` [batch, length], the first of which is at position
  /// `start`, an int32 of shape [1]. With a `cache`, it writes its keys and values there and sees the earlier ones too.
  Tensor hidden_states(const Tensor& ids, const Tensor& start, const KvCache& cache = {}) const;
  /// In float32.
  Tensor logits(const Tensor& hidden) const;

  std::size_t cache_tensors() const { return 2 * config.layers.size(); }
  Shape cache_shape(std::int64_t capacity) const { return {1, config.key_heads, capacity, config.head_size}; }

  Device device() const { return weights.final_norm.weight.device(); }
  Dtype dtype() const { return weights.final_norm.weight.dtype(); }
  /// Throws if there are no position embeddings for `length` tokens.
  void require_positions(std::int64_t length) const;
};

}  // namespace tegula::llm
