// More of PyTorch's layers. Their operands are `[batch, channels, ...]`, and half precision is computed in float32.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <vector>

#include "tegula/ops/convolution.h"
#include "tegula/tensor.h"

namespace tegula {

struct BatchNormOptions {
  /// Both or neither, each `[channels]`. By default they are the batch's own, with the biased variance.
  std::optional<Tensor> mean;
  std::optional<Tensor> var;
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  double eps = 1e-5;
};
/// `(x - mean) / sqrt(var + eps) * weight + bias`, for each channel.
Tensor batch_norm(const Tensor& x, const BatchNormOptions& options = {});

struct GroupNormOptions {
  std::optional<Tensor> weight;  ///< `[channels]`
  std::optional<Tensor> bias;
  double eps = 1e-5;
};
/// Normalises each example's groups of adjacent channels. With a group for each channel it is instance norm.
Tensor group_norm(const Tensor& x, std::int64_t num_groups, const GroupNormOptions& options = {});

/// Zeros with probability `p`, and otherwise `x / (1 - p)`. It keeps what `random::bernoulli(key, 1 - p, x.shape())`
/// does.
Tensor dropout(const Tensor& x, const Tensor& key, double p = 0.5);

/// One value for all three axes of a volume, or one for each.
template <class T>
struct PerVolumeAxis {
  template <std::convertible_to<T> All>
  PerVolumeAxis(const All& all) : depth(all), height(all), width(all) {}
  PerVolumeAxis(const T& deep, const T& down, const T& across) : depth(deep), height(down), width(across) {}

  T depth, height, width;
};

struct Conv3dOptions {
  std::optional<Tensor> bias;
  PerVolumeAxis<std::int64_t> stride = 1;
  PerVolumeAxis<Padding> padding = 0;
  PerVolumeAxis<std::int64_t> dilation = 1;
  std::int64_t groups = 1;
};
/// `w` is `[filters, channels / groups, depth, height, width]`, and the batch axis of `x` may be left out. It is one
/// `conv2d`, of a copy of `x` that has each window's planes as channels.
Tensor conv3d(const Tensor& x, const Tensor& w, const Conv3dOptions& options = {});

enum class Interpolation : std::uint8_t {
  nearest,        ///< The element at the start of the cell, as PyTorch's `nearest`.
  nearest_exact,  ///< The one at its centre.
  linear,
  cubic,
};

struct InterpolateOptions {
  /// One of these two, with a value for each axis after the channels, or one for all.
  std::vector<std::int64_t> size;
  std::vector<double> scale_factor;
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;  ///< Whether the first and the last elements keep their places.
  bool antialias = false;      ///< Whether the filter widens where an axis shrinks, as Pillow's.
};
/// Resizes the axes after the channels.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

// These pool the last axes down, or up, to `size`. Window `i` of `n` runs from `floor(i * length / n)` to
// `ceil((i + 1) * length / n)`.
Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t size);
Tensor adaptive_avg_pool2d(const Tensor& x, const PerAxis<std::int64_t>& size);
Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t size);
Tensor adaptive_max_pool2d(const Tensor& x, const PerAxis<std::int64_t>& size);

}  // namespace tegula
