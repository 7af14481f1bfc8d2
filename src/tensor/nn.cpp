// These layers are compositions, which fusion makes into one kernel each.
#include "tegula/ops/nn.h"

#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;
using lang::Tile;

namespace {

const ReduceOptions rows{.axis = -1, .keepdims = true};

/// `x` in the dtype that it is computed in.
Tensor wide_floats(const char* name, const Tensor& x) {
  require(is_floating(x.dtype()), name, ": needs floats, not ", x.dtype());
  require(x.ndim() > 0, name, ": needs at least one axis");
  return astype(x, widened(x.dtype()));
}

/// `finish` gets rows whose largest element is 0.
Tensor over_shifted_rows(const char* name, const Tensor& x, int axis, Tensor (*finish)(const Tensor&)) {
  axis = resolve_axis(name, axis, x.ndim());
  const Tensor wide = wide_floats(name, swapaxes(x, axis, -1));
  if (x.size() == 0) return x;
  return swapaxes(astype(finish(wide - max(wide, rows)), x.dtype()), axis, -1);
}

/// The weight or the bias of a norm.
Tensor along_rows(const char* name, const char* role, const Tensor& parameter, const Tensor& x) {
  require(parameter.shape() == Shape{x.shape(-1)}, name, ": the ", role, " has shape ", parameter.shape(),
          ", but the rows of ", x.shape(), " have length ", x.shape(-1));
  common_device(name, {x, parameter});
  return astype(parameter, x.dtype());
}

Tensor scale_rows(const char* name, const Tensor& x, const std::optional<Tensor>& weight, double eps) {
  const Tensor scaled = x * rsqrt(mean(square(x), rows) + eps);
  return weight ? scaled * along_rows(name, "weight", *weight, x) : scaled;
}

/// The cosine or the sine of each angle. All the layers of a model share them.
Tensor rope_table(const char* name, Tile (*function)(const Tile&), const Tensor& positions, const Tensor& frequencies,
                  Dtype dtype) {
  const auto compute = [=](const std::vector<Tile>& tiles) {
    return function(lang::astype(tiles[0], dtype) * lang::astype(tiles[1], dtype));
  };
  return elementwise(name, {expand_dims(positions, -1), frequencies}, dtype, {compute, graph::dear});
}

}  // namespace

Tensor softmax(const Tensor& x, int axis) {
  return over_shifted_rows("softmax", x, axis, [](const Tensor& shifted) {
    const Tensor weights = exp(shifted);
    return weights * reciprocal(sum(weights, rows));
  });
}

Tensor log_softmax(const Tensor& x, int axis) {
  return over_shifted_rows("log_softmax", x, axis,
                           [](const Tensor& shifted) { return shifted - log(sum(exp(shifted), rows)); });
}

Tensor rms_norm(const Tensor& x, const RmsNormOptions& options) {
  return astype(scale_rows("rms_norm", wide_floats("rms_norm", x), options.weight, options.eps), x.dtype());
}

Tensor layer_norm(const Tensor& x, const LayerNormOptions& options) {
  const char* const name = "layer_norm";
  const Tensor wide = wide_floats(name, x);
  const Tensor scaled = scale_rows(name, wide - mean(wide, rows), options.weight, options.eps);
  return astype(options.bias ? scaled + along_rows(name, "bias", *options.bias, wide) : scaled, x.dtype());
}

Tensor rope(const Tensor& x, const Tensor& positions, const Tensor& inverse_frequencies, const RopeOptions& options) {
  const Dtype dtype = x.dtype();
  require(is_floating(dtype), "rope: needs floats, not ", dtype);
  require(x.ndim() > 0 && x.shape(-1) % 2 == 0, "rope: the last axis of shape ", x.shape(), " is not even");
  const std::int64_t half = x.shape(-1) / 2;
  require(inverse_frequencies.shape() == Shape{half}, "rope: a last axis of ", x.shape(-1), " needs ", half,
          " inverse frequencies, not shape ", inverse_frequencies.shape());
  common_device("rope", {x, positions, inverse_frequencies});
  const Shape leading(x.shape().begin(), x.shape().end() - 1);
  broadcast("rope: the positions", positions, leading);

  // The two sides of a pair get an axis of their own, so that reversing it gives each element's partner.
  const auto in_pairs = [&](const Tensor& array, Shape shape, std::int64_t sides, std::int64_t pairs) {
    shape.insert(shape.end(), {options.interleaved ? pairs : sides, options.interleaved ? sides : pairs});
    return view(array, Layout::row_major(shape));
  };
  const auto table = [&](const char* name, Tile (*function)(const Tile&)) {
    const Tensor values = rope_table(name, function, positions, inverse_frequencies, widened(dtype));
    return in_pairs(values, positions.shape(), 1, half);
  };
  const Tensor own = in_pairs(x, leading, 2, half);
  const Tensor partner = flip(own, options.interleaved ? -1 : -2);
  const Tensor side = in_pairs(tensor::positions({2}), {}, 2, 1);
  const auto turn = [dtype](const std::vector<Tile>& tiles) {
    const Tile across = lang::astype(tiles[1], widened(dtype)) * tiles[3];
    return lang::astype(lang::astype(tiles[0], widened(dtype)) * tiles[2] + lang::where(tiles[4] == 0, -across, across),
                        dtype);
  };
  const std::vector inputs{own, partner, table("rope_cos", lang::cos), table("rope_sin", lang::sin), side};
  return reshape(elementwise("rope", inputs, dtype, {turn, graph::dear}), x.shape());
}

}  // namespace tegula
