// Elementwise operators that have a derivative.
#pragma once

#include <string>
#include <vector>

#include "tensor/apply.h"

namespace tegula::tensor {

/// Where a slope is taken. Halves have been widened.
struct Point {
  std::vector<Tensor> inputs;
  Tensor y;  ///< The result.
  Tensor g;  ///< A tangent or a cotangent.
  int input = 0;

  const Tensor& x() const { return inputs[input]; }
  /// Of two inputs.
  const Tensor& other() const { return inputs[1 - input]; }
};

/// `g` times the derivative of `y` by `x`, or nothing for zeros. It serves both `vjp` and `jvp`.
using Slope = Tensor (*)(const Point& at);

Tensor elementwise(std::string name, const std::vector<Tensor>& inputs, Dtype dtype, graph::ElementwiseRule rule,
                   Slope slope);

/// `x` for a rule to compute with: widened by each kernel that reads it, and so never stored wide. What is made of it
/// is not shared with the forward pass, which thus need not keep that either.
Tensor recall(const Tensor& x);

}  // namespace tegula::tensor
