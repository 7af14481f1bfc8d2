// Arrays of any strides in host memory, and copies between them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "tegula/dtype.h"
#include "tegula/shape.h"

namespace tegula::cpu {

using Axes = std::array<std::int64_t, max_rank>;

inline std::int64_t offset_of(const Axes& position, const Axes& strides, int rank) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < rank; ++axis) offset += position[axis] * strides[axis];
  return offset;
}

/// Where the elements of a tile lie. Strides are in bytes.
struct Strided {
  std::byte* data;
  Axes strides;

  std::byte* at(const Axes& position, int rank) const { return data + offset_of(position, strides, rank); }
};

/// The shape of a tile and the size of its elements. A scalar counts as a tile of shape [1].
struct Form {
  int rank = 1;
  int itemsize = 1;
  Axes extents{1};

  static Form of(const Shape& shape, Dtype dtype);

  std::int64_t count() const;
  std::int64_t bytes() const { return count() * itemsize; }
  /// The strides of a dense tile: row-major, without gaps.
  Axes dense_strides() const;
  /// The first axis from which on `tile` is dense.
  int dense_from(const Strided& tile) const;
  /// The first axis from which on `tile` repeats one element.
  int uniform_from(const Strided& tile) const;
  /// The axis that rows run along: the last with more than one element.
  int row_axis() const;
};

/// Visits every position of the first `rank` axes in row-major order. No extent may be 0.
template <class Visit>
void for_each_position(const Axes& extents, int rank, const Visit& visit) {
  Axes position{};
  for (int axis = 0; axis >= 0;) {
    visit(position);
    for (axis = rank - 1; axis >= 0 && ++position[axis] == extents[axis]; --axis) position[axis] = 0;
  }
}

/// Calls `visit` with an unsigned integer of `itemsize` bytes.
template <class Visit>
auto with_word(int itemsize, const Visit& visit) {
  switch (itemsize) {
    case 1: return visit(std::uint8_t{});
    case 2: return visit(std::uint16_t{});
    case 4: return visit(std::uint32_t{});
    default: return visit(std::uint64_t{});
  }
}

/// Calls `visit` with a number of the type that holds `dtype`, which is an integer or bool.
template <class Visit>
auto with_integer(Dtype dtype, const Visit& visit) {
  switch (dtype) {
    case int8: return visit(std::int8_t{});
    case int16: return visit(std::int16_t{});
    case int32: return visit(std::int32_t{});
    case int64: return visit(std::int64_t{});
    case uint16: return visit(std::uint16_t{});
    case uint32: return visit(std::uint32_t{});
    case uint64: return visit(std::uint64_t{});
    default: return visit(std::uint8_t{});
  }
}

template <class T>
T& element(std::byte* address) {
  return *reinterpret_cast<T*>(address);
}

inline std::int64_t read_integer(std::byte* address, Dtype dtype) {
  return with_integer(dtype, [=]<class T>(T) { return static_cast<std::int64_t>(element<T>(address)); });
}

inline constexpr std::int64_t cache_line = 64;

/// Asks for a line that is soon to be read. It goes to the second cache, which can wait for more at once than the
/// first.
inline void prefetch(const std::byte* line) { __builtin_prefetch(line, 0, 2); }

/// Asks for the start of a row. The processor fetches the rest of a long one by itself.
inline void prefetch(const std::byte* row, std::int64_t bytes) {
  for (std::int64_t at = 0; at < bytes && at < 16 * cache_line; at += cache_line) prefetch(row + at);
}

/// The two may not overlap, here and below.
void copy_row(std::byte* to, std::int64_t to_step, std::byte* from, std::int64_t from_step, std::int64_t count,
              int itemsize);
void copy(const Strided& to, const Strided& from, const Form& form);

}  // namespace tegula::cpu
