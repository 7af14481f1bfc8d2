#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "llm/config.h"
#include "llm/layers/linear.h"
#include "llm/layers/step.h"

namespace tegula::llm {

struct MlpNames {
  /// Empty if it has no gate.
  Name gate{"mlp.gate_proj", "ffn_gate"};
  Name up{"mlp.up_proj", "ffn_up"}, down{"mlp.down_proj", "ffn_down"};
};

/// Of the MLP that takes every token beside a mixture. `module` is what transformers calls it.
MlpNames shared_expert(const std::string& module);

struct MlpSettings {
  std::optional<std::int64_t> size;  ///< The model's by default.
  LinearOptions options = {};
  MlpNames names = {};
};

struct Mlp {
  Activation activation = nullptr;
  std::optional<Linear> gate;
  Linear up, down;

  Tensor operator()(const Tensor& x, const Step& step) const;
};

Mlp load_mlp(const Loader& layer, const Config& config, const MlpSettings& settings = {});
/// One whose `size` rows of the gate and of the way up are one matrix.
Mlp load_joined_mlp(const Loader& layer, const Config& config, std::int64_t size, const Name& joined, const Name& down);

}  // namespace tegula::llm
