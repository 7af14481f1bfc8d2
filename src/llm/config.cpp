#include "llm/config.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "core/text.h"
#include "tegula/ops/elementwise.h"

namespace tegula::llm {
namespace {

constexpr std::int64_t max_head_size = 512;

constexpr ModuleNames llama_names{
    .prefix = "model.",
    .embedding = "embed_tokens",
    .layers = "layers",
    .final_norm = "norm",
    .attention_norm = "input_layernorm",
    .query = "self_attn.q_proj",
    .key = "self_attn.k_proj",
    .value = "self_attn.v_proj",
    .output = "self_attn.o_proj",
    .mlp_norm = "post_attention_layernorm",
    .gate = "mlp.gate_proj",
    .up = "mlp.up_proj",
    .down = "mlp.down_proj",
};

constexpr ModuleNames gpt2_names{
    .prefix = "transformer.",
    .embedding = "wte",
    .position_embedding = "wpe",
    .layers = "h",
    .final_norm = "ln_f",
    .attention_norm = "ln_1",
    .query = "attn.c_attn",
    .output = "attn.c_proj",
    .mlp_norm = "ln_2",
    .up = "mlp.c_fc",
    .down = "mlp.c_proj",
    .input_major = true,
};

/// The first of a setting's spellings that is there.
std::optional<Json> find_any(const Json& json, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (std::optional<Json> setting = json.find(key)) return setting;
  }
  return {};
}

Tensor exact_gelu(const Tensor& x) { return gelu(x); }

auto read_activation(const Json& setting) {
  const std::string& name = setting.as_string();
  if (name == "silu" || name == "swish") return &silu;
  if (name == "gelu") return &exact_gelu;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") return &tanh_gelu;
  if (name == "relu") return &relu;
  refuse_setting(setting, "the activations are silu, gelu, gelu_new and relu");
}

/// Llama 3.1 slows the waves that are long beside the context that it was first trained on, and keeps the short ones.
void scale_as_llama3(std::vector<double>& frequencies, const Json& rope, std::int64_t context_length) {
  const double factor = as_positive(rope.at("factor"));
  const double low = as_positive(rope.at("low_freq_factor")), high = as_positive(rope.at("high_freq_factor"));
  const auto original = static_cast<double>(size_or(rope.find("original_max_position_embeddings"), context_length));
  for (double& frequency : frequencies) {
    const double turns = original * frequency / (2 * std::numbers::pi);
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    frequency = std::lerp(frequency / factor, frequency, kept);
  }
}

std::vector<float> read_rope(const Json& json, const Config& config, double usual_theta) {
  const Json rope = find_any(json, {"rope_scaling", "rope_parameters"}).value_or(Json::parse("{}", "config.json"));
  for (const Json& place : {json, rope}) {
    refuse_unless_neutral(place, {{"partial_rotary_factor", 1}, {"rope_interleaved", 0}});
  }
  // Settings for each type of layer, and those of models that also see images.
  refuse_unless_neutral(rope, {{"full_attention"}, {"sliding_attention"}, {"mrope_section"}});

  const double theta = positive_or(rope.find("rope_theta"), positive_or(json.find("rope_theta"), usual_theta));
  std::vector<double> frequencies = rope_frequencies(theta, config, json);

  const std::optional<Json> type = find_any(rope, {"rope_type", "type"});
  if (!type) {
    refuse_unless_neutral(rope, {{"factor", 1}}, "it needs a rope_type");
  } else if (type->as_string() == "linear") {
    for (double& frequency : frequencies) frequency /= as_positive(rope.at("factor"));
  } else if (type->as_string() == "llama3") {
    scale_as_llama3(frequencies, rope, size_or(json.find("original_max_position_embeddings"), config.context_length));
  } else if (type->as_string() != "default") {
    refuse_setting(*type, "the RoPE types are default, linear and llama3");
  }
  return {frequencies.begin(), frequencies.end()};
}

struct LlamaDefaults {
  std::int64_t context_length;
  std::optional<std::int64_t> head_size;
  double norm_eps = 1e-6;
  double rope_theta = 10000;
};

Config read_llama_family(const Json& json, const LlamaDefaults& defaults) {
  Config config{.names = llama_names};
  config.vocab_size = as_size(json.at("vocab_size"));
  config.context_length = size_or(json.find("max_position_embeddings"), defaults.context_length);
  config.hidden_size = as_size(json.at("hidden_size"));
  config.mlp_size = as_size(json.at("intermediate_size"));
  config.heads = as_size(json.at("num_attention_heads"));
  config.key_heads = size_or(json.find("num_key_value_heads"), config.heads);
  config.head_size = size_or(json.find("head_dim"), defaults.head_size.value_or(config.hidden_size / config.heads));
  add_layers(config, json, as_size(json.at("num_hidden_layers"), max_layers));
  config.norm_eps = positive_or(json.find("rms_norm_eps"), defaults.norm_eps);
  config.tied_embeddings = json.bool_or("tie_word_embeddings", false);
  const std::optional<Json> activation = json.find("hidden_act");
  config.activation = activation ? read_activation(*activation) : silu;
  config.inverse_frequencies = read_rope(json, config, defaults.rope_theta);
  return config;
}

Config read_llama(const Json& json) {
  Config config = read_llama_family(json, {.context_length = 2048});
  config.qkv_bias = config.output_bias = json.bool_or("attention_bias", false);
  config.mlp_bias = json.bool_or("mlp_bias", false);
  return config;
}

std::optional<std::int64_t> read_qwen_window(const Json& json) {
  if (!json.bool_or("use_sliding_window", false)) return {};
  if (const std::optional<Json> size = json.find("sliding_window")) return as_size(*size);
  // Null means no window, but leaving the setting out means the default one.
  const auto is_window = [](const auto& member) { return member.first == "sliding_window"; };
  return std::ranges::any_of(json.members(), is_window) ? std::nullopt : std::optional<std::int64_t>(4096);
}

void read_sliding_windows(const Json& json, std::vector<LayerConfig>& layers) {
  const std::optional<std::int64_t> window = read_qwen_window(json);
  const std::optional<Json> list = json.find("layer_types");
  if (!list) {
    for (auto i = std::max<std::int64_t>(json.int_or("max_window_layers", 28), 0); i < std::ssize(layers); ++i) {
      layers[i].window = window;
    }
    return;
  }
  const std::vector<Json> types = list->elements();
  if (types.size() != layers.size()) {
    fail(ErrorCode::invalid_file, list->where(), " has ", types.size(), " entries for ", layers.size(), " layers");
  }
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (types[i].as_string() == "full_attention") continue;
    if (types[i].as_string() != "sliding_attention" || !window) {
      refuse_setting(types[i], "a layer has full_attention or, with use_sliding_window, sliding_attention");
    }
    layers[i].window = window;
  }
}

Config read_qwen2(const Json& json) {
  Config config = read_llama_family(json, {.context_length = 32768});
  config.qkv_bias = true;
  read_sliding_windows(json, config.layers);
  return config;
}

Config read_qwen3(const Json& json) {
  Config config = read_llama_family(json, {.context_length = 32768, .head_size = 128});
  config.qkv_bias = config.output_bias = json.bool_or("attention_bias", false);
  config.head_norms = true;
  read_sliding_windows(json, config.layers);
  return config;
}

/// Fills in the numbers of experts, whose usual values `mixture` holds.
MixtureConfig read_mixture(const Json& json, MixtureConfig mixture) {
  refuse_unless_neutral(json, {{"shared_expert_intermediate_size", 0},
                               {"n_shared_experts", 0},
                               {"routed_scaling_factor", 1},
                               {"n_group", 1},
                               {"layer_types"}});
  if (const std::optional<Json> scoring = json.find("scoring_func"); scoring && scoring->as_string() != "softmax") {
    refuse_setting(*scoring, "a router's scores are a softmax");
  }
  mixture.experts = size_or(find_any(json, {"num_local_experts", "num_experts"}), mixture.experts, max_experts);
  mixture.experts_per_token = size_or(json.find("num_experts_per_tok"), mixture.experts_per_token);
  if (mixture.experts_per_token > mixture.experts) {
    fail(ErrorCode::invalid_file, json.where(), ": num_experts_per_tok is ", mixture.experts_per_token,
         ", but there are ", mixture.experts, " experts");
  }
  return mixture;
}

Config read_mixtral(const Json& json) {
  Config config = read_llama_family(json, {.context_length = 131072, .norm_eps = 1e-5, .rope_theta = 1e6});
  config.mixture = read_mixture(json, {.names = {"block_sparse_moe", "w1", "w3", "w2"},
                                       .experts = 8,
                                       .experts_per_token = 2,
                                       .mlp_size = config.mlp_size});
  for (LayerConfig& layer : config.layers) {
    layer.has_mixture = true;
    if (const std::optional<Json> window = json.find("sliding_window")) layer.window = as_size(*window);
  }
  return config;
}

Config read_qwen3_moe(const Json& json) {
  Config config = read_llama_family(json, {.context_length = 32768});
  config.qkv_bias = config.output_bias = json.bool_or("attention_bias", false);
  config.head_norms = true;
  config.mixture = read_mixture(json, {.names = {"mlp", "gate_proj", "up_proj", "down_proj"},
                                       .experts = 128,
                                       .experts_per_token = 8,
                                       .mlp_size = size_or(json.find("moe_intermediate_size"), 768),
                                       .normalize = json.bool_or("norm_topk_prob", false)});
  const std::int64_t step = size_or(json.find("decoder_sparse_step"), 1);
  const std::optional<Json> listed = json.find("mlp_only_layers");
  const std::vector<std::int64_t> plain = listed ? listed->as_ints() : std::vector<std::int64_t>();
  for (std::int64_t i = 0; i < std::ssize(config.layers); ++i) {
    config.layers[i].has_mixture = (i + 1) % step == 0 && std::ranges::count(plain, i) == 0;
    config.layers[i].window = read_qwen_window(json);
  }
  return config;
}

Config read_gpt2(const Json& json) {
  refuse_unless_neutral(json, {{"add_cross_attention", 0}});
  Config config{.names = gpt2_names, .layer_norm = true, .qkv_bias = true, .output_bias = true, .mlp_bias = true};
  config.vocab_size = size_or(json.find("vocab_size"), 50257);
  config.context_length = size_or(find_any(json, {"max_position_embeddings", "n_positions"}), 1024);
  config.hidden_size = size_or(find_any(json, {"hidden_size", "n_embd"}), 768);
  config.mlp_size = size_or(json.find("n_inner"), 4 * config.hidden_size);
  config.heads = config.key_heads = size_or(find_any(json, {"num_attention_heads", "n_head"}), 12);
  if (config.hidden_size % config.heads != 0) {
    fail(ErrorCode::invalid_file, json.where(), ": n_embd (", config.hidden_size, ") is not a multiple of n_head (",
         config.heads, ")");
  }
  config.head_size = config.hidden_size / config.heads;
  add_layers(config, json, size_or(find_any(json, {"num_hidden_layers", "n_layer"}), 12, max_layers));
  for (double depth = 1; LayerConfig& layer : config.layers) {
    if (!json.bool_or("scale_attn_weights", true)) layer.attention_scale = 1;
    if (json.bool_or("scale_attn_by_inverse_layer_idx", false)) layer.attention_scale /= depth++;
  }
  config.norm_eps = positive_or(json.find("layer_norm_epsilon"), 1e-5);
  config.tied_embeddings = json.bool_or("tie_word_embeddings", true);
  const std::optional<Json> activation = json.find("activation_function");
  config.activation = activation ? read_activation(*activation) : tanh_gelu;
  return config;
}

Config read_architecture(const Json& json) {
  const Json type = json.at("model_type");
  if (type.as_string() == "llama") return read_llama(json);
  if (type.as_string() == "qwen2") return read_qwen2(json);
  if (type.as_string() == "qwen3") return read_qwen3(json);
  if (type.as_string() == "qwen3_moe") return read_qwen3_moe(json);
  if (type.as_string() == "mixtral") return read_mixtral(json);
  if (type.as_string() == "gpt2") return read_gpt2(json);
  refuse_setting(type, "the model types are llama, qwen2, qwen3, qwen3_moe, mixtral and gpt2");
}

/// A classifier has a language model's body, but not its head.
void require_language_model(const Json& json) {
  const std::optional<Json> classes = json.find("architectures");
  if (!classes) return;
  for (const Json& name : classes->elements()) {
    if (!name.as_string().ends_with("ForCausalLM") && !name.as_string().ends_with("Model")) {
      refuse_setting(name, "only causal language models are");
    }
  }
}

std::optional<Dtype> read_dtype(const Json& json) {
  const std::optional<Json> setting = find_any(json, {"dtype", "torch_dtype"});
  if (!setting || setting->as_string() == "auto") return {};
  for (const Dtype dtype : {float16, bfloat16, float32, float64}) {
    const std::string& name = setting->as_string();
    if (name == to_string(dtype) || name == str("torch.", dtype)) return dtype;
  }
  refuse_setting(*setting, "the dtypes are float32, float16 and bfloat16");
}

bool is_neutral(const Json& setting, std::optional<double> neutral) {
  if (setting.is_bool()) return neutral == (setting.as_bool() ? 1 : 0);
  if (setting.is_number()) return neutral == setting.as_double();
  return (setting.is_array() && setting.elements().empty()) || (setting.is_object() && setting.members().empty());
}

}  // namespace

Config read_config(const Json& json) {
  Config config = read_architecture(json);
  require_language_model(json);
  refuse_unless_neutral(json, {{"quantization_config"},
                               {"quantization"},
                               {"compression_config"},
                               {"dual_chunk_attention_config"},
                               {"pruned_heads"},
                               {"is_causal", 1},
                               {"is_encoder_decoder", 0}});
  if (const std::optional<Json> classes = json.find("auto_map")) {
    refuse_unless_neutral(*classes, {{"AutoModelForCausalLM"}}, "a model's own Python code cannot be run");
  }
  config.dtype = read_dtype(json);
  return config;
}

std::int64_t as_size(const Json& setting, std::int64_t most) {
  const std::int64_t size = setting.as_int();
  if (size < 1 || size > most) {
    fail(ErrorCode::invalid_file, setting.where(), " is ", size, ", but must be from 1 to ", most);
  }
  return size;
}

std::int64_t size_or(const std::optional<Json>& setting, std::int64_t fallback, std::int64_t most) {
  return setting ? as_size(*setting, most) : fallback;
}

double as_positive(const Json& setting) {
  if (setting.as_double() <= 0) {
    fail(ErrorCode::invalid_file, setting.where(), " is ", setting.excerpt(), ", but must be positive");
  }
  return setting.as_double();
}

double positive_or(const std::optional<Json>& setting, double fallback) {
  return setting ? as_positive(*setting) : fallback;
}

void add_layers(Config& config, const Json& json, std::int64_t count) {
  if (config.heads % config.key_heads != 0) {
    fail(ErrorCode::invalid_file, json.where(), ": num_attention_heads (", config.heads,
         ") is not a multiple of num_key_value_heads (", config.key_heads, ")");
  }
  if (config.head_size < 1 || config.head_size > max_head_size) {
    fail(ErrorCode::unsupported, json.where(), ": head_dim is ", config.head_size, ", but must be from 1 to ",
         max_head_size);
  }
  config.layers.assign(count, {.attention_scale = 1 / std::sqrt(static_cast<double>(config.head_size))});
}

std::vector<double> rope_frequencies(double theta, const Config& config, const Json& json) {
  if (config.head_size % 2 != 0) {
    fail(ErrorCode::invalid_file, json.where(), ": RoPE needs an even head_dim, not ", config.head_size);
  }
  std::vector<double> frequencies;
  for (std::int64_t i = 0; i < config.head_size; i += 2) {
    frequencies.push_back(std::pow(theta, -static_cast<double>(i) / static_cast<double>(config.head_size)));
  }
  return frequencies;
}

Tensor tanh_gelu(const Tensor& x) { return gelu(x, {.approximate = GeluApproximation::tanh}); }

void refuse_setting(const Json& setting, std::string_view advice) {
  fail(ErrorCode::unsupported, setting.where(), " is ", setting.excerpt(), ", which is not implemented",
       advice.empty() ? "" : "; ", advice);
}

void refuse_unless_neutral(const Json& json, const std::vector<NeutralSetting>& settings, std::string_view advice) {
  for (const auto& [key, neutral] : settings) {
    const std::optional<Json> setting = json.find(key);
    if (setting && !is_neutral(*setting, neutral)) refuse_setting(*setting, advice);
  }
}

}  // namespace tegula::llm
