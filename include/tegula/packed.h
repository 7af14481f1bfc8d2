// Quantised weights that stay packed on their device.
#pragma once

#include <cstdint>
#include <string>

#include "tegula/tensor.h"

namespace tegula {

/// Matrices [..., rows, length], as `load_packed` gives them. A kernel reads them with `lang::load_packed`.
struct PackedTensor {
  Tensor words;      ///< uint32 [..., rows, words of a row]. Their order within a row is Tegula's own, and may change.
  std::string type;  ///< GGUF's name for it, such as "Q4_K".
  std::int64_t length = 0;
};

/// `x · wᵀ`, for `x` [..., length] of float32 or half precision and one matrix `w`. It has no derivative.
Tensor quantized_matmul(const Tensor& x, const PackedTensor& w);

}  // namespace tegula
