// DeepSeek V3 and GLM's lite MoE: latent attention, and experts that are chosen group by group.
#include <cmath>
#include <limits>

#include "core/text.h"
#include "llm/layers/latent_attention.h"
#include "llm/layers/mixture.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

/// What transformers takes where config.json is silent.
struct Variant {
  Defaults defaults;
  std::int64_t query_rank, key_size, value_size;
  MixtureSettings mixture;
  std::int64_t groups, groups_per_token, dense_layers;
  double scale;
};

struct Routing {
  MixtureSettings mixture;
  std::int64_t groups = 1, groups_per_token = 1;
  double scale = 1;

  /// The `bias` sways which experts are chosen, but not their shares.
  TopK choose(const Tensor& logits, const Tensor& bias) const {
    const Tensor scores = sigmoid(logits);
    const Tensor experts = top_k(within_best_groups(scores + bias), mixture.experts_per_token).indices;
    Tensor shares = take_along_axis(scores, experts, {.mode = IndexMode::drop});
    if (mixture.normalize) shares = shares / (sum(shares, {.axis = -1, .keepdims = true}) + 1e-20);
    return {shares * scale, experts};
  }

  /// A group is as good as its best two experts together.
  Tensor within_best_groups(const Tensor& scores) const {
    if (groups_per_token == groups) return scores;
    const Tensor grouped = reshape(scores, {scores.shape(0), groups, mixture.experts / groups});
    const Tensor best = top_k(sum(top_k(grouped, 2).values, {.axis = -1}), groups_per_token).indices;
    const Tensor numbers = arange(groups, {.device = scores.device()});
    const Tensor is_best = any(expand_dims(best, 1) == expand_dims(numbers, 1), {.axis = -1, .keepdims = true});
    return reshape(where(is_best, grouped, -std::numeric_limits<float>::infinity()), scores.shape());
  }
};

Routing read_routing(const Settings& settings, const Variant& variant) {
  settings.expect_text({"scoring_func", ""}, "sigmoid");
  settings.expect_text({"topk_method", ""}, "noaux_tc");
  settings.expect({"moe_layer_freq", ""}, 1);
  settings.expect({"", "expert_gating_func"}, 2, "a router's scores are sigmoids");
  const bool gguf = settings.is_gguf();
  Routing routing{
      .mixture = read_experts(settings, variant.mixture),
      .groups = settings.size({"n_group", "expert_group_count"}, gguf ? 1 : variant.groups),
      .groups_per_token = settings.size({"topk_group", "expert_group_used_count"}, gguf ? 1 : variant.groups_per_token),
      .scale = settings.positive({"routed_scaling_factor", "expert_weights_scale"}, gguf ? 1 : variant.scale)};
  const Name normalize{"norm_topk_prob", "expert_weights_norm"};
  routing.mixture.normalize = settings.flag(normalize, !gguf && !settings.is_null(normalize));
  const auto& [mixture, groups, used, scale] = routing;
  const std::int64_t size = mixture.experts / groups;
  if (mixture.experts % groups != 0 || used > groups || (used < groups && size < 2) ||
      used * size < mixture.experts_per_token) {
    fail(ErrorCode::invalid_file, settings.text().where(), ": with an n_group of ", groups, " and a topk_group of ",
         used, ", a token cannot take ", mixture.experts_per_token, " of ", mixture.experts, " experts");
  }
  return routing;
}

LatentSettings read_attention(const Loader& loader, Config config, const Variant& variant) {
  const Settings& settings = loader.settings();
  LatentSettings latent{
      .query_rank = settings.size_or_none({"q_lora_rank", "attention.q_lora_rank"},
                                          loader.is_gguf() ? std::nullopt : std::optional(variant.query_rank)),
      .rank = settings.size({"kv_lora_rank", "attention.kv_lora_rank"}, 512),
      .rope_size = settings.size({"qk_rope_head_dim", "rope.dimension_count"}, 64),
      .bias = settings.flag({"attention_bias", ""}, false)};
  if (loader.is_gguf()) {
    // Newer files give the sizes of what is kept under the plain names.
    latent.key_size =
        std::max<std::int64_t>(settings.size({"", "attention.key_length_mla"}, config.head_size) - latent.rope_size, 1);
    latent.value_size =
        settings.size({"", "attention.value_length_mla"}, settings.size({"", "attention.value_length"}));
  } else {
    latent.key_size = settings.size({"qk_nope_head_dim", ""}, variant.key_size);
    latent.value_size = settings.size({"v_head_dim", ""}, variant.value_size);
  }
  config.head_size = latent.rope_size;
  latent.rope = load_rope(loader, config, {.yarn_of_deepseek = true});
  latent.rope.interleaved = settings.flag({"rope_interleave", ""}, !settings.is_null({"rope_interleave", ""}));

  // YaRN also sharpens the part of a head that does not turn. GGUF stores a tenth of that multiplier.
  const Json rope = rope_parameters(settings, {});
  const double sharpness =
      loader.is_gguf()
          ? yarn_magnitude(settings.positive({"", "rope.scaling.factor"}, 1),
                           10 * settings.positive_or_none({"", "rope.scaling.yarn_log_multiplier"}).value_or(0))
          : yarn_magnitude(rope.double_or("factor", 1), rope.double_or("mscale_all_dim", 0));
  latent.scale = sharpness * sharpness / std::sqrt(static_cast<double>(latent.key_size + latent.rope_size));
  return latent;
}

Layer load_sparse(const Loader& layer, const Config& config, const Routing& routing, std::int64_t shared_experts) {
  const MixtureSettings& mixture = routing.mixture;
  const Matrix router =
      layer.matrix({{{"mlp.gate.weight", "ffn_gate_inp.weight"}, {mixture.experts, config.hidden_size}}});
  const Tensor bias =
      layer.tensor({{{"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"}, {mixture.experts}}}, float32);
  const Experts experts = load_experts(layer, config, mixture);
  const Mlp shared = load_mlp(
      layer, config, {.size = shared_experts * mixture.mlp_size, .names = shared_expert("mlp.shared_experts.")});
  return [=](const Tensor& x, Step& step) {
    return experts(x, routing.choose(wide_linear(as_rows(x), router), bias)) + shared(x, step);
  };
}

Decoder load(const Loader& loader, const Variant& variant) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, variant.defaults);
  const LatentSettings attention = read_attention(loader, config, variant);
  const Routing routing = read_routing(settings, variant);
  const std::int64_t shared_experts = settings.size({"n_shared_experts", "expert_shared_count"}, 1, max_experts);
  const std::int64_t dense_layers = settings.count({"first_k_dense_replace", "leading_dense_block_count"},
                                                   loader.is_gguf() ? 0 : variant.dense_layers);
  const std::optional<std::vector<bool>> listed =
      settings.layers_where({"mlp_layer_types", ""}, config.layers, "sparse", "dense");

  Decoder decoder = load_ends(loader, config);
  for (const Loader& layer : loader.layers(config.layers)) {
    const bool sparse = listed ? (*listed)[layer.index()] : layer.index() >= dense_layers;
    decoder.add({load_norm(layer, config, attention_norm), load_latent_attention(layer, config, attention)});
    decoder.add({load_norm(layer, config, mlp_norm),
                 sparse ? load_sparse(layer, config, routing, shared_experts) : load_mlp(layer, config)});
  }
  return decoder;
}

}  // namespace

Decoder load_deepseek_v3(const Loader& loader) {
  return load(loader, {.defaults = {.context_length = 4096, .has_own_value_size = true},
                       .query_rank = 1536,
                       .key_size = 128,
                       .value_size = 128,
                       .mixture = {.experts = 256, .experts_per_token = 8, .mlp_size = 2048},
                       .groups = 8,
                       .groups_per_token = 4,
                       .dense_layers = 3,
                       .scale = 2.5});
}

Decoder load_glm4_moe_lite(const Loader& loader) {
  return load(loader, {.defaults = {.context_length = 202752, .norm_eps = 1e-5, .has_own_value_size = true},
                       .query_rank = 768,
                       .key_size = 192,
                       .value_size = 256,
                       .mixture = {.experts = 64, .experts_per_token = 4, .mlp_size = 1536},
                       .groups = 1,
                       .groups_per_token = 1,
                       .dense_layers = 1,
                       .scale = 1.8});
}

}  // namespace tegula::llm
