#include "llm/layers/mixture.h"

#include "core/text.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

using tensor::PackedMatrix;

// No id is out of range, so none needs a check.
std::optional<Tensor> bias_at(const std::optional<Tensor>& biases, const Tensor& ids) {
  if (!biases) return {};
  return take(*biases, ids, {.axis = 0, .mode = IndexMode::drop});
}

Tensor project(const Tensor& x, const Matrix& weights, const Narrowing& narrowing, const std::optional<Tensor>& bias,
               const Tensor& ids) {
  const Tensor product = narrowing.multiply(x, weights, [&](const Tensor& rows, const Matrix& stack) {
    if (const auto* packed = std::get_if<PackedMatrix>(&stack)) return tensor::grouped_linear(rows, *packed, ids);
    return grouped_matmul(rows, matrix_transpose(std::get<Tensor>(stack)), ids, {.mode = IndexMode::drop});
  });
  return bias ? product + *bias : product;
}

Matrix load_stack(const Loader& layer, const MixtureSettings& settings, const Name& name, std::int64_t outputs,
                  std::int64_t inputs) {
  const Name stacked{str(settings.names.module, "experts.", name.transformers), name.gguf + "_exps.weight"};
  const auto own = [&](std::int64_t i) {
    return Name{str(settings.names.module, "experts.", i, '.', name.transformers, ".weight"),
                str(name.gguf, '.', i, ".weight")};
  };
  if (layer.has(stacked) || (layer.is_gguf() && !layer.has(own(0)))) {
    return layer.matrix({{stacked, {settings.experts, outputs, inputs}}});
  }
  std::vector<Weight> parts;
  parts.reserve(settings.experts);
  for (std::int64_t i = 0; i < settings.experts; ++i) parts.push_back({own(i), {outputs, inputs}});
  Matrix stack = layer.matrix(parts);
  auto* packed = std::get_if<PackedMatrix>(&stack);
  Tensor& rows = packed != nullptr ? packed->words : std::get<Tensor>(stack);
  rows = reshape(rows, {settings.experts, outputs, -1});
  return stack;
}

}  // namespace

MixtureSettings read_experts(const Settings& settings, MixtureSettings mixture) {
  for (const char* key : {"n_routed_experts", "num_experts", "num_local_experts"}) {
    mixture.experts = settings.size({key, "expert_count"}, mixture.experts, max_experts);
  }
  const Name used{"num_experts_per_tok", "expert_used_count"};
  mixture.experts_per_token = settings.is_gguf() ? settings.size(used) : settings.size(used, mixture.experts_per_token);
  mixture.mlp_size = settings.size({"moe_intermediate_size", "expert_feed_forward_length"}, mixture.mlp_size);
  if (mixture.experts_per_token > mixture.experts) {
    fail(ErrorCode::invalid_file, settings.text().where(), ": num_experts_per_tok is ", mixture.experts_per_token,
         ", but there are ", mixture.experts, " experts");
  }
  return mixture;
}

void refuse_other_routers(const Settings& settings) {
  refuse_unless_neutral(
      settings.text(),
      {{"shared_expert_intermediate_size", 0}, {"n_shared_experts", 0}, {"routed_scaling_factor", 1}, {"n_group", 1}});
  settings.expect_text({"scoring_func", ""}, "softmax");
}

Tensor as_rows(const Tensor& x) { return reshape(x, {x.shape(0) * x.shape(1), x.shape(2)}); }

void Experts::narrow(const Loader& loader) {
  gate_narrowing = {loader, gate};
  up_narrowing = {loader, up};
  down_narrowing = {loader, down};
}

Tensor Experts::operator()(const Tensor& x, const TopK& chosen) const {
  const auto& [shares, ids] = chosen;
  const std::int64_t tokens = ids.shape(0), top = ids.shape(1);
  const Tensor rows = as_rows(x), flat_ids = reshape(ids, {tokens * top});
  // Looked up side by side, the biases take one launch.
  const std::array biases{bias_at(gate_bias, ids), bias_at(up_bias, ids), bias_at(down_bias, flat_ids)};
  const Tensor gates = project(rows, gate, gate_narrowing, biases[0], ids);
  const Tensor inner = combine(gates, project(rows, up, up_narrowing, biases[1], ids));
  const Tensor results =
      project(reshape(inner, {tokens * top, inner.shape(-1)}), down, down_narrowing, biases[2], flat_ids);
  const Tensor weighted = reshape(results, {tokens, top, x.shape(2)}) * expand_dims(shares, -1);
  return reshape(astype(sum(weighted, {.axis = 1}), x.dtype()), x.shape());
}

Experts load_experts(const Loader& layer, const Config& config, const MixtureSettings& settings) {
  layer.declare_experts();
  const std::int64_t hidden = config.hidden_size, inner = settings.mlp_size;
  Experts experts{.combine = [activation = config.activation](const Tensor& gate, const Tensor& up) {
    return activation(gate) * up;
  }};
  const Name both{settings.names.module + "experts.gate_up_proj", "ffn_gate_up_exps.weight"};
  if (layer.has(both)) {
    const std::array<Matrix, 2> pair = layer.matrix_pair({both, {settings.experts, 2 * inner, hidden}});
    experts.gate = pair[0];
    experts.up = pair[1];
  } else {
    experts.gate = load_stack(layer, settings, {settings.names.gate, "ffn_gate"}, inner, hidden);
    experts.up = load_stack(layer, settings, {settings.names.up, "ffn_up"}, inner, hidden);
  }
  experts.down = load_stack(layer, settings, {settings.names.down, "ffn_down"}, hidden, inner);
  experts.narrow(layer);
  return experts;
}

TopK choose_by_softmax(const Tensor& scores, const MixtureSettings& settings) {
  if (!settings.normalize) return top_k(softmax(astype(scores, float32)), settings.experts_per_token);
  const TopK best = top_k(scores, settings.experts_per_token);
  return {softmax(astype(best.values, float32)), best.indices};
}

Tensor Mixture::operator()(const Tensor& x, const Step& /*step*/) const {
  return experts(x, choose_by_softmax(router(as_rows(x)), settings));
}

Mixture load_mixture(const Loader& layer, const Config& config, const MixtureSettings& settings) {
  return {settings,
          load_linear(layer, {{settings.names.module + "gate", "ffn_gate_inp"}, settings.experts}, config.hidden_size),
          load_experts(layer, config, settings)};
}

}  // namespace tegula::llm
