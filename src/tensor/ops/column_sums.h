#pragma once

#include <vector>

#include "tegula/tensor.h"

namespace tegula::tensor {

/// The first of `terms` as it is, and the sum of each other over all axes but the last. They have one shape, and are
/// float32 or float64. One kernel computes them all, so what they have in common is found once and never stored.
std::vector<Tensor> with_column_sums(const std::vector<Tensor>& terms);

}  // namespace tegula::tensor
