// The settings that every family has.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "llm/loader.h"

namespace tegula::llm {

enum class NormKind : std::uint8_t {
  rms,
  rms_plus_one,  ///< transformers stores its weight less 1. GGUF has added that.
  layer,
};

using Activation = Tensor (*)(const Tensor&);

struct Config {
  std::int64_t vocab_size = 0, context_length = 0, layers = 0;
  std::int64_t hidden_size = 0, mlp_size = 0;
  std::int64_t heads = 0, key_heads = 0, head_size = 0;
  NormKind norm = NormKind::rms;
  double norm_eps = 0;
  Activation activation = nullptr;
  bool tied_embeddings = false;
};

/// What transformers takes for a family where config.json is silent. A size that has no default here must be given.
struct Defaults {
  std::optional<std::int64_t> vocab_size, hidden_size, mlp_size, layers, heads;
  std::optional<std::int64_t> key_heads;  ///< Otherwise as many as there are heads.
  std::optional<std::int64_t> head_size;  ///< Otherwise the heads share the hidden size.
  std::int64_t context_length = 2048;
  NormKind norm = NormKind::rms;
  double norm_eps = 1e-6;
  bool tied_embeddings = false;
  bool has_own_value_size = false;  ///< Otherwise values are as long as keys.
  std::string activation = "silu";
  std::string activation_key = "hidden_act", norm_eps_key = "rms_norm_eps";
};

/// Where GGUF gives a size for each layer, this has the largest.
Config read_config(const Loader& loader, const Defaults& defaults);

/// GGUF may leave it to the embedding's shape.
std::int64_t read_vocab_size(const Loader& loader, std::optional<std::int64_t> fallback);
/// `key` is that of config.json. GGUF has none.
Activation read_activation(const Settings& settings, const std::string& key, const std::string& fallback);

}  // namespace tegula::llm
