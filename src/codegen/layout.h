// How the elements of a tile are spread over the threads of a block.
//
// Extents are powers of two here, so an element's row-major index is a string of bits, each belonging to one axis.
// A layout says which of those bits the bits of the thread's index supply. The others count a thread's registers.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "tegula/shape.h"

namespace tegula::codegen {

inline constexpr int no_bit = -1;

/// The bits of an element's index that belong to one axis.
struct AxisBits {
  int first = 0;
  int count = 0;

  AxisBits(const Shape& shape, int axis);

  /// The bit that holds bit `i` of the position on the axis, or `no_bit`.
  int operator[](int i) const { return i < count ? first + i : no_bit; }
  bool holds(int bit) const { return bit >= first && bit < first + count; }
  std::int64_t position(std::int64_t element) const { return element >> first & ((std::int64_t{1} << count) - 1); }
};

int index_bits(const Shape& shape);

/// Places the index bits of an inner tile among those of an outer one, which may have more.
struct Embedding {
  std::vector<int> places;
  int outer_bits = 0;

  /// Of a tile in one that is longer on some axes: its broadcast, or what it was reduced or cut from.
  static Embedding of_broadcast(const Shape& inner, const Shape& outer);
  static Embedding of_transpose(const Shape& operand, std::span<const std::int64_t> axes);
  static Embedding without_bit(int bit, int outer_bits);
  static Embedding identity(int bits);

  std::int64_t to_inner(std::int64_t element) const;
  std::int64_t to_outer(std::int64_t element) const;
};

struct Layout {
  int bits = 0;
  /// For each bit of the thread's index, the element's bit, or `no_bit` where threads hold copies.
  std::vector<int> threads;

  /// `vector` neighbours along `axis` to a thread, then threads along that axis, then along the others from the last.
  static Layout blocked(const Shape& shape, int axis, std::int64_t vector, int thread_count);

  bool in_registers(int bit) const;
  bool has_copies() const;
  int register_count() const;
  /// The element that thread 0 holds in register `index`.
  std::int64_t element(int index) const;
  /// The register that holds `element`, in whichever thread has it.
  int register_of(std::int64_t element) const;

  Layout to_inner(const Embedding& embedding) const;
  /// The new bits count registers.
  Layout to_outer(const Embedding& embedding) const;

  friend auto operator<=>(const Layout&, const Layout&) = default;
};

}  // namespace tegula::codegen
