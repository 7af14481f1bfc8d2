// Compositions, whose derivatives are those of their parts.
#include "tegula/ops/layers.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "tegula/ops.h"
#include "tegula/random.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;

namespace {

Tensor wide_channels(const char* name, const Tensor& x) {
  require(is_floating(x.dtype()), name, ": needs floats, not ", x.dtype());
  require(x.ndim() >= 2, name, ": needs a batch and channels, not shape ", x.shape());
  return astype(x, widened(x.dtype()));
}

/// `parameter`, ready to broadcast against `x`.
Tensor per_channel(const char* name, const char* role, const Tensor& parameter, const Tensor& x) {
  require(parameter.shape() == Shape{x.shape(1)}, name, ": the ", role, " has shape ", parameter.shape(), ", but ",
          x.shape(), " has ", x.shape(1), " channels");
  common_device(name, {x, parameter});
  Shape shape(x.ndim() - 1, 1);
  shape.front() = x.shape(1);
  return reshape(astype(parameter, x.dtype()), shape);
}

}  // namespace

Tensor batch_norm(const Tensor& x, const BatchNormOptions& options) {
  constexpr const char* name = "batch_norm";
  const Tensor values = wide_channels(name, x);
  require(options.mean.has_value() == options.var.has_value(), name, ": needs both mean and var, or neither");
  std::vector<int> others{0};
  for (int axis = 2; axis < x.ndim(); ++axis) others.push_back(axis);
  const Tensor centre = per_channel(name, "mean", options.mean ? *options.mean : mean(values, {others}), values);
  const Tensor spread = per_channel(name, "var", options.var ? *options.var : var(values, {others}), values);

  Tensor scale = rsqrt(spread + options.eps);
  if (options.weight) scale = scale * per_channel(name, "weight", *options.weight, values);
  Tensor y = values - centre;
  // Far from zero, the rounding of the mean is a large part of each deviation.
  if (!options.mean) y = y - mean(y, {.axis = others, .keepdims = true});
  y = y * scale;
  return astype(options.bias ? y + per_channel(name, "bias", *options.bias, values) : y, x.dtype());
}

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const GroupNormOptions& options) {
  constexpr const char* name = "group_norm";
  Tensor y = wide_channels(name, x);
  require(num_groups > 0 && x.shape(1) % num_groups == 0, name, ": ", x.shape(1), " channels do not make ", num_groups,
          " groups");
  if (x.size() > 0) y = reshape(layer_norm(reshape(y, {x.shape(0), num_groups, -1}), {.eps = options.eps}), x.shape());
  if (options.weight) y = y * per_channel(name, "weight", *options.weight, y);
  if (options.bias) y = y + per_channel(name, "bias", *options.bias, y);
  return astype(y, x.dtype());
}

Tensor dropout(const Tensor& x, const Tensor& key, double p) {
  require(is_floating(x.dtype()), "dropout: needs floats, not ", x.dtype());
  require(p >= 0 && p <= 1, "dropout: p must lie between 0 and 1, but is ", p);
  const Tensor kept = random::bernoulli(key, 1 - p, x.shape(), {.device = x.device()});
  if (p == 0) return x;
  return astype(where(kept, astype(x, widened(x.dtype())) * (p < 1 ? 1 / (1 - p) : 0), 0), x.dtype());
}

Tensor conv3d(const Tensor& x, const Tensor& w, const Conv3dOptions& options) {
  require(w.ndim() == 5 && (x.ndim() == 4 || x.ndim() == 5), "conv3d: needs volumes and filters of rank 5, not shapes ",
          x.shape(), " and ", w.shape());
  if (x.ndim() == 4) return squeeze(conv3d(expand_dims(x, 0), w, options), 0);
  const auto& [bias, stride, padding, dilation, groups] = options;
  require(groups > 0 && x.shape(1) % groups == 0 && x.shape(1) / groups == w.shape(1), "conv3d: filters of ", w.shape(),
          " in ", groups, " groups do not suit the channels of ", x.shape());
  const std::int64_t taps = w.shape(2);
  const auto within = [](std::int64_t value, std::int64_t least) { return value >= least && value <= INT32_MAX; };
  require(within(taps, 1) && within(stride.depth, 1) && within(dilation.depth, 1) && within(padding.depth.before, 0) &&
              within(padding.depth.after, 0),
          "conv3d: the depth cannot have ", taps, " taps, stride ", stride.depth, ", dilation ", dilation.depth,
          " and padding (", padding.depth.before, ", ", padding.depth.after, ")");

  const std::int64_t span = (taps - 1) * dilation.depth + 1;
  std::vector<PadWidth> widths(5);
  widths[2] = {padding.depth.before, padding.depth.after};
  if (padding.depth.keeps_length) {
    const std::int64_t reach = (ceil_div(x.shape(2), stride.depth) - 1) * stride.depth + span;
    const std::int64_t total = std::max<std::int64_t>(reach - x.shape(2), 0);
    widths[2] = {total / 2, total - total / 2};
  }
  const Tensor padded = pad(x, widths);
  const std::int64_t room = padded.shape(2) - span;
  require(room >= 0, "conv3d: a window of ", span, " is longer than the padded depth of ", padded.shape(2));

  std::vector<Tensor> planes;
  for (std::int64_t tap = 0; tap < span; tap += dilation.depth) {
    planes.push_back(swapaxes(slice(padded, 2, {tap, tap + room + 1, stride.depth}), 1, 2));
  }
  const std::int64_t batch = x.shape(0), depth = room / stride.depth + 1;
  const Tensor y = conv2d(reshape(stack(planes, 3), {batch * depth, x.shape(1) * taps, x.shape(3), x.shape(4)}),
                          reshape(w, {w.shape(0), w.shape(1) * taps, w.shape(3), w.shape(4)}),
                          {bias,
                           {stride.height, stride.width},
                           {padding.height, padding.width},
                           {dilation.height, dilation.width},
                           groups});
  return swapaxes(reshape(y, {batch, depth, y.shape(1), y.shape(2), y.shape(3)}), 1, 2);
}

}  // namespace tegula
