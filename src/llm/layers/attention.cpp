#include "llm/layers/attention.h"

#include "core/text.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

using Norms = AttentionSettings::Norms;

constexpr std::int64_t max_head_size = 576;

Projections load_inputs(const Loader& layer, const Config& config, AttentionSettings& settings) {
  const AttentionNames& names = settings.names;
  const LinearOptions options{settings.bias, settings.transposed};
  const std::int64_t queries = config.heads * config.head_size * (settings.gated ? 2 : 1);
  const std::int64_t keys = config.key_heads * config.head_size;
  const bool reordered = settings.reordered_in_gguf && layer.is_gguf();
  const auto restore = [size = config.head_size](const Tensor& rows) {
    return reshape(swapaxes(reshape(rows, {rows.shape(0) / size, size / 2, 2, -1}), 1, 2), rows.shape());
  };
  std::vector<Projection> parts{{names.query, queries}, {names.key, keys}, {names.value, keys}};
  parts.resize(settings.shared ? 1 : settings.values_are_keys ? 2 : 3);
  if (parts.size() == 3 && (layer.has(names.joined + ".weight") || names.query.transformers.empty())) {
    if (reordered && settings.rope) settings.rope->interleaved = true;
    return {{load_linear(layer, {names.joined, queries + 2 * keys}, config.hidden_size, options)},
            {queries, keys, keys}};
  }
  if (reordered && settings.rope) parts[0].reorder = parts[1].reorder = restore;
  return load_projections(layer, parts, config.hidden_size, options);
}

/// The heads of the queries and of the keys, if one product gives both. Their norms then take one launch and not two,
/// but store float32, which pays only for one token.
std::optional<std::array<Tensor, 2>> normalize_together(const Attention& layer, const Tensor& x) {
  const std::optional<Norm>& query = layer.query_norm;
  const std::optional<Norm>& key = layer.key_norm;
  if (x.shape(1) != 1 || layer.settings.norms != Norms::each_head || layer.settings.gated) return {};
  if (!query || !key || !query->weight || !key->weight || query->bias) return {};
  const Tensor product = layer.inputs.products.front()(x);
  const std::int64_t size = layer.inputs.sizes[0] + layer.inputs.sizes[1];
  if (product.shape(-1) < size) return {};
  const Tensor heads = split_heads(slice(product, -1, {.stop = size}), layer.head_size);
  const std::vector<Tensor> both = split(Norm{query->eps}(astype(heads, float32)), {layer.heads}, 1);
  return std::array{astype(both[0] * *query->weight, x.dtype()), astype(both[1] * *key->weight, x.dtype())};
}

}  // namespace

Tensor split_heads(const Tensor& x, std::int64_t size) {
  return swapaxes(reshape(x, {x.shape(0), x.shape(1), x.shape(2) / size, size}), 1, 2);
}

Tensor join_heads(const Tensor& heads) {
  return reshape(swapaxes(heads, 1, 2), {heads.shape(0), heads.shape(2), heads.shape(1) * heads.shape(3)});
}

Tensor Attention::operator()(const Tensor& x, Step& step) const {
  const std::vector<Tensor> parts = inputs(x);
  const auto to_heads = [&](const Tensor& part, const std::optional<Norm>& norm, std::int64_t every) {
    const Tensor all = split_heads(norm && settings.norms == Norms::all_heads ? (*norm)(part) : part, head_size);
    const Tensor picked = slice(all, 1, {.step = every});
    return norm && settings.norms == Norms::each_head ? (*norm)(picked) : picked;
  };
  const auto turn = [&](const Tensor& part) { return settings.rope ? (*settings.rope)(part, step) : part; };

  auto [q, k] =
      normalize_together(*this, x).value_or(std::array{to_heads(parts[0], query_norm, settings.gated ? 2 : 1),
                                                       settings.shared ? Tensor() : to_heads(parts[1], key_norm, 1)});
  q = turn(q);
  if (query_factor) q = astype(q * expand_dims(expand_dims(query_factor(step.positions()), 1), -1), q.dtype());
  if (!settings.shared) {
    const Tensor v = split_heads(parts.back(), head_size);
    step.append({slots.keys, slots.values}, {turn(k), value_norm ? (*value_norm)(v) : v});
  }

  const Tensor mixed =
      step.attend(q, slots.keys, slots.values, {.scale = settings.scale, .softcap = settings.softcap, .sinks = sinks});
  if (!settings.gated) return output(join_heads(mixed));
  const Tensor gates = swapaxes(slice(split_heads(parts[0], head_size), 1, {.start = 1, .step = 2}), 1, 2);
  return output(reshape(swapaxes(mixed, 1, 2) * sigmoid(gates), {x.shape(0), x.shape(1), heads * head_size}));
}

void require_head_size(const Settings& settings, std::string_view name, std::int64_t size) {
  if (size < 1 || size > max_head_size) {
    fail(ErrorCode::unsupported, settings.text().where(), ": ", name, " is ", size, ", but must be from 1 to ",
         max_head_size);
  }
}

Attention load_attention(const Loader& layer, const Config& config, const AttentionSettings& settings) {
  if (config.heads % config.key_heads != 0) {
    fail(ErrorCode::invalid_file, layer.settings().text().where(), ": num_attention_heads (", config.heads,
         ") is not a multiple of num_key_value_heads (", config.key_heads, ")");
  }
  require_head_size(layer.settings(), "head_dim", config.head_size);

  Attention module{.settings = settings, .heads = config.heads, .head_size = config.head_size};
  const AttentionNames& names = settings.names;
  module.inputs = load_inputs(layer, config, module.settings);
  module.output = load_linear(layer, {names.output, config.hidden_size}, config.heads * config.head_size,
                              {settings.output_bias, settings.transposed});
  if (settings.norms != Norms::none) {
    const auto size = [&](std::int64_t heads) {
      return config.head_size * (settings.norms == Norms::all_heads ? heads : 1);
    };
    module.query_norm = load_norm(layer, config, names.query_norm, size(config.heads));
    if (!settings.shared) module.key_norm = load_norm(layer, config, names.key_norm, size(config.key_heads));
  }
  const State state{settings.window ? State::Kind::window : State::Kind::history,
                    {config.key_heads, config.head_size},
                    layer.dtype(),
                    settings.window.value_or(0)};
  module.slots = settings.shared ? *settings.shared : KeySlots{layer.declare(state), layer.declare(state)};
  return module;
}

std::optional<std::vector<bool>> windowed_layers(const Settings& settings, const Config& config) {
  return settings.layers_where({"layer_types", "attention.sliding_window_pattern"}, config.layers, "sliding_attention",
                               "full_attention");
}

}  // namespace tegula::llm
