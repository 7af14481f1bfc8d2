// Quantised weights as every device holds them.
#pragma once

#include <cstdint>

#include "core/extent.h"

namespace tegula {

/// A weight is `scale * (code - zero)`, or `scale * code + offset`. Each row of a matrix is these planes, one after the
/// other:
///
///   codes        For each group of 32 weights, 16 bytes: byte i has the low four bits of code i, and above them those
///                of code 16 + i. Codes of 8 bits are simply 32 bytes.
///   high         For each group, a word for each further bit of a code. Those of code i lie in byte i % 4, in field
///                i / 4, counting on from the first word's byte into the second's.
///   scales       For each block, a float16 scale, and then the float16 offset, if there is one.
///   multipliers  If a block has several groups, two int8 for each: the factors of the scale and of the offset, or
///                without offsets, those of the scale in each half of the group.
///
/// So one aligned vector holds a group, and a few operations on words make four codes at a time.
struct Packing {
  static constexpr int group = 32;

  int bits = 4;  ///< 4, 5, 6 or 8.
  int zero = 0;
  int block = group;  ///< One group or eight.
  bool offsets = false;

  /// Of a group.
  constexpr int code_words() const { return bits == 8 ? 8 : 4; }
  constexpr int high_words() const { return bits - code_words(); }
  constexpr bool has_multipliers() const { return block > group; }

  /// Where the planes of a row start, in bytes, and where the next row does.
  struct Row {
    std::int64_t high, scales, multipliers, end;
  };
  /// For `length` weights, which are whole blocks.
  constexpr Row row(std::int64_t length) const {
    const std::int64_t groups = length / group;
    const std::int64_t scales = groups * 4 * bits;
    const std::int64_t multipliers = scales + length / block * (offsets ? 4 : 2);
    return {groups * 4 * code_words(), scales, multipliers,
            round_up(multipliers + (has_multipliers() ? 2 * groups : 0), 16)};
  }

  friend bool operator==(const Packing&, const Packing&) = default;
};

}  // namespace tegula
