#include "llm/layers/delta_net.h"

#include "core/text.h"
#include "kernels/delta_rule.h"
#include "llm/layers/attention.h"
#include "tegula/launch.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

/// From the convolved queries, keys and values, and the two gates, all [batch, width, ...], to [batch, width, heads,
/// value size].
Tensor delta_rule(const DeltaNet& net, const Tensor& qkv, const Tensor& writing, const Tensor& forgetting, Step& step) {
  const DeltaNetSettings& settings = net.settings;
  const std::int64_t keys = settings.key_heads * settings.key_size;
  const std::vector<Tensor> parts = split(qkv, {keys, 2 * keys}, -1);
  const Tensor q = split_heads(parts[0], settings.key_size), k = split_heads(parts[1], settings.key_size);
  const Tensor v = split_heads(parts[2], settings.value_size);
  const kernels::DeltaRule plan(k.shape(), v.shape(), v.dtype(), net.heads_in_turn, v.device().target());
  const Out results = out({v.shape(0), v.shape(2), v.shape(1), v.shape(3)}, v.dtype());
  Tensor& state = step.recurrent(net.slot);
  std::array<Tensor, 2> outputs;
  if (step.width() == 1) {
    outputs = launch({.name = "delta_rule_step"}, kernels::delta_rule_step, plan.state_grid, plan, squeeze(qkv, 1),
                     squeeze(writing, 1), squeeze(forgetting, 1), net.decay, step.rows(), inout(state), results);
  } else {
    // Padding neither writes nor forgets.
    const auto by_head = [&](const Tensor& x) {
      return matrix_transpose(where(expand_dims(step.is_token(), -1), x, 0));
    };
    const std::vector<Tensor> decay = split(net.decay, 2);
    const Tensor log_decays = by_head(decay[0] * logaddexp(astype(forgetting, float32) + decay[1], 0));
    const auto [matrices, factors] = launch({.name = "delta_rule_chunks"}, kernels::delta_rule_chunks, plan.chunk_grid,
                                            plan, q, k, log_decays, by_head(sigmoid(astype(writing, float32))),
                                            out(plan.matrices_shape(), v.dtype()), out(plan.factors_shape(), float32));
    outputs = launch({.name = "delta_rule_scan"}, kernels::delta_rule_scan, plan.state_grid, plan, q, k, v, matrices,
                     factors, inout(state), results);
  }
  state = outputs[0];
  return outputs[1];
}

/// Some GGUF files hold two neighbours as one matrix.
std::vector<Projection> apart_or_joined(const Loader& layer, const Projection& first, const Projection& second,
                                        const Name& joined) {
  if (layer.has(joined + ".weight")) return {{joined, first.outputs + second.outputs}};
  return {first, second};
}

}  // namespace

Tensor DeltaNet::operator()(const Tensor& x, Step& step) const {
  const std::vector<Tensor> parts = inputs(x);
  const Tensor heads = delta_rule(*this, convolution(parts[0], step), parts[2], parts[3], step);
  return output(reshape(norm(heads) * silu(reshape(parts[1], heads.shape())), parts[1].shape()));
}

DeltaNet load_delta_net(const Loader& layer, const Config& config, const DeltaNetSettings& settings) {
  const auto& [key_heads, key_size, heads, value_size, taps] = settings;
  if (heads % key_heads != 0) {
    fail(ErrorCode::invalid_file, layer.settings().text().where(), ": linear_num_value_heads (", heads,
         ") is not a multiple of linear_num_key_heads (", key_heads, ")");
  }
  require_head_size(layer.settings(), "linear_key_head_dim", key_size);
  require_head_size(layer.settings(), "linear_value_head_dim", value_size);
  const std::int64_t values = heads * value_size, channels = 2 * key_heads * key_size + values;

  std::vector<Projection> projections =
      apart_or_joined(layer, {{"linear_attn.in_proj_qkv", "attn_qkv"}, channels},
                      {{"linear_attn.in_proj_z", "attn_gate"}, values}, {"", "attn_qkv_gate"});
  for (const Projection& gate :
       apart_or_joined(layer, {{"linear_attn.in_proj_b", "ssm_beta"}, heads},
                       {{"linear_attn.in_proj_a", "ssm_alpha"}, heads}, {"", "ssm_beta_alpha"})) {
    projections.push_back(gate);
  }
  Weight rates{{"linear_attn.A_log", "ssm_a"}, {heads}};
  if (!layer.is_gguf()) rates.prepare = [](const Tensor& logarithms) { return -exp(logarithms); };

  DeltaNet net{
      .settings = settings,
      .inputs = load_projections(layer, projections, config.hidden_size),
      .convolution = load_short_convolution(layer, {"linear_attn.conv1d", "ssm_conv1d"}, channels, taps),
      .decay = reshape(layer.tensor({rates, {{"linear_attn.dt_bias", "ssm_dt.bias"}, {heads}}}, float32), {2, heads}),
      .norm = {config.norm_eps,
               layer.tensor({{{"linear_attn.norm.weight", "ssm_norm.weight"}, {value_size}}}, float32)},
      .output = load_linear(layer, {{"linear_attn.out_proj", "ssm_out"}, config.hidden_size}, values),
      .slot = layer.declare({State::Kind::recurrent, {heads, value_size, key_size}, float32}),
      .heads_in_turn = layer.is_gguf(),
  };
  net.inputs.sizes = {channels, values, heads, heads};
  net.convolution.silu = true;
  return net;
}

}  // namespace tegula::llm
