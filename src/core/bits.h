// Values of any dtype as bit patterns: the low `itemsize` bytes of a word, the rest zero.
#pragma once

#include <cstdint>

#include "tegula/dtype.h"
#include "tegula/scalar.h"

namespace tegula {

constexpr bool is_half(Dtype dtype) { return dtype == float16 || dtype == bfloat16; }
constexpr bool is_float8(Dtype dtype) { return dtype == float8_e4m3fn || dtype == float8_e5m2; }
/// A float that is computed in float32.
constexpr bool is_narrow_float(Dtype dtype) { return is_half(dtype) || is_float8(dtype); }

/// Converts as a kernel's cast does: floats round to nearest even, integers wrap, and a float becomes an integer by
/// truncating and saturating, with NaN as 0.
std::uint64_t to_bits(Scalar value, Dtype dtype);
Scalar from_bits(std::uint64_t bits, Dtype dtype);

/// The identities of `maximum` and `minimum`: infinities for floats.
Scalar lowest(Dtype dtype);
Scalar highest(Dtype dtype);

}  // namespace tegula
