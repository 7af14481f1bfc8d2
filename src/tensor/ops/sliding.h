// What convolutions and pooling share: their operands as images, the geometry of a window, and the stencil.
#pragma once

#include <optional>
#include <string>

#include "kernels/stencil.h"
#include "tegula/ops/convolution.h"
#include "tensor/transforms/rules.h"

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

/// The sweep that takes the cotangent of a result back to the input.
inline kernels::Sweep adjoint(const kernels::Sweep& sweep) { return {sweep.down, sweep.across, !sweep.transposed}; }

/// A call under `vmap` as a single one. The examples are more images, or if each has weights of its own, more groups.
class WindowBatch {
 public:
  WindowBatch(const Batch& call, bool as_groups) : call_(call), axis_(as_groups ? 1 : 0) {}

  /// Of inputs and results whose first axes are [batch, groups].
  Tensor images(int input) const;
  Shape result_shape() const;
  Tensor result(const Tensor& images) const;
  /// Of an input whose first axis is the groups.
  Tensor weights(int input) const { return axis_ == 0 ? call_.inputs[input] : folded(call_, input); }

 private:
  const Batch& call_;
  int axis_;
};

/// The operands and the result are as `kernels::Stencil` describes them.
Tensor stencil(const Tensor& x, const std::optional<Tensor>& w, const kernels::Sweep& sweep, kernels::Pooling pooling,
               Dtype dtype, const Shape& shape);

}  // namespace tegula::tensor
