// Elementwise operations on constants.
#include <algorithm>
#include <cmath>

#include "core/bits.h"
#include "lang/opcode.h"

namespace tegula::ir {
namespace {

using Bits = std::uint64_t;

template <class T>
Bits compare(Opcode code, T a, T b) {
  switch (code) {
    case Opcode::equal: return a == b;
    case Opcode::not_equal: return a != b;
    case Opcode::less: return a < b;
    default: return a <= b;
  }
}

// Quotients, roots and the transcendental functions are left alone: devices round them in their own ways.
std::optional<Bits> fold_float(Opcode code, Dtype dtype, Bits x, Bits y) {
  const auto a = from_bits(x, dtype).to<double>();
  const auto b = from_bits(y, dtype).to<double>();
  if (is_comparison(code)) return compare(code, a, b);
  const Bits sign = to_bits(-0.0, dtype);
  const auto rounded = [&](double value) {
    return to_bits(is_narrow_float(dtype) ? static_cast<float>(value) : value, dtype);
  };
  switch (code) {
    case Opcode::negate: return x ^ sign;
    case Opcode::abs: return x & ~sign;
    case Opcode::floor: return rounded(std::floor(a));
    case Opcode::ceil: return rounded(std::ceil(a));
    case Opcode::round: return rounded(std::nearbyint(a));
    case Opcode::trunc: return rounded(std::trunc(a));
    case Opcode::is_nan: return std::isnan(a);
    case Opcode::add: return rounded(a + b);
    case Opcode::subtract: return rounded(a - b);
    case Opcode::multiply: return rounded(a * b);
    case Opcode::minimum:
    case Opcode::maximum:
      if (a == b && x != y) return std::nullopt;  // Zeros of both signs.
      return std::isnan(a) || (code == Opcode::minimum ? a < b : a > b) ? x : y;
    default: return std::nullopt;
  }
}

// `T` is the 64-bit integer of the dtype's signedness.
template <class T>
std::optional<Bits> fold_integer(Opcode code, Dtype dtype, Bits x, Bits y) {
  const T a = from_bits(x, dtype).to<T>();
  const T b = from_bits(y, dtype).to<T>();
  if (is_comparison(code)) return compare(code, a, b);
  const auto wrapped = [&](auto value) { return to_bits(value, dtype); };
  const bool negative = std::is_signed_v<T> && static_cast<std::int64_t>(a) < 0;
  const bool by_minus_one = std::is_signed_v<T> && b == static_cast<T>(-1);
  const bool shifts_out = y >= static_cast<Bits>(itemsize(dtype)) * 8;
  switch (code) {
    case Opcode::negate: return wrapped(-x);
    case Opcode::abs: return negative ? wrapped(-x) : x;
    case Opcode::bit_not: return dtype == bool_ ? x ^ 1 : wrapped(~x);
    case Opcode::add: return wrapped(x + y);
    case Opcode::subtract: return wrapped(x - y);
    case Opcode::multiply: return wrapped(x * y);
    case Opcode::divide: return b == 0 ? 0 : by_minus_one ? wrapped(-x) : wrapped(a / b);
    case Opcode::remainder: return b == 0 || by_minus_one ? 0 : wrapped(a % b);
    case Opcode::minimum: return wrapped(std::min(a, b));
    case Opcode::maximum: return wrapped(std::max(a, b));
    case Opcode::bit_and: return x & y;
    case Opcode::bit_or: return x | y;
    case Opcode::bit_xor: return x ^ y;
    case Opcode::shift_left: return shifts_out ? 0 : wrapped(x << y);
    case Opcode::shift_right: return shifts_out ? wrapped(negative ? -1 : 0) : wrapped(a >> y);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Bits> fold(Opcode code, Dtype from, Dtype to, std::span<const Bits> operands) {
  if (code == Opcode::select) return operands[operands[0] != 0 ? 1 : 2];
  if (code == Opcode::cast) return to_bits(from_bits(operands[0], from), to);
  if (code == Opcode::bitcast) return operands[0];
  if (is_floating(from)) return fold_float(code, from, operands.front(), operands.back());
  if (is_signed_integer(from)) return fold_integer<std::int64_t>(code, from, operands.front(), operands.back());
  return fold_integer<std::uint64_t>(code, from, operands.front(), operands.back());
}

}  // namespace tegula::ir
