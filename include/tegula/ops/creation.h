// Tensors made on the device. They take no memory until something needs them there.
#pragma once

#include "tegula/tensor.h"

namespace tegula {

/// float32 by default.
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// By default bool, int64 or float32, after the kind of `value`.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});

/// By default with the dtype and the device of `x`.
Tensor zeros_like(const Tensor& x, const TensorOptions& options = {});
Tensor ones_like(const Tensor& x, const TensorOptions& options = {});
Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options = {});

/// `start`, `start + step`, and so on, short of `stop`. By default int64, or float32 if any of the three is real.
Tensor arange(Scalar start, Scalar stop, Scalar step, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar stop, const TensorOptions& options = {});
Tensor arange(Scalar stop, const TensorOptions& options = {});

}  // namespace tegula
