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
  float16,
  bfloat16,
  float32,
  float64,
};
using enum Dtype;

constexpr bool is_signed_integer(Dtype dtype) { return dtype >= int8 && dtype <= int64; }
constexpr bool is_unsigned_integer(Dtype dtype) { return dtype >= uint8 && dtype <= uint64; }
constexpr bool is_integer(Dtype dtype) { return dtype >= int8 && dtype <= uint64; }
constexpr bool is_floating(Dtype dtype) { return dtype >= float16; }

/// Bytes in one element.
int itemsize(Dtype dtype);

/// NumPy's name: "bool", "int32", "bfloat16".
std::string_view to_string(Dtype dtype);
Dtype parse_dtype(std::string_view name);

/// The dtype in which `a` and `b` meet. Within a kind this follows the Array API standard; across kinds the higher
/// one keeps its dtype, as in PyTorch. No dtype holds both uint64 and a signed integer, so they are refused.
Dtype result_type(Dtype a, Dtype b);

}  // namespace tegula
