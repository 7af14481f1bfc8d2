#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "llm/config.h"
#include "tegula/llm.h"

namespace tegula::llm {

/// A linear layer, whose weight is [out, in], or a norm.
struct Module {
  Tensor weight;
  std::optional<Tensor> bias;
};

struct MlpWeights {
  std::optional<Module> gate;
  Module up, down;
};

struct MixtureWeights {
  Module router;
  Tensor gate, up, down;  ///< [experts, out, in]
};

struct LayerWeights {
  Module attention_norm;
  Module qkv;  ///< The rows of the queries, then the keys, then the values: one product serves all three.
  std::optional<Module> query_norm, key_norm;
  Module output;
  Module mlp_norm;
  std::variant<MlpWeights, MixtureWeights> mlp;
};

struct Weights {
  Tensor embedding;
  std::optional<Tensor> position_embedding, inverse_frequencies;
  std::vector<LayerWeights> layers;
  Module final_norm;
  Module head;  ///< Shares the embedding's memory if they are tied.
  std::int64_t nbytes = 0;
};

/// Reads the safetensors in `folder`. The device never holds more than the result.
Weights load_weights(const std::string& folder, const Config& config, const LoadOptions& options);

}  // namespace tegula::llm
