// For kernels that do best to take the last few rows or columns of their arrays apart from the others.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lang/trace.h"

namespace tegula::kernels {

/// How many columns to take together. An access is only as wide as the length of its rows allows, so of rows that
/// start aligned and end within a vector, that is only the whole vectors.
inline std::int64_t aligned_columns(const Shape& shape, const std::vector<lang::Operand*>& arrays,
                                    const Target& target) {
  constexpr std::int64_t vector_bytes = 16;
  const std::int64_t length = shape.empty() ? 1 : shape.back();
  if (!target.has_addresses || !target.hides_latency() || length < target.tile_elements()) return length;
  std::int64_t vector = 1;
  bool has_pitch = false;
  for (const lang::Operand* array : arrays) {
    if (array->strides.back() != 1) continue;
    const std::int64_t own = vector_bytes / itemsize(array->dtype);
    bool aligned = array->offset % own == 0;
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
      aligned &= array->strides[axis] % own == 0;
      has_pitch |= shape[axis] > 1 && array->strides[axis] != 0;
    }
    if (!aligned) return length;
    vector = std::max(vector, own);
  }
  return has_pitch ? length / vector * vector : length;
}

/// The positions from `begin` up to `end` along an axis, which counts from the end.
struct Span {
  int axis = -1;
  std::int64_t begin = 0, end = 0;

  void narrow(lang::Operand& array) const {
    array.shape.end()[axis] = end - begin;
    array.offset += begin * array.strides.end()[axis];
  }

  /// Of a `Formula` or a `Map`, which has `shape`.
  void narrow(Shape& shape, const std::vector<lang::Operand*>& arrays) const {
    shape.end()[axis] = end - begin;
    for (lang::Operand* array : arrays) narrow(*array);
  }
};

}  // namespace tegula::kernels
