#include "llm/layers/norm.h"

#include "tegula/ops.h"

namespace tegula::llm {

Tensor Norm::operator()(const Tensor& x) const {
  if (bias) return layer_norm(x, {.weight = weight, .bias = bias, .eps = eps});
  return rms_norm(x, {.weight = weight, .eps = eps});
}

Norm load_norm(const Loader& loader, const Config& config, const Name& name, std::optional<std::int64_t> size) {
  const Shape shape{size.value_or(config.hidden_size)};
  Weight weight{name + ".weight", shape};
  // Half precision would lose the digits of a small weight in that sum.
  const bool plus_one = config.norm == NormKind::rms_plus_one;
  if (plus_one && !loader.is_gguf()) weight.prepare = [](const Tensor& stored) { return stored + 1; };
  Norm norm{config.norm_eps, loader.tensor({weight}, plus_one ? float32 : loader.dtype())};
  if (config.norm == NormKind::layer) norm.bias = loader.tensor({{name + ".bias", shape}});
  return norm;
}

}  // namespace tegula::llm
