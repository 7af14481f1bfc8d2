// Linear algebra. The last two axes of a tensor hold matrices, and any others are a batch.
#pragma once

#include <cstdint>
#include <tuple>
#include <utility>

#include "tegula/tensor.h"

namespace tegula::linalg {

enum class Triangle : std::uint8_t { lower, upper };

struct EighOptions {
  Triangle uplo = Triangle::lower;  ///< The one that is read.
};
/// The eigenvalues of symmetric matrices of float32 or float64, ascending, and the eigenvectors, as columns. A matrix
/// that is not finite gives NaN. One that does not converge is an error, no later than the next read of a result.
std::pair<Tensor, Tensor> eigh(const Tensor& a, const EighOptions& options = {});

/// `a` with column `p` replaced by `c·a[:, p] − s·a[:, q]`, and column `q` by `s·a[:, p] + c·a[:, q]`. Each of the four
/// is a number, or a tensor that broadcasts to the batch. A negative index counts from the end. Indices that are out
/// of range or equal are an error, no later than the next read of a result.
Tensor givens_rotate(const Tensor& a, const TensorLike& p, const TensorLike& q, const TensorLike& c,
                     const TensorLike& s);

/// The largest magnitude above the diagonal, and its row and column as int64. NaN wins, and ties go to the first.
std::tuple<Tensor, Tensor, Tensor> max_offdiagonal(const Tensor& a);

}  // namespace tegula::linalg
