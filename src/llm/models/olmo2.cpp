// OLMo 2: the norms come after attention and the MLP, and not before them.
#include "llm/layers/attention.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"

namespace tegula::llm {

Decoder load_olmo2(const Loader& loader) {
  const Config config = read_config(loader, {.context_length = 2048, .norm_eps = 1e-5});
  const bool bias = loader.settings().flag({"attention_bias", ""}, false);
  const AttentionSettings attention{.rope = load_rope(loader, config),
                                    .norms = AttentionSettings::Norms::all_heads,
                                    .bias = bias,
                                    .output_bias = bias};

  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    decoder.add({.inner = load_attention(layer, config, attention),
                 .after = load_norm(layer, config, {"post_attention_layernorm", "post_attention_norm"})});
    decoder.add({.inner = load_mlp(layer, config),
                 .after = load_norm(layer, config, {"post_feedforward_layernorm", "post_ffw_norm"})});
  }
  return decoder;
}

}  // namespace tegula::llm
