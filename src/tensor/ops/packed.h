// Quantised matrices, which stay packed on their device. Each operator is defined beside its plain namesake.
#pragma once

#include "lang/packing.h"
#include "tegula/tensor.h"

namespace tegula::tensor {

/// Matrices [..., rows, length].
struct PackedMatrix {
  Tensor words;  ///< uint32 [..., rows, words of a row], in row-major order.
  Packing packing;
  std::int64_t length = 0;
};

Tensor unpack(const PackedMatrix& matrix, Dtype dtype);

/// `x · wᵀ`, for `x` [..., length] of float32 or halves and one matrix `w`.
Tensor linear(const Tensor& x, const PackedMatrix& w);
/// The same in float32, never rounded to the dtype of `x`. A plain `w` has that dtype.
Tensor wide_linear(const Tensor& x, const PackedMatrix& w);
Tensor wide_linear(const Tensor& x, const Tensor& w);

/// `grouped_matmul` of `x` and the transposes of `w` [experts, rows, length]. Ids out of range are dropped.
Tensor grouped_linear(const Tensor& x, const PackedMatrix& w, const Tensor& ids);

}  // namespace tegula::tensor
