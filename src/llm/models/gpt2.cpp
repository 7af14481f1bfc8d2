// GPT-2: learned positions, layer norms and biases.
#include <cmath>

#include "core/text.h"
#include "llm/layers/attention.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"

namespace tegula::llm {
namespace {

Config read_gpt2_config(const Loader& loader) {
  const Settings& settings = loader.settings();
  // config.json has GPT-2's own names, unless it has the usual ones.
  const auto size = [&](const char* own, const char* usual, const char* in_gguf, std::int64_t fallback,
                        std::int64_t most = max_size) {
    return settings.size({usual, in_gguf}, settings.size({own, in_gguf}, fallback, most), most);
  };
  Config config{.vocab_size = read_vocab_size(loader, 50257),
                .context_length = size("n_positions", "max_position_embeddings", "context_length", 1024),
                .layers = size("n_layer", "num_hidden_layers", "block_count", 12, max_layers),
                .hidden_size = size("n_embd", "hidden_size", "embedding_length", 768),
                .heads = size("n_head", "num_attention_heads", "attention.head_count", 12),
                .norm = NormKind::layer,
                .norm_eps = settings.positive({"layer_norm_epsilon", "attention.layer_norm_epsilon"}, 1e-5),
                .activation = read_activation(settings, "activation_function", "gelu_new"),
                .tied_embeddings = settings.flag({"tie_word_embeddings", ""}, true)};
  if (config.hidden_size % config.heads != 0) {
    fail(ErrorCode::invalid_file, settings.text().where(), ": n_embd (", config.hidden_size,
         ") is not a multiple of n_head (", config.heads, ")");
  }
  config.mlp_size = settings.size({"n_inner", "feed_forward_length"}, 4 * config.hidden_size);
  config.key_heads = settings.size({"", "attention.head_count_kv"}, config.heads);
  config.head_size = config.hidden_size / config.heads;
  return config;
}

}  // namespace

Decoder load_gpt2(const Loader& loader) {
  const Settings& settings = loader.settings();
  settings.expect({"add_cross_attention", ""}, 0);
  const Config config = read_gpt2_config(loader);
  const bool transposed = !loader.is_gguf();
  AttentionSettings attention{
      .bias = true,
      .output_bias = true,
      .transposed = transposed,
      .names = {.query = {}, .joined = {"attn.c_attn", "attn_qkv"}, .output = {"attn.c_proj", "attn_output"}}};
  const MlpSettings mlp{.options = {.bias = true, .transposed = transposed},
                        .names = {.gate = {}, .up = {"mlp.c_fc", "ffn_up"}, .down = {"mlp.c_proj", "ffn_down"}}};
  const double scale =
      settings.flag({"scale_attn_weights", ""}, true) ? 1 / std::sqrt(static_cast<double>(config.head_size)) : 1;
  const bool by_depth = settings.flag({"scale_attn_by_inverse_layer_idx", ""}, false);

  Decoder decoder = load_ends(loader, config, {{"wte", "token_embd"}, {"ln_f", "output_norm"}});
  decoder.position_embedding =
      loader.tensor({{{"wpe.weight", "position_embd.weight"}, {config.context_length, config.hidden_size}}});
  for (const Loader& layer : loader.layers(config.layers, {"h", "blk"})) {
    attention.scale = by_depth ? scale / static_cast<double>(layer.index() + 1) : scale;
    decoder.add({load_norm(layer, config, {"ln_1", "attn_norm"}), load_attention(layer, config, attention)});
    decoder.add({load_norm(layer, config, {"ln_2", "ffn_norm"}), load_mlp(layer, config, mlp)});
  }
  return decoder;
}

}  // namespace tegula::llm
