// Elementwise operators that have a derivative.
#pragma once

#include <string>
#include <vector>

#include "tensor/apply.h"
#include "tensor/promotion.h"

namespace tegula::tensor {

/// Where a slope is taken. Narrow floats have been widened.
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

using Unary = lang::Tile (*)(const lang::Tile&);

/// An operator of one operand. Narrow floats are computed in float32, and rounded once.
Tensor unary(const char* name, Domain domain, const Tensor& x, Unary function, Slope slope = nullptr, int cost = 1);
/// One that converts bools and integers to float32, and is not worth computing twice.
inline Tensor real(const char* name, const Tensor& x, Unary function, Slope slope) {
  return unary(name, Domain::floats, x, function, slope, graph::expensive);
}

/// A narrow float and a weak number, which is not rounded first: 65536 would be infinite as a float16 and 1e-8 zero.
std::vector<Tensor> meet_in_float32(const char* name, Domain domain, const TensorLike& x, const TensorLike& y);

using Binary = lang::Tile (*)(const lang::Tile&, const lang::Tile&);

Tensor binary(const char* name, Domain domain, const TensorLike& x, const TensorLike& y, Binary function,
              Slope slope = nullptr, int cost = 1);

/// `x` for a rule to compute with: widened by each kernel that reads it, and so never stored wide. What is made of it
/// is not shared with the forward pass, which thus need not keep that either.
Tensor widen_saved(const Tensor& x);

}  // namespace tegula::tensor
