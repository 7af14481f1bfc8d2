#include "llm/config.h"

#include <algorithm>

#include "core/text.h"
#include "tegula/ops/elementwise.h"

namespace tegula::llm {
namespace {

Tensor exact_gelu(const Tensor& x) { return gelu(x); }
Tensor tanh_gelu(const Tensor& x) { return gelu(x, {.approximate = GeluApproximation::tanh}); }

std::int64_t largest_size(const Settings& settings, const Name& name, std::optional<std::int64_t> fallback) {
  const std::optional<Json> list = settings.find(name);
  if (!settings.is_gguf() || !list || !list->is_array()) return settings.size(name, fallback);
  std::int64_t largest = 1;
  for (const Json& entry : list->elements()) largest = std::max(largest, entry.as_int() == 0 ? 0 : as_size(entry));
  return largest;
}

/// Some checkpoints end with layers that guess further tokens, which only speculative decoding would run.
std::int64_t read_layers(const Loader& loader, std::optional<std::int64_t> fallback) {
  const Settings& settings = loader.settings();
  const std::int64_t listed = settings.size({"num_hidden_layers", "block_count"}, fallback, max_layers);
  const std::int64_t guessing =
      settings.count({"num_nextn_predict_layers", "nextn_predict_layers"}, 0, loader.is_gguf() ? listed - 1 : listed);
  const std::int64_t layers = loader.is_gguf() ? listed - guessing : listed;
  for (std::int64_t i = layers; i < layers + guessing; ++i) loader.ignore(Name{"layers", "blk"} + str('.', i, '.'));
  return layers;
}

}  // namespace

std::int64_t read_vocab_size(const Loader& loader, std::optional<std::int64_t> fallback) {
  if (const Shape* table = loader.shape_of({"", "token_embd.weight"}); table != nullptr && !table->empty()) {
    fallback = std::clamp<std::int64_t>(table->front(), 1, max_size);
  }
  return loader.settings().size({"vocab_size", "vocab_size"}, fallback);
}

Activation read_activation(const Settings& settings, const std::string& key, const std::string& fallback) {
  const std::optional<Json> setting = settings.find({key, ""});
  const std::string& name = setting ? setting->as_string() : fallback;
  if (name == "silu" || name == "swish") return silu;
  if (name == "gelu") return exact_gelu;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") return tanh_gelu;
  if (name == "relu") return relu;
  refuse_setting(settings.at({key, ""}), "the activations are silu, gelu, gelu_new and relu");
}

Config read_config(const Loader& loader, const Defaults& defaults) {
  const Settings& settings = loader.settings();
  // GGUF has no defaults for the sizes that a weight's shape would not betray.
  const auto unless_gguf = [&](auto value) { return loader.is_gguf() ? std::nullopt : std::optional(value); };

  Config config{.vocab_size = read_vocab_size(loader, defaults.vocab_size), .norm = defaults.norm};
  config.context_length =
      settings.size({"max_position_embeddings", "context_length"}, unless_gguf(defaults.context_length));
  config.layers = read_layers(loader, defaults.layers);
  config.hidden_size = settings.size({"hidden_size", "embedding_length"}, defaults.hidden_size);
  config.mlp_size = largest_size(settings, {"intermediate_size", "feed_forward_length"}, defaults.mlp_size);
  config.heads = settings.size({"num_attention_heads", "attention.head_count"}, unless_gguf(defaults.heads));
  config.key_heads = largest_size(settings, {"num_key_value_heads", "attention.head_count_kv"},
                                  unless_gguf(defaults.key_heads).value_or(config.heads));
  config.head_size = settings.size({"head_dim", "attention.key_length"},
                                   unless_gguf(defaults.head_size).value_or(config.hidden_size / config.heads));
  if (!defaults.has_own_value_size) {
    settings.expect({"", "attention.value_length"}, static_cast<double>(config.head_size),
                    "values are as long as keys");
  }
  config.norm_eps =
      settings.positive({defaults.norm_eps_key, "attention.layer_norm_rms_epsilon"}, unless_gguf(defaults.norm_eps));
  config.activation = read_activation(settings, defaults.activation_key, defaults.activation);
  // A GGUF file has a head only if that differs.
  const bool tied = settings.flag({"tie_word_embeddings", ""}, defaults.tied_embeddings);
  config.tied_embeddings = loader.is_gguf() || settings.file().bool_or("tie_word_embeddings", tied);
  return config;
}

}  // namespace tegula::llm
