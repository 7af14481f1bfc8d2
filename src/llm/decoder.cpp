#include "llm/decoder.h"

#include <optional>
#include <vector>

#include "core/text.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

using tensor::PackedMatrix;

Tensor linear(const Tensor& x, const Linear& module) {
  const auto* packed = std::get_if<PackedMatrix>(&module.weight);
  const Tensor product =
      packed != nullptr ? tensor::linear(x, *packed) : matmul(x, matrix_transpose(std::get<Tensor>(module.weight)));
  return module.bias ? product + *module.bias : product;
}

Tensor look_up(const Matrix& table, const Tensor& ids, Dtype dtype) {
  const auto* packed = std::get_if<PackedMatrix>(&table);
  if (packed == nullptr) return take(std::get<Tensor>(table), ids, {.axis = 0});
  return tensor::unpack({take(packed->words, ids, {.axis = 0}), packed->packing, packed->length}, dtype);
}

Tensor norm(const Tensor& x, const Norm& module, const Config& config) {
  if (config.layer_norm) return layer_norm(x, {.weight = module.weight, .bias = module.bias, .eps = config.norm_eps});
  return rms_norm(x, {.weight = module.weight, .eps = config.norm_eps});
}

/// Where the tokens are in their sequence.
struct Place {
  Tensor start;
  Tensor positions;
  Tensor end;
};

/// The queries, the keys and the values, each [batch, heads, length, head size].
std::vector<Tensor> project_heads(const Tensor& x, const std::vector<Linear>& layers, const Config& config) {
  std::vector<Tensor> qkv;
  for (const Linear& layer : layers) {
    const Tensor product = linear(x, layer);
    const std::int64_t count = product.shape(2) / config.head_size;
    std::vector<std::int64_t> cuts;
    for (auto cut = qkv.empty() ? config.heads : config.key_heads; cut < count; cut += config.key_heads) {
      cuts.push_back(cut);
    }
    const Tensor heads = reshape(product, {x.shape(0), x.shape(1), count, config.head_size});
    for (const Tensor& part : split(swapaxes(heads, 1, 2), cuts, 1)) qkv.push_back(part);
  }
  return qkv;
}

Tensor self_attention(const Decoder& decoder, std::size_t index, const Tensor& x, const Place& place,
                      const KvCache& cache) {
  const Config& config = decoder.config;
  const LayerWeights& layer = decoder.weights.layers[index];
  const std::int64_t batch = x.shape(0), length = x.shape(1);

  const std::vector<Tensor> qkv = project_heads(x, layer.qkv, config);
  const auto prepare = [&](Tensor part, const std::optional<Norm>& head_norm) {
    if (head_norm) part = norm(part, *head_norm, config);
    const std::optional<Tensor>& frequencies = decoder.weights.inverse_frequencies;
    return frequencies ? rope(part, place.positions, *frequencies) : part;
  };
  const Tensor q = prepare(qkv[0], layer.query_norm);
  Tensor k = prepare(qkv[1], layer.key_norm), v = qkv[2];

  const std::optional<std::int64_t>& window = config.layers[index].window;
  AttentionOptions options{.causal = true, .scale = config.layers[index].attention_scale};
  if (window) options.window.left = *window - 1;
  if (!cache.tensors.empty()) {
    const auto append = [&](Tensor& stored, const Tensor& added) {
      stored = update_slice(stored, added, {0, 0, place.start, 0});
      return slice(stored, 2, {.stop = cache.span});
    };
    k = append(cache.tensors[2 * index], k);
    v = append(cache.tensors[2 * index + 1], v);
    options.key_length = place.end;
  }
  const Tensor mixed = swapaxes(attention(q, k, v, options), 1, 2);
  return linear(reshape(mixed, {batch, length, config.heads * config.head_size}), layer.output);
}

Tensor mlp(const Tensor& x, const MlpWeights& layer, const Config& config) {
  const Tensor up = linear(x, layer.up);
  return linear(layer.gate ? config.activation(linear(x, *layer.gate)) * up : config.activation(up), layer.down);
}

/// The experts of each token, and their shares in float32.
TopK choose_experts(const Tensor& scores, const MixtureConfig& mixture) {
  if (!mixture.normalize) return top_k(softmax(astype(scores, float32)), mixture.experts_per_token);
  const TopK best = top_k(scores, mixture.experts_per_token);
  return {softmax(astype(best.values, float32)), best.indices};
}

Tensor mlp(const Tensor& x, const MixtureWeights& layer, const Config& config) {
  const std::int64_t tokens = x.shape(0) * x.shape(1), top = config.mixture.experts_per_token;
  const Tensor rows = reshape(x, {tokens, config.hidden_size});
  const auto [shares, experts] = choose_experts(linear(rows, layer.router), config.mixture);
  const auto project = [](const Tensor& inputs, const Matrix& weights, const Tensor& ids) {
    if (const auto* packed = std::get_if<PackedMatrix>(&weights)) return tensor::grouped_linear(inputs, *packed, ids);
    // No id is out of range, so none needs a check.
    return grouped_matmul(inputs, matrix_transpose(std::get<Tensor>(weights)), ids, {.mode = IndexMode::drop});
  };
  const Tensor inner = config.activation(project(rows, layer.gate, experts)) * project(rows, layer.up, experts);
  const Tensor results =
      project(reshape(inner, {tokens * top, config.mixture.mlp_size}), layer.down, reshape(experts, {tokens * top}));
  const Tensor weighted = reshape(results, {tokens, top, config.hidden_size}) * expand_dims(shares, -1);
  return reshape(astype(sum(weighted, {.axis = 1}), x.dtype()), x.shape());
}

}  // namespace

Tensor Decoder::hidden_states(const Tensor& ids, const Tensor& start, const KvCache& cache) const {
  const std::int64_t length = ids.shape(1);
  const Place place{start, start + arange(length, {.dtype = int32, .device = device()}), start + length};
  Tensor x = look_up(weights.embedding, ids, dtype());
  if (weights.position_embedding) x = x + take(*weights.position_embedding, place.positions, {.axis = 0});
  for (std::size_t index = 0; index < weights.layers.size(); ++index) {
    const LayerWeights& layer = weights.layers[index];
    x = x + self_attention(*this, index, norm(x, layer.attention_norm, config), place, cache);
    x = x + std::visit([&](const auto& kind) { return mlp(norm(x, layer.mlp_norm, config), kind, config); }, layer.mlp);
  }
  return x;
}

Tensor Decoder::logits(const Tensor& hidden) const {
  const Tensor x = norm(hidden, weights.final_norm, config);
  return std::visit([&](const auto& head) { return tensor::wide_linear(x, head); }, weights.head);
}

void Decoder::require_positions(std::int64_t length) const {
  if (weights.position_embedding && length > config.context_length) {
    fail(ErrorCode::out_of_range, "the model has positions for ", config.context_length, " tokens, not for ", length);
  }
}

}  // namespace tegula::llm
