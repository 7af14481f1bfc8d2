#include "llm/layers/convolution.h"

#include "core/text.h"
#include "kernels/short_convolution.h"
#include "tegula/launch.h"
#include "tegula/ops.h"

namespace tegula::llm {

Tensor ShortConvolution::operator()(const Tensor& x, Step& step) const {
  const kernels::ShortConvolution plan(x.shape(), weights.shape(0), silu, x.device().target());
  Tensor& history = step.recurrent(slot);
  const auto [later, result] =
      launch({.name = "short_convolution"}, kernels::short_convolution, plan.grid, plan, x, weights,
             step.batch().counts, step.rows(), inout(history), out(x.shape(), x.dtype()));
  history = later;
  return result;
}

ShortConvolution load_short_convolution(const Loader& layer, const Name& name, std::int64_t channels,
                                        std::int64_t taps) {
  if (taps < 2) {
    fail(ErrorCode::unsupported, layer.settings().text().where(), ": a convolution needs at least 2 taps, not ", taps);
  }
  const Weight weight{.name = name + ".weight",
                      .shape = layer.is_gguf() ? Shape{channels, taps} : Shape{channels, 1, taps},
                      .prepare = [=](const Tensor& stored) { return matrix_transpose(reshape(stored, {-1, taps})); }};
  return {layer.tensor({weight}), layer.declare({State::Kind::recurrent, {taps - 1, channels}, layer.dtype()})};
}

}  // namespace tegula::llm
