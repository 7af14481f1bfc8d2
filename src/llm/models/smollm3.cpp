// SmolLM3: Llama, but some layers have no RoPE.
#include "llm/layers/attention.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"

namespace tegula::llm {

Decoder load_smollm3(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, {.key_heads = 4, .context_length = 32768, .tied_embeddings = true});
  const Rope rope = load_rope(loader, config, {.theta = 2e6});
  // For all its name, this list has 1 for a layer with RoPE.
  const std::vector<bool> turns =
      settings.layers_where({"no_rope_layers", "attention.rope_pattern"}, config.layers)
          .value_or(all_but_every(settings.size({"no_rope_layer_interval", ""}, 4), config.layers));
  const std::optional<std::vector<bool>> listed = windowed_layers(settings, config);
  const bool may_slide = listed || settings.flag({"use_sliding_window", ""}, false);
  const std::optional<std::int64_t> window = may_slide ? settings.size_or_none(sliding_window) : std::nullopt;
  const bool bias = settings.flag({"attention_bias", ""}, false);
  AttentionSettings attention{.bias = bias, .output_bias = bias, .reordered_in_gguf = true};
  const MlpSettings mlp{.options = {.bias = settings.flag({"mlp_bias", ""}, false)}};

  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    const std::int64_t i = layer.index();
    attention.rope = turns[i] ? std::optional(rope) : std::nullopt;
    attention.window = (listed ? (*listed)[i] : !turns[i]) ? window : std::nullopt;
    decoder.add({load_norm(layer, config, attention_norm), load_attention(layer, config, attention)});
    decoder.add({load_norm(layer, config, mlp_norm), load_mlp(layer, config, mlp)});
  }
  return decoder;
}

}  // namespace tegula::llm
