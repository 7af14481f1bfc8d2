// Running sums.
#pragma once

#include <optional>

#include "tegula/tensor.h"

namespace tegula {

struct CumsumOptions {
  std::optional<int> axis;     ///< By default `x` is flattened.
  std::optional<Dtype> dtype;  ///< By default that of `sum`.
};
/// Half precision accumulates in float32.
Tensor cumsum(const Tensor& x, const CumsumOptions& options = {});

struct CumulativeSumOptions {
  std::optional<int> axis;  ///< Needed if `x` has several.
  std::optional<Dtype> dtype;
  bool include_initial = false;  ///< Starts the axis with a zero, and so makes it one longer.
};
/// The Array API's `cumsum`.
Tensor cumulative_sum(const Tensor& x, const CumulativeSumOptions& options = {});

}  // namespace tegula
