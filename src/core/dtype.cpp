#include "tegula/dtype.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace tegula {
namespace {

struct Traits {
  std::string_view name;
  int bytes;
};

constexpr std::array<Traits, 15> traits = {{
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float8_e4m3fn", 1},
    {"float8_e5m2", 1},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
}};

}  // namespace

int itemsize(Dtype dtype) { return traits[static_cast<std::size_t>(dtype)].bytes; }

std::string_view to_string(Dtype dtype) { return traits[static_cast<std::size_t>(dtype)].name; }

Dtype parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(traits, name, &Traits::name);
  require(found != traits.end(), "unknown dtype '", name, "'");
  return static_cast<Dtype>(found - traits.begin());
}

Precision parse_precision(std::string_view name) {
  require(name == "full" || name == "tf32", "precision must be 'full' or 'tf32', not '", name, "'");
  return name == "tf32" ? Precision::tf32 : Precision::full;
}

Dtype result_type(Dtype a, Dtype b) {
  const Dtype low = std::min(a, b);
  const Dtype high = std::max(a, b);
  if (low == float8_e4m3fn && high == float8_e5m2) return float16;
  if (low == float16 && high == bfloat16) return float32;
  if (!is_signed_integer(low) || !is_unsigned_integer(high)) return high;
  require(high != uint64, "no dtype holds both ", a, " and ", b, "; convert one of them with astype");
  return std::max(low, high == uint8 ? int16 : high == uint16 ? int32 : int64);
}

}  // namespace tegula
