// Gemma 2 and Gemma 3: a norm on both sides of each part of a layer, and a window in most layers.
#include <cmath>

#include "llm/layers/attention.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"
#include "llm/models/gemma.h"

namespace tegula::llm {
namespace {

/// GGUF does not store it. The models of 27B, with `largest` layers, are the only ones whose heads' size is not it.
double read_attention_scale(const Settings& settings, const Config& config, std::int64_t largest) {
  const std::int64_t in_gguf = config.layers == largest ? config.hidden_size / config.heads : config.head_size;
  return 1 / std::sqrt(settings.positive({"query_pre_attn_scalar", ""},
                                         settings.is_gguf() ? static_cast<double>(in_gguf) : 256));
}

/// `full` is the attention of the layers without a window, which by default are the last of every `period`.
Decoder load(const Loader& loader, const Config& config, AttentionSettings full, const Rope& sliding_rope,
             std::int64_t period, std::optional<double> logit_softcap) {
  const Settings& settings = loader.settings();
  settings.expect({"use_bidirectional_attention", ""}, 0);
  full.bias = full.output_bias = settings.flag({"attention_bias", ""}, false);
  AttentionSettings sliding = full;
  sliding.rope = sliding_rope;
  sliding.window = settings.size_or_none(sliding_window, 4096);
  const std::vector<bool> windowed = windowed_layers(settings, config).value_or(all_but_every(period, config.layers));

  Decoder decoder = gemma::load_ends(loader, config, logit_softcap);
  for (const Loader& layer : loader.layers(config.layers)) {
    decoder.add(gemma::around_attention(layer, config,
                                        load_attention(layer, config, windowed[layer.index()] ? sliding : full)));
    decoder.add({load_norm(layer, config, gemma::before_mlp), load_mlp(layer, config),
                 load_norm(layer, config, gemma::after_mlp)});
  }
  return decoder;
}

}  // namespace

Defaults gemma::defaults(std::int64_t vocab_size, std::int64_t layers, std::int64_t context_length, NormKind norm) {
  return {.vocab_size = vocab_size,
          .hidden_size = 2304,
          .mlp_size = 9216,
          .layers = layers,
          .heads = 8,
          .key_heads = 4,
          .head_size = 256,
          .context_length = context_length,
          .norm = norm,
          .tied_embeddings = true,
          .activation = "gelu_pytorch_tanh",
          .activation_key = "hidden_activation"};
}

Decoder gemma::load_ends(const Loader& loader, const Config& config, std::optional<double> logit_softcap) {
  Decoder decoder = llm::load_ends(loader, config);
  decoder.embedding_scale = std::sqrt(static_cast<double>(config.hidden_size));
  decoder.logit_softcap =
      loader.settings().positive_or_none({"final_logit_softcapping", "final_logit_softcapping"}, logit_softcap);
  return decoder;
}

Residual gemma::around_attention(const Loader& layer, const Config& config, Layer attention) {
  return {load_norm(layer, config, attention_norm), std::move(attention),
          load_norm(layer, config, {"post_attention_layernorm", "post_attention_norm"})};
}

Decoder load_gemma2(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, gemma::defaults(256000, 26, 8192, NormKind::rms_plus_one));
  const Rope rope = load_rope(loader, config);
  const AttentionSettings attention{
      .rope = rope,
      .scale = read_attention_scale(settings, config, 46),
      .softcap = settings.positive_or_none({"attn_logit_softcapping", "attn_logit_softcapping"}, 50)};
  return load(loader, config, attention, rope, 2, 30);
}

Decoder load_gemma3(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, gemma::defaults(262208, 26, 131072, NormKind::rms_plus_one));
  settings.expect({"attn_logit_softcapping", ""}, 0);
  const AttentionSettings attention{.rope = load_rope(loader, config, {.theta = 1e6, .layer_type = "full_attention"}),
                                    .scale = read_attention_scale(settings, config, 62),
                                    .norms = AttentionSettings::Norms::each_head};
  const bool has_window = !loader.is_gguf() || settings.size_or_none(sliding_window);
  return load(loader, config, attention, load_rope(loader, config, {.layer_type = "sliding_attention"}),
              settings.size({"sliding_window_pattern", ""}, has_window ? 6 : 1), {});
}

}  // namespace tegula::llm
