// Convolutions and pooling, as PyTorch's. Signals are `[batch, channels, length]` and images `[batch, channels, height,
// width]`; the batch axis may be left out. Half precision accumulates in float32.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "tegula/tensor.h"

namespace tegula {

/// What is added at the two ends of an axis. A transposed convolution takes it off its result instead.
struct Padding {
  Padding(std::int64_t both = 0) : before(both), after(both) {}
  Padding(std::int64_t left, std::int64_t right) : before(left), after(right) {}
  /// As much as makes the result `ceil(length / stride)` long, or `length * stride` if transposed. An odd element goes
  /// to the end.
  static Padding same() {
    Padding padding;
    padding.keeps_length = true;
    return padding;
  }

  std::int64_t before, after;
  bool keeps_length = false;
};

/// One value for both axes of an image, or one for each.
template <class T>
struct PerAxis {
  template <std::convertible_to<T> Both>
  PerAxis(const Both& both) : height(both), width(both) {}
  PerAxis(const T& down, const T& across) : height(down), width(across) {}

  T height, width;
};

struct Conv1dOptions {
  std::optional<Tensor> bias;  ///< `[filters]`
  std::int64_t stride = 1;
  Padding padding;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
};
/// `w` is `[filters, channels / groups, taps]`.
Tensor conv1d(const Tensor& x, const Tensor& w, const Conv1dOptions& options = {});

struct Conv2dOptions {
  std::optional<Tensor> bias;
  PerAxis<std::int64_t> stride = 1;
  PerAxis<Padding> padding = 0;
  PerAxis<std::int64_t> dilation = 1;
  std::int64_t groups = 1;
};
/// `w` is `[filters, channels / groups, height, width]`.
Tensor conv2d(const Tensor& x, const Tensor& w, const Conv2dOptions& options = {});

struct ConvTranspose1dOptions {
  std::optional<Tensor> bias;
  std::int64_t stride = 1;
  Padding padding;
  std::int64_t output_padding = 0;  ///< Lengthens the result at its end, by less than the stride or the dilation.
  std::int64_t groups = 1;
  std::int64_t dilation = 1;
};
/// The adjoint of `conv1d`. `w` is `[channels, filters / groups, taps]`.
Tensor conv_transpose1d(const Tensor& x, const Tensor& w, const ConvTranspose1dOptions& options = {});

struct ConvTranspose2dOptions {
  std::optional<Tensor> bias;
  PerAxis<std::int64_t> stride = 1;
  PerAxis<Padding> padding = 0;
  PerAxis<std::int64_t> output_padding = 0;
  std::int64_t groups = 1;
  PerAxis<std::int64_t> dilation = 1;
};
/// The adjoint of `conv2d`. `w` is `[channels, filters / groups, height, width]`.
Tensor conv_transpose2d(const Tensor& x, const Tensor& w, const ConvTranspose2dOptions& options = {});

struct MaxPool1dOptions {
  std::optional<std::int64_t> stride;  ///< The kernel's size by default.
  Padding padding;                     ///< Less than the window, at each end.
  std::int64_t dilation = 1;
  bool ceil_mode = false;  ///< Keep a last window that runs past the padding, unless it starts beyond `x`.
};
/// NaN wins, and padding never does.
Tensor max_pool1d(const Tensor& x, std::int64_t kernel_size, const MaxPool1dOptions& options = {});

struct MaxPool2dOptions {
  std::optional<PerAxis<std::int64_t>> stride;
  PerAxis<Padding> padding = 0;
  PerAxis<std::int64_t> dilation = 1;
  bool ceil_mode = false;
};
Tensor max_pool2d(const Tensor& x, const PerAxis<std::int64_t>& kernel_size, const MaxPool2dOptions& options = {});

struct AvgPool1dOptions {
  std::optional<std::int64_t> stride;
  Padding padding;
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< Whether padding counts in the divisor. What lies beyond it never does.
};
/// Bools and integers give float32.
Tensor avg_pool1d(const Tensor& x, std::int64_t kernel_size, const AvgPool1dOptions& options = {});

struct AvgPool2dOptions {
  std::optional<PerAxis<std::int64_t>> stride;
  PerAxis<Padding> padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};
Tensor avg_pool2d(const Tensor& x, const PerAxis<std::int64_t>& kernel_size, const AvgPool2dOptions& options = {});

}  // namespace tegula
