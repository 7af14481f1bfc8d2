// Reductions. They give the same bits on every run, and the error of a sum grows with the logarithm of its length.
#pragma once

#include "tegula/axes.h"
#include "tegula/tensor.h"

namespace tegula {

struct ReduceOptions {
  Axes axis;
  bool keepdims = false;
};

/// Bools and signed integers give int64, and unsigned ones uint64. Half precision accumulates in float32.
Tensor sum(const Tensor& x, const ReduceOptions& options = {});
Tensor prod(const Tensor& x, const ReduceOptions& options = {});

/// Bools and integers give float32.
Tensor mean(const Tensor& x, const ReduceOptions& options = {});
Tensor logsumexp(const Tensor& x, const ReduceOptions& options = {});

/// NaN wins. Reducing an empty axis is an error.
Tensor max(const Tensor& x, const ReduceOptions& options = {});
Tensor min(const Tensor& x, const ReduceOptions& options = {});
/// The int64 position of the first extreme, counted in row-major order over the reduced axes.
Tensor argmax(const Tensor& x, const ReduceOptions& options = {});
Tensor argmin(const Tensor& x, const ReduceOptions& options = {});

Tensor any(const Tensor& x, const ReduceOptions& options = {});
Tensor all(const Tensor& x, const ReduceOptions& options = {});

struct VarOptions {
  Axes axis;
  double correction = 0;  ///< Taken from the number of elements in the divisor.
  bool keepdims = false;
};
Tensor var(const Tensor& x, const VarOptions& options = {});

}  // namespace tegula
