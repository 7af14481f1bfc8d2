// The bits of the floats that are narrower than float32.
#pragma once

#include <cstdint>

#include "tegula/dtype.h"

namespace tegula {

struct FloatFormat {
  int fraction_bits;
  int bias;
  std::uint32_t sign;
  /// The magnitude after the largest number's, which overflow gives. It is infinity if there is one, or else NaN.
  std::uint32_t overflow;

  /// Every bit but the sign: the NaN that conversions give.
  constexpr std::uint32_t nan() const { return sign - 1; }
  constexpr bool has_infinity() const { return overflow != nan(); }

  static constexpr FloatFormat of(Dtype narrow) {
    switch (narrow) {
      case float8_e4m3fn: return {3, 7, 0x80, 0x7f};
      case float8_e5m2: return {2, 15, 0x80, 0x7c};
      case float16: return {10, 15, 0x8000, 0x7c00};
      default: return {7, 127, 0x8000, 0x7f80};
    }
  }
};

}  // namespace tegula
