#pragma once

#include "core/bits.h"

namespace tegula::ir {

/// The dtype in which products, sums, scans and scatters of `dtype` accumulate: float32 for narrower floats, and int32
/// for bools and for integers of 8 and 16 bits.
inline Dtype accumulator_dtype(Dtype dtype) {
  return is_narrow_float(dtype) ? float32 : itemsize(dtype) < 4 ? int32 : dtype;
}

}  // namespace tegula::ir
