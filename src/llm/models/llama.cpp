// Llama, SmolLM2 and Mixtral. GGUF also calls Mistral so.
#include "llm/layers/attention.h"
#include "llm/layers/mixture.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"

namespace tegula::llm {
namespace {

Decoder load(const Loader& loader, const Config& config, AttentionSettings attention, const MlpSettings& mlp,
             const std::optional<MixtureSettings>& mixture) {
  attention.reordered_in_gguf = true;
  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    decoder.add({load_norm(layer, config, attention_norm), load_attention(layer, config, attention)});
    decoder.add({load_norm(layer, config, mlp_norm),
                 mixture ? Layer(load_mixture(layer, config, *mixture)) : load_mlp(layer, config, mlp)});
  }
  return decoder;
}

}  // namespace

Decoder load_llama(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, {.context_length = 2048});
  const bool bias = settings.flag({"attention_bias", ""}, false);
  std::optional<MixtureSettings> mixture;
  if (settings.count({"", "expert_count"}, 0) > 0) mixture = read_experts(settings, {.mlp_size = config.mlp_size});
  return load(loader, config, {.rope = load_rope(loader, config), .bias = bias, .output_bias = bias},
              {.options = {.bias = settings.flag({"mlp_bias", ""}, false)}}, mixture);
}

Decoder load_mixtral(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, {.context_length = 131072, .norm_eps = 1e-5});
  refuse_other_routers(settings);
  settings.expect({"layer_types", ""}, {});
  MixtureSettings mixture{.experts = 8, .experts_per_token = 2, .mlp_size = config.mlp_size};
  if (!loader.has({"layers.0.mlp.gate.weight", ""})) {
    mixture.names = {.module = "block_sparse_moe.", .gate = "w1", .up = "w3", .down = "w2"};
  }
  return load(loader, config,
              {.rope = load_rope(loader, config, {.theta = 1e6}), .window = settings.size_or_none(sliding_window)}, {},
              read_experts(settings, mixture));
}

}  // namespace tegula::llm
