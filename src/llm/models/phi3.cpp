// Phi-3 and Phi-4: Llama's layers with joined matrices, and RoPE that may turn only a part of each head.
#include "llm/layers/attention.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"

namespace tegula::llm {

Decoder load_phi3(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, {.context_length = 4096, .norm_eps = 1e-5});
  const AttentionSettings attention{.rope = load_rope(loader, config, {.fraction = 1, .original_context = 4096}),
                                    .window = settings.size_or_none(sliding_window)};

  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    decoder.add({load_norm(layer, config, attention_norm), load_attention(layer, config, attention)});
    decoder.add({load_norm(layer, config, mlp_norm),
                 load_joined_mlp(layer, config, config.mlp_size, {"mlp.gate_up_proj", "ffn_up"}, MlpNames().down)});
  }
  return decoder;
}

}  // namespace tegula::llm
