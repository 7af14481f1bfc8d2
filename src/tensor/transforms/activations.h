// What lets a forward pass and its backward pass be two programs. Both work within a trace.
#pragma once

#include <vector>

#include "tegula/tensor.h"

namespace tegula::tensor {

/// The values behind `results` that `gradients` need too. What fuses into the kernel that reads it is left to be
/// computed again. Equal traces give them in the same order.
std::vector<Tensor> activations(const std::vector<Tensor>& results, const std::vector<Tensor>& gradients);

/// `tensors`, computed from `saved` wherever they were from the `originals`, which have the same elements. An original
/// that is only a part of its value is computed as before.
std::vector<Tensor> substitute(const std::vector<Tensor>& tensors, const std::vector<Tensor>& originals,
                               const std::vector<Tensor>& saved);

}  // namespace tegula::tensor
