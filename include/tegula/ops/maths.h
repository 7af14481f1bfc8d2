// Elementwise functions that are built on those of elementwise.h. All but `fmod` convert bools and integers to float32.
#pragma once

#include "tegula/tensor.h"

namespace tegula {

Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
/// The angle of the point `(x, y)`, from -π to π.
Tensor atan2(const TensorLike& y, const TensorLike& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);

/// `log(exp(x) + exp(y))`, without overflow.
Tensor logaddexp(const TensorLike& x, const TensorLike& y);
/// The remainder of a quotient that is rounded towards zero: it has the sign of `x`.
Tensor fmod(const TensorLike& x, const TensorLike& y);

}  // namespace tegula
