// What config.json says about a decoder. Architectures differ only in these values.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "tegula/tensor.h"

namespace tegula::llm {

/// What a checkpoint calls each module, which has a ".weight" and perhaps a ".bias". An empty name is a module that the
/// architecture lacks.
struct ModuleNames {
  std::string_view prefix;  ///< Of all but the head. A checkpoint of the bare model leaves it out.
  std::string_view embedding, position_embedding, layers, final_norm;
  // Within a layer. Without `key` and `value`, `query` is all three.
  std::string_view attention_norm, query, key, value, output, mlp_norm, gate, up, down;
  bool input_major = false;  ///< A layer's matrices are stored [in, out].
};

/// What a checkpoint with one tensor for each expert calls a layer's mixture, and the modules of an expert.
struct ExpertNames {
  std::string_view mixture, gate, up, down;
};

/// A mixture of experts: a router picks a few of many gated MLPs for each token, and weighs their results.
struct MixtureConfig {
  ExpertNames names;
  std::int64_t experts = 0, experts_per_token = 0, mlp_size = 0;
  bool normalize = true;  ///< The shares of a token's experts add up to 1.
};

struct LayerConfig {
  double attention_scale = 1;
  /// How many keys a query sees, its own included.
  std::optional<std::int64_t> window;
  bool has_mixture = false;  ///< In place of its MLP.
};

struct Config {
  ModuleNames names;
  std::int64_t vocab_size = 0, context_length = 0;
  std::int64_t hidden_size = 0, mlp_size = 0;
  std::int64_t heads = 0, key_heads = 0, head_size = 0;
  std::vector<LayerConfig> layers;
  MixtureConfig mixture;

  bool layer_norm = false;  ///< Otherwise RMS norms.
  bool head_norms = false;  ///< Each head's queries and keys are normalised.
  double norm_eps = 0;
  bool qkv_bias = false, output_bias = false, mlp_bias = false;
  bool tied_embeddings = false;
  Tensor (*activation)(const Tensor&) = nullptr;
  /// RoPE's angles for one position. With none, positions are learned.
  std::vector<float> inverse_frequencies;
  std::optional<Dtype> dtype;
};

Config read_config(const Json& json);

/// Throws `unsupported`, with the setting's name and value.
[[noreturn]] void refuse_setting(const Json& setting, std::string_view advice = {});

/// A setting that is not implemented, and the value with which it does nothing.
struct NeutralSetting {
  std::string_view key;
  std::optional<double> value = {};  ///< False is 0. With nothing, only an empty list or object is neutral.
};
void refuse_unless_neutral(const Json& json, const std::vector<NeutralSetting>& settings, std::string_view advice = {});

}  // namespace tegula::llm
