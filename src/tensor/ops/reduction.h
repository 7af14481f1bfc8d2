// What code elsewhere shares with the reductions.
#pragma once

#include "tegula/ops/reduction.h"

namespace tegula::tensor {

/// `x - pivot`, as float32 or float64, and never stored. A mean is only as fine as its own last digit, so data far from
/// zero is first moved near it. Integers are subtracted before they are rounded.
Tensor shift(const Tensor& x, const Tensor& pivot);

/// The mean of each row of float32 or float64, even where its sum overflows. The axis is kept.
Tensor mean_of_rows(const Tensor& x);

struct ScaledSquares {
  /// The sum of the squares, or where that overflows, minus that of the squares of the elements times `unit`.
  Tensor sum;
  double unit = 1;
};

/// Of rows of at least two float32 or float64, in one reduction, which has no derivative. The axis is kept.
ScaledSquares sum_squares_of_rows(const Tensor& x);

/// The root of the sum of all the squares of float32 or float64, even where those overflow or underflow.
Tensor euclidean_norm(const Tensor& x);

struct Extremum {
  Tensor value;     ///< At least 32 bits wide.
  Tensor position;  ///< int64.
};

/// `max` and `argmax` from one reduction, which has no derivative.
Extremum max_with_position(const Tensor& x, const ReduceOptions& options);

}  // namespace tegula::tensor
