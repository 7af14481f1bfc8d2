// Qwen 3.5: most layers are gated delta nets, and the others have attention with a gate.
#include "llm/layers/attention.h"
#include "llm/layers/delta_net.h"
#include "llm/layers/mixture.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

Defaults defaults(std::int64_t key_heads) {
  return {.mlp_size = 12288,
          .key_heads = key_heads,
          .head_size = 256,
          .context_length = 32768,
          .norm = NormKind::rms_plus_one};
}

DeltaNetSettings read_delta_net(const Settings& settings) {
  const std::int64_t heads = settings.size({"linear_num_value_heads", "ssm.time_step_rank"}, 32);
  return {.key_heads = settings.size({"linear_num_key_heads", "ssm.group_count"}, 16),
          .key_size = settings.size({"linear_key_head_dim", "ssm.state_size"}, 128),
          .heads = heads,
          .value_size = settings.is_gguf() ? settings.size({"", "ssm.inner_size"}) / heads
                                           : settings.size({"linear_value_head_dim", ""}, 128),
          .taps = settings.size({"linear_conv_kernel_dim", "ssm.conv_kernel"}, 4, max_taps)};
}

Decoder load(const Loader& loader, const Config& config, const std::function<Layer(const Loader&)>& load_feed_forward) {
  const Settings& settings = loader.settings();
  if (config.activation != silu) refuse_setting(settings.at({"hidden_act", ""}), "only silu is");
  settings.expect({"attn_output_gate", ""}, 1);
  settings.expect({"mlp_only_layers", ""}, {});
  // An image's tokens have three positions, each for some of the angles. Those of a text are all the same.
  settings.find({"", "rope.dimension_sections"});

  const std::int64_t period = settings.size({"full_attention_interval", "full_attention_interval"}, 4);
  const std::vector<bool> recurrent = settings
                                          .layers_where({"layer_types", "attention.recurrent_layers"}, config.layers,
                                                        "linear_attention", "full_attention")
                                          .value_or(all_but_every(period, config.layers));
  const DeltaNetSettings delta_net = read_delta_net(settings);
  const bool bias = settings.flag({"attention_bias", ""}, false);
  const AttentionSettings attention{.rope = load_rope(loader, config, {.fraction = 0.25}),
                                    .norms = AttentionSettings::Norms::each_head,
                                    .bias = bias,
                                    .output_bias = bias,
                                    .gated = true};

  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    decoder.add({load_norm(layer, config, attention_norm), recurrent[layer.index()]
                                                               ? Layer(load_delta_net(layer, config, delta_net))
                                                               : load_attention(layer, config, attention)});
    decoder.add({load_norm(layer, config, {mlp_norm.transformers, "post_attention_norm"}), load_feed_forward(layer)});
  }
  return decoder;
}

}  // namespace

Decoder load_qwen3_5(const Loader& loader) {
  const Config config = read_config(loader, defaults(4));
  return load(loader, config, [&](const Loader& layer) { return load_mlp(layer, config); });
}

Decoder load_qwen3_5_moe(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, defaults(2));
  const MixtureSettings sparse = read_experts(settings, {.experts = 256, .experts_per_token = 8, .mlp_size = 512});
  const MlpSettings dense{
      .size = settings.size({"shared_expert_intermediate_size", "expert_shared_feed_forward_length"}, 512),
      .names = shared_expert("mlp.shared_expert.")};

  // One further expert takes every token, through a gate of its own.
  return load(loader, config, [&](const Loader& layer) {
    const std::int64_t hidden = config.hidden_size;
    // GGUF may have dropped its axis of 1.
    const Name name{"mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight"};
    const bool is_flat = layer.has(name) && layer.shape_of(name)->size() == 1;
    const Tensor gate = layer.tensor({{name, is_flat ? Shape{hidden} : Shape{1, hidden}}});
    return [mixture = load_mixture(layer, config, sparse), shared = load_mlp(layer, config, dense),
            gate = reshape(gate, {1, hidden})](const Tensor& x, Step& step) {
      return mixture(x, step) + sigmoid(linear(x, gate)) * shared(x, step);
    };
  });
}

}  // namespace tegula::llm
