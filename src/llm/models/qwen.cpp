// Qwen2, Qwen3 and Qwen3-MoE.
#include <algorithm>

#include "llm/layers/attention.h"
#include "llm/layers/mixture.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"

namespace tegula::llm {
namespace {

using Norms = AttentionSettings::Norms;

std::optional<std::int64_t> read_window(const Settings& settings) {
  if (!settings.flag({"use_sliding_window", ""}, false)) return {};
  return settings.size_or_none(sliding_window, 4096);
}

Decoder load_dense(const Loader& loader, const Config& config, AttentionSettings attention) {
  const Settings& settings = loader.settings();
  const std::optional<std::int64_t> window = read_window(settings);
  const std::optional<std::vector<bool>> listed = windowed_layers(settings, config);
  if (listed && !window && std::ranges::count(*listed, true) > 0) {
    refuse_setting(settings.at({"layer_types", "attention.sliding_window_pattern"}),
                   "sliding_attention needs use_sliding_window");
  }
  const std::int64_t first_windowed = settings.text().int_or("max_window_layers", 28);
  attention.rope = load_rope(loader, config);

  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    const bool windowed = listed ? (*listed)[layer.index()] : layer.index() >= first_windowed;
    attention.window = windowed ? window : std::nullopt;
    decoder.add({load_norm(layer, config, attention_norm), load_attention(layer, config, attention)});
    decoder.add({load_norm(layer, config, mlp_norm), load_mlp(layer, config)});
  }
  return decoder;
}

AttentionSettings qwen3_attention(const Settings& settings) {
  const bool bias = settings.flag({"attention_bias", ""}, false);
  return {.norms = Norms::each_head, .bias = bias, .output_bias = bias};
}

}  // namespace

Decoder load_qwen2(const Loader& loader) {
  return load_dense(loader, read_config(loader, {.context_length = 32768}), {.bias = true});
}

Decoder load_qwen3(const Loader& loader) {
  const Config config = read_config(loader, {.head_size = 128, .context_length = 32768});
  return load_dense(loader, config, qwen3_attention(loader.settings()));
}

Decoder load_qwen3_moe(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, {.mlp_size = 6144, .context_length = 32768});
  refuse_other_routers(settings);
  settings.expect({"layer_types", ""}, {});
  const MixtureSettings mixture =
      read_experts(settings, {.experts = 128,
                              .experts_per_token = 8,
                              .mlp_size = loader.is_gguf() ? config.mlp_size : 768,
                              .normalize = settings.flag({"norm_topk_prob", ""}, loader.is_gguf())});
  const std::int64_t period = settings.size({"decoder_sparse_step", ""}, 1);
  const std::optional<Json> listed = settings.find({"mlp_only_layers", ""});
  const std::vector<std::int64_t> dense = listed ? listed->as_ints() : std::vector<std::int64_t>();
  AttentionSettings attention = qwen3_attention(settings);
  attention.rope = load_rope(loader, config);
  attention.window = read_window(settings);

  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    const bool sparse = (layer.index() + 1) % period == 0 && std::ranges::count(dense, layer.index()) == 0;
    decoder.add({load_norm(layer, config, attention_norm), load_attention(layer, config, attention)});
    decoder.add({load_norm(layer, config, mlp_norm),
                 sparse ? Layer(load_mixture(layer, config, mixture)) : load_mlp(layer, config)});
  }
  return decoder;
}

}  // namespace tegula::llm
