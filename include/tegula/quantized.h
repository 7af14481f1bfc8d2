// Block-scaled and packed operands in the tile language.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tegula/lang.h"

namespace tegula::lang {

/// The number that the bits of a code stand for.
enum class Encoding : std::uint8_t {
  unsigned_integer,
  signed_integer,
  e2m1,    ///< FP4.
  e4m3fn,  ///< FP8,
  e5m2,    ///< and the other FP8.
};

/// A matrix whose elements are `scale * (code - zero) + offset`. It only holds ordinary tiles and says how to read
/// them, so making one records nothing.
///
/// Each extent of `scales`, `zeros` and `offsets` divides the matrix's, and each of their elements serves one block of
/// it. A scalar serves all of it.
struct QuantizedTile {
  /// A matrix of integers of up to 32 bits, or of FP8, each of which holds as many codes along `axis` as fit.
  Tile codes;
  /// Floats, or uint8 for E8M0: 2 to the power of `scale - 127`, and NaN for 255.
  std::optional<Tile> scales;
  std::optional<Tile> zeros;
  std::optional<Tile> offsets;
  int bits = 8;  ///< Of a code: 1, 2, 4 or 8.
  /// By default that of the dtype of `codes` if each element is one code, and otherwise unsigned.
  std::optional<Encoding> encoding;
  /// In place of an encoding: what each code stands for, as a tile of one axis.
  std::optional<Tile> table;
  /// The order of the codes. The first `interleave` of them take the lowest bits of as many bytes, the next the bits
  /// above those, and so on until those bytes are full. It is a power of two; with 1 they are simply in order.
  int interleave = 1;
  /// For codes of 3, 5 or 6 bits: their top one or two bits, with an `interleave` of 4. Both these and `codes` are then
  /// words of 32 bits, and the `interleave` of `codes` is at least 4.
  std::optional<Tile> high_bits;
  int axis = -1;

  /// Of the matrix that it stands for.
  Shape shape(Where where = Where::current()) const;
};

QuantizedTile transpose(const QuantizedTile& x, Where where = Where::current());

/// The matrix, in float32.
Tile dequantize(const QuantizedTile& x, Where where = Where::current());

/// `sum + a · b`, in float32. Where a matrix unit multiplies them, the quantised operand is rounded to the other's half
/// precision. They are fastest with the codes packed along k, and with `b` quantised.
Tile dot(const Tile& a, const QuantizedTile& b, const std::optional<Tile>& sum = {}, Where where = Where::current());
Tile dot(const QuantizedTile& a, const Tile& b, const std::optional<Tile>& sum = {}, Where where = Where::current());

/// The product of one row `a` [1, k] and `b` [k, n], whose codes are packed along k, in the parts that each 16 bytes of
/// codes give: [parts, n]. On a GPU one thread holds each, so threads need not meet until the caller adds them up.
Tile partial_dots(const Tile& a, const QuantizedTile& b, Where where = Where::current());

/// The tile of `shape` at `origin` of a `PackedTensor` with these `words`, `type` and `length`, and 0 beyond its edges.
/// The tile's columns are whole blocks of the type, or a power of two from 32 up, and it starts at a multiple of them.
QuantizedTile load_packed(const View& words, std::string_view type, std::int64_t length,
                          const std::vector<Tile>& origin, const Shape& shape, Where where = Where::current());

/// A float32 tile of these numbers, to serve as a `table`.
Tile lookup_table(std::span<const float> values, Where where = Where::current());

}  // namespace tegula::lang
