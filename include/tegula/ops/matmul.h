#pragma once

#include "tegula/tensor.h"

namespace tegula {

/// As NumPy's: `[..., m, k]` by `[..., k, n]`, where the batch axes broadcast and a vector is a row on the left and a
/// column on the right. Halves accumulate in float32. Operands may have any strides, so a transposed weight is not
/// copied.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace tegula
