// What convolutions and pooling share: their operands as images, the geometry of a window, and the stencil.
#pragma once

#include <optional>
#include <string>

#include "kernels/stencil.h"
#include "tegula/ops/convolution.h"

namespace tegula::tensor {

/// One call of an operator on signals (of rank 1) or on images (of rank 2).
struct SlidingCall {
  const char* name;
  int rank;

  /// `x` as [batch, channels, height, width].
  Tensor to_images(const Tensor& x) const;
  /// `images` with as many axes as `x` has.
  Tensor from_images(const Tensor& images, const Tensor& x) const;
};

/// What a caller says of a window on one axis.
struct SlideOptions {
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  Padding padding;
  std::int64_t dilation = 1;
};

/// A window's way along one axis, once its options are checked.
struct Course {
  kernels::Slide slide;
  std::int64_t padding_after = 0;
  std::int64_t length = 0;  ///< Of the result.

  static Course over(const char* name, std::int64_t extent, const SlideOptions& options, bool ceil_mode = false);
  static Course transposed(const char* name, std::int64_t extent, const SlideOptions& options,
                           std::int64_t output_padding);
};

std::string to_string(const kernels::Sweep& sweep);

/// The operands and the result are as `kernels::Stencil` describes them.
Tensor stencil(const Tensor& x, const std::optional<Tensor>& w, const kernels::Sweep& sweep, kernels::Pooling pooling,
               Dtype dtype, const Shape& shape);

}  // namespace tegula::tensor
