// Mistral and Ministral.
#include "llm/layers/attention.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"
#include "tegula/ops/elementwise.h"

namespace tegula::llm {
namespace {

constexpr std::string_view ministral3_rope = R"({
  "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
  "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1
})";

Decoder load(const Loader& loader, const Config& config, const RopeDefaults& rope, std::optional<std::int64_t> window,
             const std::function<Tensor(const Tensor&)>& query_factor = {}) {
  const std::optional<std::vector<bool>> windowed = windowed_layers(loader.settings(), config);
  AttentionSettings settings{.rope = load_rope(loader, config, rope), .reordered_in_gguf = true};
  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    settings.window = !windowed || (*windowed)[layer.index()] ? window : std::nullopt;
    Attention attention = load_attention(layer, config, settings);
    attention.query_factor = query_factor;
    decoder.add({load_norm(layer, config, attention_norm), attention});
    decoder.add({load_norm(layer, config, mlp_norm), load_mlp(layer, config)});
  }
  return decoder;
}

}  // namespace

Decoder load_mistral(const Loader& loader) {
  const Config config = read_config(loader, {.key_heads = 8, .context_length = 131072});
  return load(loader, config, {}, loader.settings().size_or_none(sliding_window, 4096));
}

Decoder load_ministral3(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config =
      read_config(loader, {.key_heads = 8, .head_size = 128, .context_length = 262144, .norm_eps = 1e-5});
  settings.expect({"layer_types", ""}, {});
  const RopeDefaults rope{.parameters = ministral3_rope};
  const std::optional<std::int64_t> window = settings.size_or_none({"sliding_window", ""});

  // Queries grow with the logarithm of how many times the first context has gone by.
  const Json parameters = rope_parameters(settings, rope);
  const double growth = loader.is_gguf() ? settings.positive_or_none({"", "attention.temperature_scale"}).value_or(0)
                                         : parameters.double_or("llama_4_scaling_beta", 0);
  if (growth == 0) return load(loader, config, rope, window);
  const std::int64_t original = as_size(loader.is_gguf() ? settings.at({"", "rope.scaling.original_context_length"})
                                                         : parameters.at("original_max_position_embeddings"));
  return load(loader, config, rope, window, [=](const Tensor& positions) {
    return 1 + growth * log1p(astype(floor_divide(positions, original), float32));
  });
}

}  // namespace tegula::llm
