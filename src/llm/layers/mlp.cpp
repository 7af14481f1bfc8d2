#include "llm/layers/mlp.h"

#include "tegula/ops/elementwise.h"

namespace tegula::llm {

MlpNames shared_expert(const std::string& module) {
  return {{module + "gate_proj", "ffn_gate_shexp"},
          {module + "up_proj", "ffn_up_shexp"},
          {module + "down_proj", "ffn_down_shexp"}};
}

Tensor Mlp::operator()(const Tensor& x, const Step& /*step*/) const {
  const Tensor wide = up(x);
  return down(gate ? activation((*gate)(x)) * wide : activation(wide));
}

Mlp load_mlp(const Loader& layer, const Config& config, const MlpSettings& settings) {
  const std::int64_t hidden = config.hidden_size, inner = settings.size.value_or(config.mlp_size);
  const MlpNames& names = settings.names;
  Mlp mlp{.activation = config.activation,
          .up = load_linear(layer, {names.up, inner}, hidden, settings.options),
          .down = load_linear(layer, {names.down, hidden}, inner, settings.options)};
  if (!names.gate.transformers.empty()) mlp.gate = load_linear(layer, {names.gate, inner}, hidden, settings.options);
  return mlp;
}

Mlp load_joined_mlp(const Loader& layer, const Config& config, std::int64_t size, const Name& joined,
                    const Name& down) {
  const auto [gate, up] = layer.matrix_pair({joined + ".weight", {2 * size, config.hidden_size}});
  return {config.activation, make_linear(layer, gate), make_linear(layer, up),
          load_linear(layer, {down, config.hidden_size}, size)};
}

}  // namespace tegula::llm
