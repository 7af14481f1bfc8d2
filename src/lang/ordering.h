// The order in which everything is sorted.
#pragma once

#include "tegula/lang.h"

namespace tegula::lang {

constexpr int ordered_bit_count(Dtype dtype) { return dtype == bool_ ? 1 : 8 * itemsize(dtype); }

/// Unsigned integers of 32 or 64 bits, whose lowest `ordered_bit_count` ascend as `x` is to be sorted. The two zeros
/// are equal, and so are all NaNs, which are greater than any number.
Tile ordered_bits(const Tile& x, bool descending);

}  // namespace tegula::lang
