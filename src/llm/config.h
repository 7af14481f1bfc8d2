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
  std::string_view head = "lm_head";
  // Within a layer. Without `key` and `value`, `query` is all three.
  std::string_view attention_norm, query, key, value, output, mlp_norm, gate, up, down;
  std::string_view query_norm = "self_attn.q_norm", key_norm = "self_attn.k_norm";
  bool input_major = false;  ///< A layer's matrices are stored [in, out].
  /// In the queries and keys, the two rows that RoPE turns together are neighbours, and not half a head apart.
  bool interleaved_heads = false;
};

/// What a checkpoint with one tensor for each expert calls a layer's mixture, and the modules of an expert. Without
/// `mixture`, the modules are the layer's own, and each holds all the experts.
struct ExpertNames {
  std::string_view mixture, gate, up, down;
  std::string_view router = "gate";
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

// What the readers of settings share.

// Far beyond any real model, and small enough that no product of sizes overflows.
inline constexpr std::int64_t max_size = std::int64_t{1} << 24;
inline constexpr std::int64_t max_layers = 4096;
inline constexpr std::int64_t max_experts = 16384;

std::int64_t as_size(const Json& setting, std::int64_t most = max_size);
std::int64_t size_or(const std::optional<Json>& setting, std::int64_t fallback, std::int64_t most = max_size);
double as_positive(const Json& setting);
double positive_or(const std::optional<Json>& setting, double fallback);

/// Checks the heads, and gives every layer the usual attention. `json` takes the blame, here and below.
void add_layers(Config& config, const Json& json, std::int64_t count);
/// RoPE's angles for one position, before any scaling.
std::vector<double> rope_frequencies(double theta, const Config& config, const Json& json);
Tensor tanh_gelu(const Tensor& x);

/// Throws `unsupported`, with the setting's name and value.
[[noreturn]] void refuse_setting(const Json& setting, std::string_view advice = {});

/// A setting that is not implemented, and the value with which it does nothing.
struct NeutralSetting {
  std::string_view key;
  std::optional<double> value = {};  ///< False is 0. With nothing, only an empty list or object is neutral.
};
void refuse_unless_neutral(const Json& json, const std::vector<NeutralSetting>& settings, std::string_view advice = {});

}  // namespace tegula::llm
