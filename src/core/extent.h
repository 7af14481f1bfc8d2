// Arithmetic on sizes and shapes.
#pragma once

#include <bit>
#include <cstdint>

#include "tegula/shape.h"

namespace tegula {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// The smallest power of two that is at least `n`.
constexpr std::int64_t ceil_pow2(std::int64_t n) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(n)));
}

/// The largest power of two that is at most `n`, for positive `n`.
constexpr std::int64_t floor_pow2(std::int64_t n) {
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(n)));
}

/// The exponent of a power of two.
constexpr int exact_log2(std::int64_t n) { return std::countr_zero(static_cast<std::uint64_t>(n)); }

constexpr std::int64_t block_count(const Grid& grid) { return grid.x * grid.y * grid.z; }

inline std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

inline Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

}  // namespace tegula
