// Plain numbers, as they meet the dtype of a tensor or a tile.
#pragma once

#include <cstdint>
#include <string>

#include "core/bits.h"

namespace tegula {

/// Orders bool, the integers and the floats.
constexpr int kind(Dtype dtype) { return dtype == bool_ ? 0 : is_integer(dtype) ? 1 : 2; }

/// False only for an integer beyond the range of an integer `dtype`.
inline bool holds(Dtype dtype, Scalar number) {
  if (!is_integer(dtype) || !is_integer(number.dtype())) return true;
  const Scalar kept = from_bits(to_bits(number, dtype), dtype);
  return kept.dtype() == number.dtype() && kept.to<std::int64_t>() == number.to<std::int64_t>();
}

inline std::string integer_text(Scalar number) {
  return number.dtype() == uint64 ? std::to_string(number.to<std::uint64_t>())
                                  : std::to_string(number.to<std::int64_t>());
}

}  // namespace tegula
