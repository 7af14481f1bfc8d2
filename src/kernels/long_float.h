// A float with 41 bits of significand and 21 of exponent, in a uint64. The roundings of a long product add up, and its
// parts may leave the range of float32. These are multiplied as integers, which no driver regroups.
#pragma once

#include <cstdint>

#include "tegula/lang.h"

namespace tegula::kernels::long_float {

/// From the highest bit down: the sign, whether a factor was infinite, whether one was zero, the biased exponent, and
/// the fraction. NaN has both flags.
inline constexpr int fraction_bits = 40;
inline constexpr std::int64_t bias = 1 << 20;
inline constexpr std::uint64_t one = std::uint64_t{bias} << fraction_bits;

lang::Tile from_float32(const lang::Tile& x);
lang::Tile to_float32(const lang::Tile& x);
lang::Tile multiply(const lang::Tile& a, const lang::Tile& b);

}  // namespace tegula::kernels::long_float
