// Multi-head latent attention: the keys and values of all heads are projections of one short vector for each token.
#pragma once

#include <cstdint>
#include <optional>

#include "llm/layers/attention.h"

namespace tegula::llm {

struct LatentSettings {
  std::optional<std::int64_t> query_rank;  ///< Queries may pass through a short vector too.
  std::int64_t rank = 0;
  /// Of a head: the part of a key that comes from the latent vector, the part that RoPE turns, and a value.
  std::int64_t key_size = 0, rope_size = 0, value_size = 0;
  Rope rope;
  double scale = 1;
  bool bias = false;
};

/// It keeps only the latent vectors and the turned keys, which all heads share. The projections that would make keys
/// and values of them are applied to the queries and to the results instead.
struct LatentAttention {
  LatentSettings settings;
  Projections inputs;  ///< The queries or their short form, and the latent vector with the key to turn.
  Norm query_norm, latent_norm;
  std::optional<Linear> query;
  Tensor to_latent;    ///< [heads, rank, key size]
  Tensor from_latent;  ///< [heads, value size, rank]
  Linear output;
  int slot = 0;

  Tensor operator()(const Tensor& x, Step& step) const;
};

LatentAttention load_latent_attention(const Loader& layer, const Config& config, const LatentSettings& settings);

}  // namespace tegula::llm
