// Granite: Llama with a factor on the embeddings, the scores, each layer's result and the logits.
#include <functional>

#include "llm/layers/attention.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"

namespace tegula::llm {
namespace {

using MlpLoader = std::function<Mlp(const Loader& layer, const Config& config)>;

Decoder load_scaled(const Loader& loader, const MlpLoader& mlp_of) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, {.context_length = 2048});
  const bool bias = settings.flag({"attention_bias", ""}, false);
  AttentionSettings attention{
      .rope = load_rope(loader, config), .bias = bias, .output_bias = bias, .reordered_in_gguf = true};
  attention.scale = loader.is_gguf() ? settings.positive_or_none({"", "attention.scale"})
                                     : settings.positive({"attention_multiplier", ""}, 1);
  const double scale = settings.positive({"residual_multiplier", "residual_scale"}, 1);

  Decoder decoder = load_ends(loader, config);
  decoder.embedding_scale = settings.positive({"embedding_multiplier", "embedding_scale"}, 1);
  decoder.logit_scale = 1 / settings.positive({"logits_scaling", "logit_scale"}, 1);
  for (const Loader& layer : loader.layers(config.layers)) {
    decoder.add({load_norm(layer, config, attention_norm), load_attention(layer, config, attention), {}, scale});
    decoder.add({load_norm(layer, config, mlp_norm), mlp_of(layer, config), {}, scale});
  }
  return decoder;
}

}  // namespace

Decoder load_granite(const Loader& loader) {
  const Settings& settings = loader.settings();
  settings.expect({"", "rope.scaling.finetuned"}, 1, "that turns RoPE off");
  // A dense Granite 4 has this architecture in GGUF, and keeps the sizes of the layers that it lacks.
  for (const char* unused : {"ssm.conv_kernel", "ssm.state_size", "ssm.group_count", "ssm.inner_size",
                             "ssm.time_step_rank", "expert_shared_feed_forward_length"}) {
    settings.find({"", unused});
  }
  const MlpSettings mlp{.options = {.bias = settings.flag({"mlp_bias", ""}, false)}};
  return load_scaled(loader, [&](const Loader& layer, const Config& config) { return load_mlp(layer, config, mlp); });
}

Decoder load_granite4(const Loader& loader) {
  const Settings& settings = loader.settings();
  for (const Json& type : settings.at({"layer_types", ""}).elements()) {
    if (type.as_string() != "attention" && type.as_string() != "full_attention") {
      refuse_setting(type, "only Granite 4 without Mamba layers is");
    }
  }
  for (const char* key : {"num_local_experts", "position_embedding_type"}) settings.at({key, ""});
  settings.expect({"num_local_experts", ""}, 0, "only dense Granite 4 is");
  settings.expect_text({"position_embedding_type", ""}, "rope");

  const std::int64_t size = settings.size({"shared_intermediate_size", ""}, 1024);
  return load_scaled(loader, [&](const Loader& layer, const Config& config) {
    return load_joined_mlp(layer, config, size, {"shared_mlp.input_linear", ""}, {"shared_mlp.output_linear", ""});
  });
}

}  // namespace tegula::llm
