// Products, norms, softmax and losses.
#include <numeric>

#include "onnx/operators.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

Values gemm(Call& call) {
  const auto operand = [&](int input, const char* transposed) {
    require_rank(call[input], 2, 2);
    return call.flag(transposed) ? matrix_transpose(call[input]) : call[input];
  };
  const auto scaled = [&](const Tensor& x, const char* factor) {
    return call.real(factor, 1) == 1 ? x : x * call.real(factor);
  };
  Tensor y = scaled(matmul(operand(0, "transA"), operand(1, "transB")), "alpha");
  if (call.has(2) && call.real("beta", 1) != 0) y = y + scaled(call[2], "beta");
  return {astype(y, call[0].dtype())};
}

Tensor hardmax(const Tensor& x, int axis) {
  const Tensor positions = along(arange(x.shape(axis), {.device = x.device()}), axis, x.ndim());
  return astype(positions == argmax(x, {axis, true}), x.dtype());
}

template <Tensor (*rows)(const Tensor&, int)>
Values normalise(Call& call) {
  return {over_softmax_axes(call, call[0], rows)};
}

ReduceOptions axes_from(int first, const Tensor& x) {
  std::vector<int> axes(x.ndim() - first);
  std::iota(axes.begin(), axes.end(), first);
  return {axes, true};
}

/// The second mean takes out what rounding left of the first, which counts for data far from zero.
Tensor centred(const Tensor& x, const ReduceOptions& axes) {
  if (x.size() == 0) return x;
  const Tensor top = max(x, axes);  // From which equal elements differ by exactly 0.
  const Tensor roughly = x - (top + mean(x - top, axes));
  return roughly - mean(roughly, axes);
}

/// Statistics are at least float32, whatever `stash_type` asks for.
Tensor stashed(const Call& call, const Tensor& x) {
  return call.dtype("stash_type", float32) == float64 ? astype(x, float64) : wide(x);
}

/// The axes from `first` on as one, which `layer_norm` and `rms_norm` work along.
Tensor as_rows(const Tensor& x, int first) {
  Shape shape(x.shape().begin(), x.shape().begin() + first);
  shape.push_back(extent_of(x.shape(), first, x.ndim()));
  return reshape(x, shape);
}

double epsilon(const Call& call) { return call.real("epsilon", 1e-5); }

Values layer_normalization(Call& call) {
  const Tensor x = stashed(call, call[0]);
  const int first = call.axis(x.ndim(), -1);
  Tensor y = reshape(layer_norm(as_rows(x, first), {.eps = epsilon(call)}), x.shape());
  if (call.has(1)) y = y * call[1];
  if (call.has(2)) y = y + call[2];
  y = astype(y, call[0].dtype());
  if (!call.wants(1) && !call.wants(2)) return {y};
  const ReduceOptions axes = axes_from(first, x);
  const Dtype stash = call.dtype("stash_type", float32);
  return {y, astype(mean(x, axes), stash), astype(rsqrt(mean(square(centred(x, axes)), axes) + epsilon(call)), stash)};
}

Values rms_normalization(Call& call) {
  const Tensor x = stashed(call, call[0]);
  const Tensor y = rms_norm(as_rows(x, call.axis(x.ndim(), -1)), {.eps = epsilon(call)});
  return {astype(reshape(y, x.shape()) * call[1], call[1].dtype())};
}

Values normalise_groups(const Call& call, std::int64_t groups, bool has_parameters_per_group) {
  const Tensor x = call[0];
  const auto per_channel = [&](const Tensor& parameter) {
    if (!has_parameters_per_group || groups <= 0) return parameter;
    return reshape(broadcast_to(expand_dims(parameter, 1), {groups, x.shape(1) / groups}), {-1});
  };
  return {astype(group_norm(stashed(call, x), groups, {per_channel(call[1]), per_channel(call[2]), epsilon(call)}),
                 x.dtype())};
}

Values batch_normalization(Call& call) {
  if (call.flag("training_mode")) refuse("training_mode=1");
  return {
      batch_norm(call[0], {.mean = call[3], .var = call[4], .weight = call[1], .bias = call[2], .eps = epsilon(call)})};
}

Values lp_normalization(Call& call) {
  const ReduceOptions axis{call.axis(call[0].ndim(), -1), true};
  const Tensor x = wide(call[0]) / largest_magnitude(wide(call[0]), axis.axis);
  const std::int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) refuse("p=", p);
  const Tensor norm = p == 1 ? sum(abs(x), axis) : sqrt(sum(square(x), axis));
  return {astype(where(norm == 0, 0, x / norm), call[0].dtype())};
}

Values mean_variance_normalization(Call& call) {
  const Tensor x = wide(call[0]);
  const ReduceOptions axes{resolve_axes(call.integers("axes", Integers{0, 2, 3}), x.ndim()), true};
  const Tensor offsets = centred(x, axes);
  const Tensor unit = largest_magnitude(offsets, axes.axis);
  return {astype(offsets / (sqrt(mean(square(offsets / unit), axes)) * unit + 1e-9), call[0].dtype())};
}

/// `scores` are logarithms of probabilities, with the classes on axis 1.
Tensor likelihood_loss(const Call& call, const Tensor& scores) {
  const Tensor labels = call[1];
  const Tensor counts =
      call.has("ignore_index") ? labels != call.integer("ignore_index") : ones_like(labels, {.dtype = bool_});
  const Tensor classes = where(counts, labels, 0);
  const Tensor weights = call.has(2) ? where(counts, wide(take(call[2], classes)), 0) : astype(counts, scores.dtype());
  const Tensor picked = squeeze(take_along_axis(scores, expand_dims(classes, 1), {.axis = 1}), 1);
  const Tensor losses = where(counts, -picked * weights, 0);
  const std::string reduction = call.text("reduction", "mean");
  if (reduction != "none" && reduction != "sum" && reduction != "mean") refuse("reduction=", reduction);
  const Tensor loss = reduction == "none" ? losses : reduction == "sum" ? sum(losses) : sum(losses) / sum(weights);
  return astype(loss, call[0].dtype());
}

Values cross_entropy(Call& call) {
  const Tensor scores = log_softmax(wide(call[0]), 1);
  return {likelihood_loss(call, scores), astype(scores, call[0].dtype())};
}

constexpr Operator rows[] = {
    {"BatchNormalization", batch_normalization, "epsilon momentum training_mode", 7},  // Only training has momentum.
    {"Einsum", [](Call& call) -> Values { return {einsum(call.text("equation"), call.tensors())}; }, "equation"},
    {"Gemm", gemm, "alpha beta transA transB"},
    {"GroupNormalization",
     [](Call& call) { return normalise_groups(call, call.integer("num_groups"), call.opset() < 21); },
     "epsilon num_groups stash_type"},
    {"Hardmax", normalise<hardmax>, "axis"},
    {"InstanceNormalization", [](Call& call) { return normalise_groups(call, call[0].shape(1), true); }, "epsilon"},
    {"LayerNormalization", layer_normalization, "axis epsilon stash_type"},
    {"LogSoftmax", normalise<log_softmax>, "axis"},
    {"LpNormalization", lp_normalization, "axis p"},
    {"MatMul", [](Call& call) -> Values { return {matmul(call[0], call[1])}; }},
    {"MeanVarianceNormalization", mean_variance_normalization, "axes"},
    {"NegativeLogLikelihoodLoss", [](Call& call) -> Values { return {likelihood_loss(call, wide(call[0]))}; },
     "ignore_index reduction"},
    {"RMSNormalization", rms_normalization, "axis epsilon stash_type"},
    {"Softmax", normalise<softmax>, "axis"},
    {"SoftmaxCrossEntropyLoss", cross_entropy, "ignore_index reduction"},
};

}  // namespace

Family layer_operators() { return rows; }

}  // namespace tegula::onnx
