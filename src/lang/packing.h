// Quantised weights as every device holds them.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "core/extent.h"
#include "core/text.h"

namespace tegula {

/// A weight is `scale * (code - zero)`, or `scale * code + offset`. Each row of a matrix is these planes, one after the
/// other:
///
///   codes        The low 2, 4 or 8 bits of each code, in the order that `interleave` gives.
///   high         For each group of 32 weights, a word for each further bit of a code, interleaved by 4.
///   scales       For each block, a scale, and then the float16 offset, if there is one.
///   multipliers  If there are sub-blocks, an int8 for each, by which its scale is multiplied, and then one for its
///                offset. In sub-blocks of 16 with offsets the two share a byte, and are unsigned.
///
/// So one aligned vector holds a group, and a few operations on words make four codes at a time.
struct Packing {
  static constexpr int group = 32;
  /// What codes stand for. `nonlinear` is the table of GGUF's IQ4_NL.
  enum class Codes : std::uint8_t { integers, nonlinear, e2m1, e4m3fn, e5m2 };
  enum class Scales : std::uint8_t { e8m0 = 1, float16 = 2, float32 = 4 };  ///< By their bytes.

  int bits = 4;  ///< 2 to 6, or 8.
  int zero = 0;
  int block = group;  ///< A power of two.
  bool offsets = false;
  int sub_block = 0;  ///< 16 or 32, if there are multipliers.
  Codes codes = Codes::integers;
  Scales scales = Scales::float16;

  constexpr int low_bits() const { return static_cast<int>(floor_pow2(bits)); }
  constexpr int high_bits() const { return bits - low_bits(); }
  /// As in `lang::QuantizedTile`.
  constexpr int interleave() const { return low_bits() == 2 ? 4 : 16; }
  /// Of a block.
  constexpr int scale_bytes() const { return static_cast<int>(scales) * (offsets ? 2 : 1); }
  /// Of a group.
  constexpr int multiplier_bytes() const { return sub_block == 0 ? 0 : offsets ? 2 : group / sub_block; }

  /// Whether a row can have `length` weights. Only FP8 may end within a block.
  constexpr bool holds(std::int64_t length) const {
    return length >= 0 && (length % block == 0 || codes == Codes::e4m3fn || codes == Codes::e5m2);
  }

  /// Where the planes of a row start, in bytes, and where the next row does.
  struct Row {
    std::int64_t high, scales, multipliers, end;
  };
  /// For `length` weights. A last group that they do not fill ends in codes of 0.
  constexpr Row row(std::int64_t length) const {
    const std::int64_t groups = ceil_div(length, group);
    const std::int64_t first_scale = groups * 4 * bits;
    const std::int64_t multipliers = first_scale + ceil_div(length, block) * scale_bytes();
    return {groups * 4 * low_bits(), first_scale, multipliers, round_up(multipliers + groups * multiplier_bytes(), 16)};
  }

  friend bool operator==(const Packing&, const Packing&) = default;
};

/// The packing of one of GGUF's quantised types, or of FP8 with a scale for each 128.
constexpr Packing packing_named(std::string_view type) {
  using enum Packing::Codes;
  constexpr auto types = std::to_array<std::pair<std::string_view, Packing>>({
      {"Q4_0", {.bits = 4, .zero = 8}},
      {"Q4_1", {.bits = 4, .offsets = true}},
      {"Q5_0", {.bits = 5, .zero = 16}},
      {"Q5_1", {.bits = 5, .offsets = true}},
      {"Q8_0", {.bits = 8, .zero = 128}},
      {"Q2_K", {.bits = 2, .block = 256, .offsets = true, .sub_block = 16}},
      {"Q3_K", {.bits = 3, .zero = 4, .block = 256, .sub_block = 16}},
      {"Q4_K", {.bits = 4, .block = 256, .offsets = true, .sub_block = 32}},
      {"Q5_K", {.bits = 5, .block = 256, .offsets = true, .sub_block = 32}},
      {"Q6_K", {.bits = 6, .zero = 32, .block = 256, .sub_block = 16}},
      {"IQ4_NL", {.codes = nonlinear}},
      {"IQ4_XS", {.block = 256, .sub_block = 32, .codes = nonlinear}},
      {"MXFP4", {.codes = e2m1, .scales = Packing::Scales::e8m0}},
      {"F8_E4M3", {.bits = 8, .block = 128, .codes = e4m3fn, .scales = Packing::Scales::float32}},
      {"F8_E5M2", {.bits = 8, .block = 128, .codes = e5m2, .scales = Packing::Scales::float32}},
  });
  for (const auto& [name, packing] : types) {
    if (name == type) return packing;
  }
  fail(ErrorCode::invalid_argument, "'", type, "' is not a quantised type that stays packed");
}

}  // namespace tegula
