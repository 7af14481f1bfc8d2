#pragma once

#include <algorithm>

#include "core/bits.h"

namespace tegula::ir {

/// The dtype in which products, sums, scans and scatters of `dtype` accumulate: float32 for narrower floats, and int32
/// for bools and for integers of 8 and 16 bits.
inline Dtype accumulator_dtype(Dtype dtype) {
  return is_narrow_float(dtype) ? float32 : itemsize(dtype) < 4 ? int32 : dtype;
}

/// The float in which an integer and a float meet so that the integer keeps its value, or else `widest`. Half precision
/// holds any byte.
inline Dtype exact_product_dtype(Dtype a, Dtype b, Dtype widest) {
  const auto [integer, real] = std::minmax(a, b);
  if (itemsize(integer) > 1) return widest;
  return is_float8(real) ? float16 : real;
}

}  // namespace tegula::ir
