// Granite: Llama with a factor on the embeddings, the scores, each layer's result and the logits.
#include "llm/layers/attention.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"

namespace tegula::llm {

Decoder load_granite(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, {.context_length = 2048});
  settings.expect({"", "rope.scaling.finetuned"}, 1, "that turns RoPE off");
  const bool bias = settings.flag({"attention_bias", ""}, false);
  AttentionSettings attention{
      .rope = load_rope(loader, config), .bias = bias, .output_bias = bias, .reordered_in_gguf = true};
  attention.scale = loader.is_gguf() ? settings.positive_or_none({"", "attention.scale"})
                                     : settings.positive({"attention_multiplier", ""}, 1);
  const MlpSettings mlp{.options = {.bias = settings.flag({"mlp_bias", ""}, false)}};
  const double scale = settings.positive({"residual_multiplier", "residual_scale"}, 1);

  Decoder decoder = load_ends(loader, config);
  decoder.embedding_scale = settings.positive({"embedding_multiplier", "embedding_scale"}, 1);
  decoder.logit_scale = 1 / settings.positive({"logits_scaling", "logit_scale"}, 1);
  for (const Loader& layer : loader.layers(config.layers)) {
    decoder.add({load_norm(layer, config, attention_norm), load_attention(layer, config, attention), {}, scale});
    decoder.add({load_norm(layer, config, mlp_norm), load_mlp(layer, config, mlp), {}, scale});
  }
  return decoder;
}

}  // namespace tegula::llm
