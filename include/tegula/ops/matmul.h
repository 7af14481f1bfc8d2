#pragma once

#include <optional>

#include "tegula/tensor.h"

namespace tegula {

struct MatmulOptions {
  /// Of the result; by default, the one in which the operands meet. With a wider one, nothing is rounded or wrapped to
  /// theirs.
  std::optional<Dtype> dtype;
  Precision precision = Precision::full;
};

/// As NumPy's: `[..., m, k]` by `[..., k, n]`, where the batch axes broadcast and a vector is a row on the left and a
/// column on the right. Narrow floats accumulate in float32, and short integers in int32. Operands may have any
/// strides, so a transposed weight is not copied.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {});

}  // namespace tegula
