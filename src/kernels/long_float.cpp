#include "kernels/long_float.h"

#include <limits>

namespace tegula::kernels::long_float {

using lang::Tile;

namespace {

constexpr std::uint64_t sign = std::uint64_t{1} << 63, infinite = sign >> 1, zero = sign >> 2;
constexpr std::uint64_t leading_one = std::uint64_t{1} << fraction_bits;
constexpr int lacking_bits = fraction_bits - 23;  // In a float32.

Tile significand(const Tile& x) { return (x & (leading_one - 1)) | leading_one; }
Tile exponent(const Tile& x) { return astype((x & (zero - 1)) >> fraction_bits, int32) - bias; }
Tile flag(const Tile& is_set, std::uint64_t bit) { return astype(is_set, uint64) * bit; }

Tile join(const Tile& flags, const Tile& power, const Tile& digits) {
  return flags | (astype((power + bias) & (2 * bias - 1), uint64) << fraction_bits) | (digits & (leading_one - 1));
}

Tile power_of_two(const Tile& n) { return bitcast((n + 127) << 23, float32); }

}  // namespace

Tile from_float32(const Tile& x) {
  const Tile is_tiny = abs(x) < 0x1p-126;
  const Tile bits = bitcast(where(is_tiny, x * 0x1p24, x), int32);
  const Tile field = (bits >> 23) & 255;
  const Tile flags =
      flag(bitcast(x, int32) < 0, sign) | flag(field == 255, infinite) | flag(field == 0 || isnan(x), zero);
  const Tile power = where(field == 0 || field == 255, 0, field - 127 - 24 * astype(is_tiny, int32));
  return join(flags, power, astype(bits, uint64) << lacking_bits);
}

Tile to_float32(const Tile& x) {
  using Limits = std::numeric_limits<double>;
  const Tile power = minimum(maximum(exponent(x), -200), 200);
  const Tile digits = astype(significand(x), float32);
  // The first power goes into the bits, since a driver would multiply the two before it applies them.
  const Tile scaled = bitcast(bitcast(digits, int32) + (((power >> 1) - fraction_bits) << 23), float32);
  const Tile is_zero = (x & zero) != 0;
  const Tile size = where(is_zero, 0, scaled * power_of_two(power - (power >> 1)));
  const Tile unsigned_result =
      where((x & infinite) == 0, size, where(is_zero, Limits::quiet_NaN(), Limits::infinity()));
  return where((x & sign) == 0, unsigned_result, -unsigned_result);
}

Tile multiply(const Tile& a, const Tile& b) {
  constexpr int half = fraction_bits / 2;
  const Tile x = significand(a), y = significand(b);
  const Tile product = (x * (y >> half) + ((x * (y & ((1 << half) - 1))) >> half) + (1 << (half - 1))) >> half;
  const Tile carry = product >> (fraction_bits + 1);
  const Tile power = exponent(a) + exponent(b) + astype(carry, int32);
  const Tile inherited = (a | b) & (infinite | zero);
  const Tile raised = flag(power >= bias, infinite) | flag(power < -bias, zero);
  return join(((a ^ b) & sign) | where(inherited == 0, raised, inherited), power, product >> carry);
}

}  // namespace tegula::kernels::long_float
