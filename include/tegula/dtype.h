#pragma once

#include <cstdint>
#include <string_view>

namespace tegula {

enum class Dtype : std::uint8_t {
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float8_e4m3fn,  ///< Up to 448, with no infinities.
  float8_e5m2,
  float16,
  bfloat16,
  float32,
  float64,
};
using enum Dtype;

constexpr bool is_signed_integer(Dtype dtype) { return dtype >= int8 && dtype <= int64; }
constexpr bool is_unsigned_integer(Dtype dtype) { return dtype >= uint8 && dtype <= uint64; }
constexpr bool is_integer(Dtype dtype) { return dtype >= int8 && dtype <= uint64; }
constexpr bool is_floating(Dtype dtype) { return dtype >= float8_e4m3fn; }

/// How many bits of its float32 operands a product must use.
enum class Precision : std::uint8_t {
  full,
  tf32,  ///< At least the first 11, which lets matrix units take it.
};
/// "full" or "tf32".
Precision parse_precision(std::string_view name);

/// Bytes in one element.
int itemsize(Dtype dtype);

/// NumPy's name: "bool", "int32", "bfloat16".
std::string_view to_string(Dtype dtype);
Dtype parse_dtype(std::string_view name);

/// The dtype in which `a` and `b` meet. Within a kind this follows the Array API standard; across kinds the higher
/// one keeps its dtype, as in PyTorch. No dtype holds both uint64 and a signed integer, so they are refused.
Dtype result_type(Dtype a, Dtype b);

}  // namespace tegula
