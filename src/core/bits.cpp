#include "core/bits.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/float_format.h"

namespace tegula {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

std::uint64_t encode(double value, FloatFormat format) {
  if (std::isnan(value)) return format.nan();
  const std::uint64_t sign = std::signbit(value) ? format.sign : 0;
  if (std::isinf(value)) return sign | format.overflow;
  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  // The leading one, and any carry out of the rounding, add to the exponent field.
  const double significand = std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent));
  const std::uint64_t field = static_cast<std::uint64_t>(exponent + format.bias - 1) << format.fraction_bits;
  return sign | std::min<std::uint64_t>(field + static_cast<std::uint64_t>(significand), format.overflow);
}

/// An integer too long for a double is rounded to odd, so that the digits which it loses still break a later tie.
double without_new_ties(Scalar value) {
  if (is_floating(value.dtype()) || std::abs(value.to<double>()) < 0x1p53) return value.to<double>();
  constexpr std::uint64_t low = 0x7ff;
  const auto bits = value.to<std::uint64_t>();
  return from_bits((bits | ((bits & low) + low)) & ~low, value.dtype()).to<double>();
}

double decode(std::uint64_t bits, FloatFormat format) {
  const std::uint64_t magnitude = bits & format.nan();
  if (magnitude > format.overflow || magnitude == format.nan()) return std::numeric_limits<double>::quiet_NaN();
  const double sign = (bits & format.sign) != 0 ? -1 : 1;
  if (magnitude == format.overflow) return sign * infinity;
  const int field = std::max(static_cast<int>(magnitude >> format.fraction_bits), 1);
  const auto significand = magnitude - (static_cast<std::uint64_t>(field - 1) << format.fraction_bits);
  return sign * std::ldexp(static_cast<double>(significand), field - format.bias - format.fraction_bits);
}

std::uint64_t all_ones(Dtype dtype) { return ~std::uint64_t{0} >> (64 - 8 * itemsize(dtype)); }

Scalar saturate(double value, Dtype dtype) {
  if (std::isnan(value)) return 0;
  if (value <= lowest(dtype).to<double>()) return lowest(dtype);
  if (value >= highest(dtype).to<double>()) return highest(dtype);
  return value < 0 ? Scalar(static_cast<std::int64_t>(value)) : Scalar(static_cast<std::uint64_t>(value));
}

}  // namespace

std::uint64_t to_bits(Scalar value, Dtype dtype) {
  if (dtype == bool_) return value.to<bool>() ? 1 : 0;
  if (dtype == float64) return std::bit_cast<std::uint64_t>(value.to<double>());
  if (dtype == float32) return std::bit_cast<std::uint32_t>(value.to<float>());
  if (is_narrow_float(dtype)) return encode(without_new_ties(value), FloatFormat::of(dtype));
  if (is_floating(value.dtype())) value = saturate(value.to<double>(), dtype);
  return value.to<std::uint64_t>() & all_ones(dtype);
}

Scalar from_bits(std::uint64_t bits, Dtype dtype) {
  if (dtype == bool_) return bits != 0;
  if (dtype == float64) return std::bit_cast<double>(bits);
  if (dtype == float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (is_narrow_float(dtype)) return decode(bits, FloatFormat::of(dtype));
  if (is_unsigned_integer(dtype)) return bits & all_ones(dtype);
  const int spare = 64 - 8 * itemsize(dtype);
  return static_cast<std::int64_t>(bits << spare) >> spare;
}

Scalar lowest(Dtype dtype) {
  if (is_floating(dtype)) return -highest(dtype).to<double>();
  return from_bits(is_signed_integer(dtype) ? all_ones(dtype) / 2 + 1 : 0, dtype);
}

Scalar highest(Dtype dtype) {
  if (dtype == float8_e4m3fn) return from_bits(FloatFormat::of(dtype).overflow - 1, dtype);
  if (is_floating(dtype)) return infinity;
  return from_bits(is_signed_integer(dtype) ? all_ones(dtype) / 2 : all_ones(dtype), dtype);
}

}  // namespace tegula
