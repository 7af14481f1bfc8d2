#include "llm/layers/delta_net.h"

#include "core/text.h"
#include "kernels/delta_rule.h"
#include "llm/layers/attention.h"
#include "tegula/launch.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

/// The operands are as kernels/delta_rule.h describes them. It replaces `state`.
Tensor delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& log_decays, const Tensor& strengths,
                  bool heads_in_turn, Tensor& state) {
  const kernels::DeltaRule plan(k.shape(), v.shape(), v.dtype(), heads_in_turn, v.device().target());
  const Out results = out({v.shape(0), v.shape(2), v.shape(1), v.shape(3)}, v.dtype());
  std::array<Tensor, 2> outputs;
  if (v.shape(2) == 1) {
    outputs = launch({.name = "delta_rule_step"}, kernels::delta_rule_step, plan.state_grid, plan, q, k, v, log_decays,
                     strengths, inout(state), results);
  } else {
    const auto [matrices, factors] =
        launch({.name = "delta_rule_chunks"}, kernels::delta_rule_chunks, plan.chunk_grid, plan, q, k, log_decays,
               strengths, out(plan.matrices_shape(), v.dtype()), out(plan.factors_shape(), float32));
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
  const std::int64_t keys = settings.key_heads * settings.key_size;
  const std::vector<Tensor> qkv = split(convolution(parts[0], step), {keys, 2 * keys}, -1);

  // Padding neither writes nor forgets.
  const Tensor is_token = expand_dims(step.is_token(), -1);
  const Tensor strengths = where(is_token, sigmoid(astype(parts[2], float32)), 0);
  const Tensor log_decays = where(is_token, decay_rates * logaddexp(astype(parts[3], float32) + decay_bias, 0), 0);
  const Tensor heads = delta_rule(split_heads(qkv[0], settings.key_size), split_heads(qkv[1], settings.key_size),
                                  split_heads(qkv[2], settings.value_size), matrix_transpose(log_decays),
                                  matrix_transpose(strengths), heads_in_turn, step.recurrent(slot));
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
      .decay_rates = layer.tensor({rates}, float32),
      .decay_bias = layer.tensor({{{"linear_attn.dt_bias", "ssm_dt.bias"}, {heads}}}, float32),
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
