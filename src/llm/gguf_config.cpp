#include "llm/gguf_config.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <string>

#include "core/text.h"
#include "tegula/ops/elementwise.h"

namespace tegula::llm {
namespace {

constexpr ModuleNames gguf_names{
    .embedding = "token_embd",
    .layers = "blk",
    .final_norm = "output_norm",
    .head = "output",
    .attention_norm = "attn_norm",
    .query = "attn_q",
    .key = "attn_k",
    .value = "attn_v",
    .output = "attn_output",
    .mlp_norm = "ffn_norm",
    .gate = "ffn_gate",
    .up = "ffn_up",
    .down = "ffn_down",
    .query_norm = "attn_q_norm",
    .key_norm = "attn_k_norm",
};
constexpr ExpertNames gguf_expert_names{
    .gate = "ffn_gate_exps", .up = "ffn_up_exps", .down = "ffn_down_exps", .router = "ffn_gate_inp"};

/// The keys that start with the architecture's name. Each may change the result, so one that nobody reads is refused.
class Settings {
 public:
  Settings(Json metadata, const std::string& architecture)
      : metadata_(std::move(metadata)), prefix_(architecture + '.') {}

  std::optional<Json> find(std::string_view key) { return metadata_.find(note(key)); }
  Json at(std::string_view key) { return metadata_.at(note(key)); }
  void expect(std::string_view key, double value, std::string_view advice = {}) {
    refuse_unless_neutral(metadata_, {{note(key), value}}, advice);
  }

  void refuse_the_rest() const {
    for (const auto& [key, value] : metadata_.members()) {
      if (key.starts_with(prefix_) && !read_.contains(std::string(key))) refuse_setting(value);
    }
  }

 private:
  const std::string& note(std::string_view key) { return *read_.insert(str(prefix_, key)).first; }

  Json metadata_;
  std::string prefix_;
  std::set<std::string> read_;
};

void read_sizes(Settings& settings, const Gguf& file, Config& config) {
  const auto embedding = file.tensors.find("token_embd.weight");
  if (embedding == file.tensors.end() || embedding->second.shape.size() != 2 || embedding->second.bytes.empty()) {
    fail(ErrorCode::invalid_file, file.metadata.where(), ": the matrix token_embd.weight is missing");
  }
  config.vocab_size = size_or(settings.find("vocab_size"), std::min(embedding->second.shape[0], max_size));
  config.context_length = as_size(settings.at("context_length"));
  config.hidden_size = as_size(settings.at("embedding_length"));
  config.mlp_size = as_size(settings.at("feed_forward_length"));
  config.heads = as_size(settings.at("attention.head_count"));
  config.key_heads = size_or(settings.find("attention.head_count_kv"), config.heads);
  config.head_size = size_or(settings.find("attention.key_length"), config.hidden_size / config.heads);
  settings.expect("attention.value_length", static_cast<double>(config.head_size), "values are as long as keys");
  add_layers(config, file.metadata, as_size(settings.at("block_count"), max_layers));
}

/// Llama 3.1's scaling comes as a tensor, with a divisor for each frequency.
void apply_divisors(Gguf& file, std::vector<double>& frequencies) {
  const auto taken = file.tensors.extract("rope_freqs.weight");
  if (!taken) return;
  const StoredTensor& divisors = taken.mapped();
  bool valid = divisors.dtype == float32 && !divisors.blocks && divisors.shape == Shape{std::ssize(frequencies)};
  for (std::size_t i = 0; valid && i < frequencies.size(); ++i) {
    float divisor = 0;
    divisors.bytes.read(i * sizeof divisor, std::as_writable_bytes(std::span(&divisor, 1)));
    valid = divisor > 0;
    frequencies[i] /= divisor;
  }
  if (!valid) {
    fail(ErrorCode::invalid_file, file.metadata.where(), ": rope_freqs.weight must be ", frequencies.size(),
         " positive numbers of type F32");
  }
}

std::vector<float> read_rope(Settings& settings, Gguf& file, const Config& config) {
  settings.expect("rope.dimension_count", static_cast<double>(config.head_size), "RoPE turns whole heads");
  const std::optional<Json> type = settings.find("rope.scaling.type");
  if (type && type->as_string() != "none" && type->as_string() != "linear") {
    refuse_setting(*type, "the RoPE types are none and linear");
  }
  const double older = positive_or(settings.find("rope.scale_linear"), 1);
  const double factor = positive_or(settings.find("rope.scaling.factor"), older);
  std::vector<double> frequencies =
      rope_frequencies(positive_or(settings.find("rope.freq_base"), 10000), config, file.metadata);
  for (double& frequency : frequencies) frequency /= type && type->as_string() == "none" ? 1 : factor;
  apply_divisors(file, frequencies);
  return {frequencies.begin(), frequencies.end()};
}

void read_mixture(Settings& settings, Config& config) {
  const std::optional<Json> count = settings.find("expert_count");
  if (!count || count->as_int() == 0) return settings.expect("expert_used_count", 0);
  config.mixture = {.names = gguf_expert_names, .experts = as_size(*count, max_experts)};
  config.mixture.experts_per_token = as_size(settings.at("expert_used_count"), config.mixture.experts);
  config.mixture.mlp_size = size_or(settings.find("expert_feed_forward_length"), config.mlp_size);
  for (LayerConfig& layer : config.layers) layer.has_mixture = true;
}

void refuse_what_is_not_implemented(Settings& settings, const Config& config) {
  for (const char* key : {"attention.clamp_kqv", "attention.max_alibi_bias", "pooling_type", "expert_shared_count",
                          "expert_shared_feed_forward_length", "use_parallel_residual"}) {
    settings.expect(key, 0);
  }
  for (const char* key : {"attention.causal", "rope.scaling.attn_factor", "expert_gating_func", "expert_weights_norm",
                          "expert_weights_scale", "expert_group_count", "expert_group_used_count"}) {
    settings.expect(key, 1);
  }
  // The file does not say which layers would have the window.
  if (const auto window = settings.find("attention.sliding_window");
      window && window->as_int() != 0 && window->as_int() < config.context_length) {
    refuse_setting(*window);
  }
  for (const char* remark : {"rope.scaling.original_context_length", "rope.scaling.finetuned", "tensor_data_layout"}) {
    settings.find(remark);
  }
  settings.refuse_the_rest();
}

}  // namespace

Config read_gguf_config(Gguf& file) {
  if (file.metadata.string_or("general.type", "model") != "model") refuse_setting(file.metadata.at("general.type"));
  const Json architecture = file.metadata.at("general.architecture");
  const std::string& name = architecture.as_string();
  if (std::ranges::count(std::array{"llama", "qwen2", "qwen3", "qwen3moe", "gpt2"}, name) == 0) {
    refuse_setting(architecture, "the architectures are llama, qwen2, qwen3, qwen3moe and gpt2");
  }
  Settings settings(file.metadata, name);
  Config config{.names = gguf_names, .head_norms = name.starts_with("qwen3"), .tied_embeddings = true};
  read_sizes(settings, file, config);
  if (name == "gpt2") {
    config.names.position_embedding = "position_embd";
    config.names.query = "attn_qkv";
    config.names.key = config.names.value = config.names.gate = {};
    config.layer_norm = true;
    config.norm_eps = as_positive(settings.at("attention.layer_norm_epsilon"));
    config.activation = tanh_gelu;
  } else {
    config.names.interleaved_heads = name == "llama";
    config.norm_eps = as_positive(settings.at("attention.layer_norm_rms_epsilon"));
    config.activation = silu;
    config.inverse_frequencies = read_rope(settings, file, config);
    read_mixture(settings, config);
  }
  const auto is_biased = [&](std::string_view module) { return file.tensors.contains(str("blk.0.", module, ".bias")); };
  config.qkv_bias = is_biased(config.names.query);
  config.output_bias = is_biased(config.names.output);
  config.mlp_bias = is_biased(config.names.up);
  refuse_what_is_not_implemented(settings, config);
  return config;
}

}  // namespace tegula::llm
