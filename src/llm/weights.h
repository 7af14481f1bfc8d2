#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/stored_tensor.h"
#include "llm/adapter.h"
#include "llm/config.h"
#include "tegula/llm.h"
#include "tensor/ops/packed.h"

namespace tegula::llm {

/// [out, in], or several of those.
using Matrix = std::variant<Tensor, tensor::PackedMatrix>;

struct Linear {
  Matrix weight;
  std::optional<Tensor> bias;
};

struct Norm {
  Tensor weight;
  std::optional<Tensor> bias;
};

struct MlpWeights {
  std::optional<Linear> gate;
  Linear up, down;
};

struct MixtureWeights {
  Linear router;
  Matrix gate, up, down;  ///< [experts, out, in]
};

struct LayerWeights {
  Norm attention_norm;
  /// The rows of the queries, then the keys, then the values. One product serves all that are packed alike.
  std::vector<Linear> qkv;
  std::optional<Norm> query_norm, key_norm;
  Linear output;
  Norm mlp_norm;
  std::variant<MlpWeights, MixtureWeights> mlp;
};

struct Weights {
  Matrix embedding;
  std::optional<Tensor> position_embedding, inverse_frequencies;
  std::vector<LayerWeights> layers;
  Norm final_norm;
  Matrix head;  ///< Shares the embedding's memory if they are tied.
  std::int64_t nbytes = 0;
};

struct Checkpoint {
  std::string path;
  StoredTensors tensors;
  const char* settings;  ///< What the `Config` came from, for errors.
  LowRankUpdates updates;
};

/// The device never holds more than the result. A weight that the model would not use is refused.
Weights load_weights(const Checkpoint& checkpoint, const Config& config, const LoadOptions& options);

}  // namespace tegula::llm
