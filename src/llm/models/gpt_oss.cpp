// gpt-oss: attention with sinks, and experts with biases and a clamped gate.
#include "core/text.h"
#include "llm/layers/attention.h"
#include "llm/layers/mixture.h"
#include "llm/models/families.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

constexpr std::string_view usual_rope =
    R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})";
constexpr double limit = 7, steepness = 1.702;

Tensor clamped_swiglu(const Tensor& gate, const Tensor& up) {
  const Tensor capped = minimum(astype(gate, float32), limit);
  return astype(capped * sigmoid(capped * steepness) * (clip(astype(up, float32), {-limit, limit}) + 1), up.dtype());
}

/// transformers has the rows of the gate and of the up projection in turn, and unless they are quantised, as columns.
void load_from_transformers(const Loader& layer, const Config& config, const MixtureSettings& settings,
                            Experts& experts) {
  const auto stack = [&](const char* name, std::int64_t outputs, std::int64_t inputs) {
    const Name full{str("mlp.experts.", name), ""};
    return layer.is_quantised(full) ? Weight{full, {settings.experts, outputs, inputs}}
                                    : Weight{full, {settings.experts, inputs, outputs}, /*transposed=*/true};
  };
  const std::int64_t hidden = config.hidden_size, inner = settings.mlp_size;
  const std::array<Matrix, 2> pair = layer.matrix_pair(stack("gate_up_proj", 2 * inner, hidden), /*alternating=*/true);
  experts.gate = pair[0];
  experts.up = pair[1];
  experts.down = layer.matrix({stack("down_proj", hidden, inner)});
}

Experts load_biased_experts(const Loader& layer, const Config& config, const MixtureSettings& settings) {
  layer.declare_experts();
  Experts experts;
  if (layer.is_gguf()) {
    experts = load_experts(layer, config, settings);
  } else {
    load_from_transformers(layer, config, settings, experts);
    experts.narrow(layer);
  }
  const auto inner_bias = [&](const char* in_gguf, std::int64_t first) {
    if (layer.is_gguf()) return layer.tensor({{{"", in_gguf}, {settings.experts, settings.mlp_size}}});
    return layer.tensor({{.name = {"mlp.experts.gate_up_proj_bias", ""},
                          .shape = {settings.experts, 2 * settings.mlp_size},
                          .prepare = [=](const Tensor& both) { return slice(both, 1, {.start = first, .step = 2}); }}});
  };
  experts.gate_bias = inner_bias("ffn_gate_exps.bias", 0);
  experts.up_bias = inner_bias("ffn_up_exps.bias", 1);
  experts.down_bias =
      layer.tensor({{{"mlp.experts.down_proj_bias", "ffn_down_exps.bias"}, {settings.experts, config.hidden_size}}});
  experts.combine = clamped_swiglu;
  return experts;
}

}  // namespace

Decoder load_gpt_oss(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config =
      read_config(loader, {.key_heads = 8, .head_size = 64, .context_length = 131072, .norm_eps = 1e-5});
  settings.expect({"swiglu_limit", ""}, limit);
  const MixtureSettings mixture =
      read_experts(settings, {.experts = 128, .experts_per_token = 4, .mlp_size = config.mlp_size});
  const std::optional<std::int64_t> window = settings.size_or_none(sliding_window, 128);
  const std::vector<bool> windowed = windowed_layers(settings, config).value_or(all_but_every(2, config.layers));
  const bool bias = settings.flag({"attention_bias", ""}, true);
  AttentionSettings shared{
      .rope = load_rope(loader, config, {.theta = 150000, .parameters = usual_rope, .yarn_truncates = false}),
      .bias = bias,
      .output_bias = bias};

  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    shared.window = windowed[layer.index()] ? window : std::nullopt;
    Attention attention = load_attention(layer, config, shared);
    attention.sinks = layer.tensor({{{"self_attn.sinks", "attn_sinks.weight"}, {config.heads}}}, float32);
    decoder.add({load_norm(layer, config, attention_norm), attention});
    const Linear router =
        load_linear(layer, {{"mlp.router", "ffn_gate_inp"}, mixture.experts}, config.hidden_size, {.bias = true});
    decoder.add({load_norm(layer, config, {mlp_norm.transformers, "post_attention_norm"}),
                 Mixture{mixture, router, load_biased_experts(layer, config, mixture)}});
  }
  return decoder;
}

}  // namespace tegula::llm
