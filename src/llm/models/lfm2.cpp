// LFM2: most layers have a short convolution between two gates in place of attention.
#include <algorithm>

#include "core/extent.h"
#include "llm/layers/attention.h"
#include "llm/layers/convolution.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

/// config.json may give a size from which the MLP's is derived.
std::int64_t read_mlp_size(const Settings& settings, const Config& config) {
  const std::int64_t given = settings.size({"block_ff_dim", ""}, config.mlp_size);
  if (!settings.flag({"block_auto_adjust_ff_dim", ""}, !settings.is_gguf())) return given;
  const std::int64_t size = 2 * given / 3;
  const std::optional<double> factor = settings.positive_or_none({"block_ffn_dim_multiplier", ""}, 1);
  if (!factor) return size;
  const double stretched = std::min(*factor * static_cast<double>(size), static_cast<double>(max_size));
  return round_up(static_cast<std::int64_t>(stretched), settings.size({"block_multiple_of", ""}, 256));
}

std::vector<bool> read_attending_layers(const Settings& settings, const Config& config) {
  if (auto listed = settings.layers_where({"layer_types", ""}, config.layers, "full_attention", "conv")) return *listed;
  const auto key_heads = settings.by_layer({"", "attention.head_count_kv"}, config.layers);
  const std::optional<Json> numbers = settings.find({"full_attn_idxs", ""});
  std::vector<bool> attends(config.layers, true);
  for (std::int64_t i = 0; i < config.layers; ++i) {
    if (key_heads) attends[i] = (*key_heads)[i].as_int() != 0;
    if (numbers) attends[i] = std::ranges::count(numbers->as_ints(), i) > 0;
  }
  return attends;
}

Layer load_gated_convolution(const Loader& layer, std::int64_t hidden, std::int64_t taps, bool biased) {
  const Name name{"conv.conv", "shortconv.conv"};
  const Linear input = load_linear(layer, {{"conv.in_proj", "shortconv.in_proj"}, 3 * hidden}, hidden, {biased});
  const ShortConvolution convolution = load_short_convolution(layer, name, hidden, taps);
  std::optional<Tensor> bias;
  if (layer.is_gguf() ? layer.has(name + ".bias") : biased) bias = layer.tensor({{name + ".bias", {hidden}}});
  const Linear output = load_linear(layer, {{"conv.out_proj", "shortconv.out_proj"}, hidden}, hidden, {biased});
  return [=](const Tensor& x, Step& step) {
    const std::vector<Tensor> parts = split(input(x), 3, -1);
    const Tensor mixed = convolution(parts[0] * parts[2], step);
    return output(parts[1] * (bias ? mixed + *bias : mixed));
  };
}

}  // namespace

Decoder load_lfm2(const Loader& loader) {
  const Settings& settings = loader.settings();
  Config config = read_config(loader, {.mlp_size = 12288,
                                       .key_heads = 8,
                                       .context_length = 128000,
                                       .norm_eps = 1e-5,
                                       .tied_embeddings = true,
                                       .activation_key = "",
                                       .norm_eps_key = "norm_eps"});
  config.mlp_size = read_mlp_size(settings, config);
  config.tied_embeddings = settings.flag({"tie_embedding", ""}, config.tied_embeddings);
  const std::vector<bool> attends = read_attending_layers(settings, config);
  const std::int64_t taps = settings.size({"conv_L_cache", "shortconv.l_cache"}, 3, max_taps);
  const bool biased = settings.flag({"conv_bias", ""}, false);
  const AttentionSettings attention{.rope = load_rope(loader, config, {.theta = 1e6}),
                                    .norms = AttentionSettings::Norms::each_head,
                                    .names = {.output = {"self_attn.out_proj", "attn_output"},
                                              .query_norm = {"self_attn.q_layernorm", "attn_q_norm"},
                                              .key_norm = {"self_attn.k_layernorm", "attn_k_norm"}}};
  const MlpSettings mlp{
      .names = {{"feed_forward.w1", "ffn_gate"}, {"feed_forward.w3", "ffn_up"}, {"feed_forward.w2", "ffn_down"}}};

  Decoder decoder = load_ends(loader, config, {.final_norm = {"embedding_norm", "token_embd_norm"}});
  for (const Loader& layer : loader.layers(config.layers)) {
    decoder.add({load_norm(layer, config, {"operator_norm", "attn_norm"}),
                 attends[layer.index()] ? load_attention(layer, config, attention)
                                        : load_gated_convolution(layer, config.hidden_size, taps, biased)});
    decoder.add({load_norm(layer, config, {"ffn_norm", "ffn_norm"}), load_mlp(layer, config, mlp)});
  }
  return decoder;
}

}  // namespace tegula::llm
