// Reductions and running sums.
#include "core/bits.h"
#include "onnx/operators.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

using Reduction = Tensor (*)(const Tensor&, const ReduceOptions&);

Values reduce_by(Call& call, Reduction reduction) {
  const Integers axes = call.read_integers(1, "axes").value_or(Integers{});
  const Tensor x = call[0];
  ReduceOptions options{.keepdims = call.flag("keepdims", true)};
  if (!axes.empty() || call.flag("noop_with_empty_axes")) options.axis = resolve_axes(axes, x.ndim());
  return {astype(reduction(x, options), x.dtype())};
}

template <Reduction reduction>
Values reduce(Call& call) {
  return reduce_by(call, reduction);
}

/// Of nothing, ONNX's extremes are their identities.
template <Reduction extreme, Scalar (*identity)(Dtype)>
Tensor or_identity(const Tensor& x, const ReduceOptions& options) {
  if (x.size() > 0) return extreme(x, options);
  return full(sum(x, options).shape(), identity(x.dtype()), {x.dtype(), x.device()});
}

Tensor average(const Tensor& x, const ReduceOptions& options) {
  if (is_floating(x.dtype()) || x.size() == 0) return mean(x, options);
  const Tensor total = sum(x, options);
  const std::int64_t count = x.size() / total.size();
  return floor_divide(total - fmod(total, count), count);
}

Tensor sum_of_squares(const Tensor& x, const ReduceOptions& options) { return sum(square(wide(x)), options); }
Tensor l1_norm(const Tensor& x, const ReduceOptions& options) { return sum(abs(x), options); }
Tensor l2_norm(const Tensor& x, const ReduceOptions& options) {
  if (!is_floating(x.dtype())) return sqrt(sum_of_squares(x, options));
  const Tensor unit = largest_magnitude(wide(x), options.axis);
  const Tensor norm = sqrt(sum_of_squares(wide(x) / unit, options));
  return norm * reshape(unit, norm.shape());
}
Tensor log_of_sum(const Tensor& x, const ReduceOptions& options) { return log(sum(wide(x), options)); }

template <Reduction find>
Values position(Call& call) {
  const Tensor x = call[0];
  const int axis = call.axis(x.ndim(), 0);
  const ReduceOptions options{axis, call.flag("keepdims", true)};
  if (!call.flag("select_last_index")) return {find(x, options)};
  return {x.shape(axis) - 1 - find(flip(x, axis), options)};
}

Values running_sum(Call& call) {
  const Tensor x = call[0];
  const int axis = resolve_axis(call.read_integer(1), x.ndim());
  const auto oriented = [&](const Tensor& y) { return call.flag("reverse") ? flip(y, axis) : y; };
  const Tensor sums = cumulative_sum(oriented(x), {axis, x.dtype(), call.flag("exclusive")});
  return {oriented(slice(sums, axis, {.stop = x.shape(axis)}))};
}

constexpr std::string_view over_axes = "axes keepdims noop_with_empty_axes";

constexpr Operator rows[] = {
    {"ArgMax", position<argmax>, "axis keepdims select_last_index"},
    {"ArgMin", position<argmin>, "axis keepdims select_last_index"},
    {"CumSum", running_sum, "exclusive reverse"},
    {"ReduceL1", reduce<l1_norm>, over_axes},
    {"ReduceL2", reduce<l2_norm>, over_axes},
    {"ReduceLogSum", reduce<log_of_sum>, over_axes},
    {"ReduceLogSumExp", reduce<logsumexp>, over_axes},
    {"ReduceMax", reduce<or_identity<max, lowest>>, over_axes},
    {"ReduceMean", reduce<average>, over_axes},
    {"ReduceMin", reduce<or_identity<min, highest>>, over_axes},
    {"ReduceProd", reduce<prod>, over_axes},
    {"ReduceSum", reduce<sum>, over_axes},
    {"ReduceSumSquare", reduce<sum_of_squares>, over_axes},
};

}  // namespace

Family reduction_operators() { return rows; }

}  // namespace tegula::onnx
