// Gemma 4. Its layers differ in their heads, may share keys, and may have experts or embeddings of their own.
#include <charconv>
#include <cmath>

#include <numbers>

#include "core/text.h"
#include "llm/layers/attention.h"
#include "llm/layers/mixture.h"
#include "llm/layers/mlp.h"
#include "llm/models/families.h"
#include "llm/models/gemma.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

constexpr std::string_view full_rope = R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})";

std::vector<bool> read_windowed(const Settings& settings, const Config& config) {
  std::vector<bool> windowed = windowed_layers(settings, config).value_or(all_but_every(6, config.layers));
  if (!settings.is_gguf()) windowed.back() = false;  // As transformers has it, whatever the list says.
  return windowed;
}

void override_from_gguf(const Settings& settings, const std::vector<bool>& windowed, std::vector<Config>& configs) {
  const std::int64_t head_size = settings.size({"", "attention.key_length_swa"});
  settings.expect({"", "attention.value_length_swa"}, static_cast<double>(head_size), "values are as long as keys");
  const auto key_heads = settings.by_layer({"", "attention.head_count_kv"}, std::ssize(configs));
  const auto mlp_sizes = settings.by_layer({"", "feed_forward_length"}, std::ssize(configs));
  for (std::size_t i = 0; i < configs.size(); ++i) {
    if (windowed[i]) configs[i].head_size = head_size;
    if (key_heads) configs[i].key_heads = as_size((*key_heads)[i]);
    if (mlp_sizes) configs[i].mlp_size = as_size((*mlp_sizes)[i]);
  }
}

void override_from_list(const Json& list, std::vector<Config>& configs) {
  for (const auto& [number, overrides] : list.members()) {
    std::size_t index = configs.size();
    std::from_chars(number.data(), number.data() + number.size(), index);
    if (index >= configs.size()) refuse_setting(overrides, "there is no such layer");
    for (const auto& [key, value] : overrides.members()) {
      if (key != "head_dim" && key != "num_key_value_heads") refuse_setting(value);
      (key == "head_dim" ? configs[index].head_size : configs[index].key_heads) = as_size(value);
    }
  }
}

/// The sizes of each layer.
std::vector<Config> read_layers(const Settings& settings, const Config& config, const std::vector<bool>& windowed,
                                std::int64_t first_sharing) {
  std::vector configs(config.layers, config);
  if (settings.is_gguf()) {
    override_from_gguf(settings, windowed, configs);
  } else if (const std::optional<Json> list = settings.find({"per_layer_config", ""})) {
    override_from_list(*list, configs);
  } else {
    const bool values_are_keys = settings.flag({"attention_k_eq_v", ""}, false);
    for (std::size_t i = 0; i < configs.size(); ++i) {
      if (windowed[i]) continue;
      configs[i].head_size = settings.size({"global_head_dim", ""}, 512);
      if (values_are_keys) configs[i].key_heads = settings.size({"num_global_key_value_heads", ""}, config.key_heads);
    }
  }
  if (settings.flag({"use_double_wide_mlp", ""}, false)) {
    for (std::int64_t i = first_sharing; i < config.layers; ++i) configs[i].mlp_size *= 2;
  }
  return configs;
}

/// The layers with a window, or those without. The last ones see the keys of the latest that has its own.
class AttentionKind {
 public:
  AttentionKind(const Settings& settings, bool windowed) : windowed_(windowed) {
    settings_ = {.scale = 1, .norms = AttentionSettings::Norms::each_head};
    settings_.bias = settings_.output_bias = settings.flag({"attention_bias", ""}, false);
    if (windowed) settings_.window = settings.size(sliding_window, 512);
  }

  Attention load(const Loader& layer, const Config& config, bool shares) {
    const Settings& settings = layer.settings();
    const AttentionNames& names = settings_.names;
    if (!settings_.rope) {
      settings_.rope =
          load_rope(layer.model(), config,
                    windowed_ ? RopeDefaults{.layer_type = "sliding_attention"}
                              : RopeDefaults{.theta = 1e6, .parameters = full_rope, .layer_type = "full_attention"});
    }
    if (config.head_size != 2 * settings_.rope->frequencies.size() || (shares && !latest_)) {
      fail(ErrorCode::invalid_file, settings.text().where(), ": layer ", layer.index(),
           " has no earlier layer of its type with the same head_dim");
    }
    settings_.values_are_keys = layer.is_gguf()
                                    ? !layer.has(names.value + ".weight") && !layer.has(names.joined + ".weight")
                                    : !windowed_ && settings.flag({"attention_k_eq_v", ""}, false);
    if (shares) {
      settings_.shared = latest_;
      for (const Name& unused : {names.key, names.value, names.key_norm}) layer.ignore(unused + ".");
    }
    Attention attention = load_attention(layer, config, settings_);
    attention.value_norm = Norm{config.norm_eps};
    latest_ = attention.slots;
    return attention;
  }

 private:
  bool windowed_;
  AttentionSettings settings_;
  std::optional<KeySlots> latest_;
};

/// The sum of an MLP and of a mixture, each between norms of its own.
Layer load_mlp_and_mixture(const Loader& layer, const Config& config, const MixtureSettings& settings) {
  const auto norm = [&](const Name& name) { return load_norm(layer, config, name); };
  const Residual dense{norm(gemma::before_mlp), load_mlp(layer, config),
                       norm({"post_feedforward_layernorm_1", "post_ffw_norm_1"})};
  const Norm before = norm({"pre_feedforward_layernorm_2", "pre_ffw_norm_2"});
  const Norm after = norm({"post_feedforward_layernorm_2", "post_ffw_norm_2"});
  const double root = std::sqrt(static_cast<double>(config.hidden_size));
  const Norm router_norm{config.norm_eps, layer.tensor({{.name = {"router.scale", "ffn_gate_inp.scale"},
                                                         .shape = {config.hidden_size},
                                                         .prepare = [=](const Tensor& scale) { return scale / root; }}},
                                                       float32)};
  const Linear router = load_linear(layer, {{"router.proj", "ffn_gate_inp"}, settings.experts}, config.hidden_size);
  const Tensor scales =
      layer.tensor({{{"router.per_expert_scale", "ffn_down_exps.scale"}, {settings.experts}}}, float32);
  const Experts experts = load_experts(layer, config, settings);
  return [=](const Tensor& x, Step& step) {
    TopK chosen = choose_by_softmax(router(as_rows(router_norm(x))), settings);
    chosen.values = chosen.values * take(scales, chosen.indices, {.mode = IndexMode::drop});
    return dense.change(x, step) + after(experts(before(x), chosen));
  };
}

/// A short vector for each token and layer: an embedding of its own, and a projection of the model's.
struct LayerInputs {
  LayerInputs(const Loader& loader, const Config& config, std::int64_t given_size)
      : size(given_size),
        table(loader.matrix({{{"embed_tokens_per_layer.weight", "per_layer_token_embd.weight"},
                              {loader.settings().size({"vocab_size_per_layer_input", ""},
                                                      loader.is_gguf() ? config.vocab_size : 262144),
                               config.layers * size}}})),
        projection(load_linear(loader, {{"per_layer_model_projection", "per_layer_model_proj"}, config.layers * size},
                               config.hidden_size)),
        norm(load_norm(loader, config, {"per_layer_projection_norm", "per_layer_proj_norm"}, size)) {}

  /// [batch, width, layers, size]. Every layer asks for the same, so it is computed once.
  Tensor operator()(const Step& step) const {
    const Tensor& x = step.embeddings;
    const Shape shape{x.shape(0), x.shape(1), -1, size};
    const Tensor own = scaled(look_up(table, step.batch().ids, x.dtype()), std::sqrt(static_cast<double>(size)));
    const Tensor projected = scaled(projection(x), 1 / std::sqrt(static_cast<double>(x.shape(2))));
    return scaled(norm(reshape(projected, shape)) + reshape(own, shape), 1 / std::numbers::sqrt2);
  }

  Residual load_layer(const Loader& layer, const Config& config) const {
    auto mix = [gate = load_linear(layer, {{"per_layer_input_gate", "inp_gate"}, size}, config.hidden_size),
                back = load_linear(layer, {{"per_layer_projection", "proj"}, config.hidden_size}, size),
                inputs = std::make_shared<const LayerInputs>(*this), index = layer.index(),
                activation = config.activation](const Tensor& x, Step& step) {
      return back(activation(gate(x)) * squeeze(slice((*inputs)(step), 2, {index, index + 1}), 2));
    };
    return {.inner = std::move(mix), .after = load_norm(layer, config, {"post_per_layer_input_norm", "post_norm"})};
  }

  std::int64_t size;
  Matrix table;
  Linear projection;
  Norm norm;
};

std::optional<MixtureSettings> read_mixture(const Settings& settings) {
  const std::int64_t size = settings.count({"moe_intermediate_size", "expert_feed_forward_length"}, 0);
  if (!settings.flag({"enable_moe_block", ""}, settings.count({"", "expert_count"}, 0) > 0)) return {};
  return read_experts(settings, {.experts_per_token = settings.size({"top_k_experts", "expert_used_count"}),
                                 .mlp_size = settings.size({"expert_intermediate_size", ""}, size),
                                 .names = {.module = ""}});
}

}  // namespace

Decoder load_gemma4(const Loader& loader) {
  const Settings& settings = loader.settings();
  const Config config = read_config(loader, gemma::defaults(262144, 30, 131072, NormKind::rms));
  // Only an image's tokens see those after them.
  settings.expect_text({"use_bidirectional_attention", ""}, "vision");
  const std::vector<bool> windowed = read_windowed(settings, config);
  const std::int64_t first_sharing =
      config.layers - settings.count({"num_kv_shared_layers", "attention.shared_kv_layers"}, 0, config.layers);
  const std::vector<Config> configs = read_layers(settings, config, windowed, first_sharing);
  const std::optional<MixtureSettings> mixture = read_mixture(settings);
  AttentionKind sliding(settings, true), full(settings, false);

  Decoder decoder = gemma::load_ends(loader, config, {});
  std::optional<LayerInputs> inputs;
  if (const std::int64_t size =
          settings.count({"hidden_size_per_layer_input", "embedding_length_per_layer_input"}, 256)) {
    inputs.emplace(loader, config, size);
  }
  for (const Loader& layer : loader.layers(config.layers)) {
    const Config& own = configs[layer.index()];
    AttentionKind& kind = windowed[layer.index()] ? sliding : full;
    decoder.add(gemma::around_attention(layer, own, kind.load(layer, own, layer.index() >= first_sharing)));
    const Norm after_mlp = load_norm(layer, own, gemma::after_mlp);
    if (mixture) {
      decoder.add({.inner = load_mlp_and_mixture(layer, own, *mixture), .after = after_mlp});
    } else {
      decoder.add({load_norm(layer, own, gemma::before_mlp), load_mlp(layer, own), after_mlp});
    }
    if (inputs) decoder.add(inputs->load_layer(layer, own));
    if (const Name name{"layer_scalar", "layer_output_scale.weight"}; layer.has(name)) {
      decoder.layers.emplace_back([scale = layer.tensor({{name, {1}}})](const Tensor& x, Step&) { return x * scale; });
    }
  }
  return decoder;
}

}  // namespace tegula::llm
