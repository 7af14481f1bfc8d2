// The portable loops: every operation on every dtype, in plain C++.
#include "device/cpu/loops.h"

#include <hwy/base.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "core/bits.h"
#include "core/text.h"

namespace tegula::cpu {
namespace {

using ir::Opcode;
using Bool = std::uint8_t;

template <class F, class R, class A, class... Rest>
void apply(void* out, const void* a, const void* b, const void* c, std::int64_t count) {
  const auto run = [&](const auto*... operands) {
#ifndef __clang__
#pragma GCC ivdep
#endif
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number.
    for (std::int64_t i = 0; i < count; ++i) static_cast<R*>(out)[i] = static_cast<R>(F{}(operands[i]...));
  };
  const auto* first = static_cast<const A*>(a);
  if constexpr (sizeof...(Rest) == 0) {
    run(first);
  } else if constexpr (sizeof...(Rest) == 1) {
    run(first, static_cast<const Rest*>(b)...);
  } else {
    using B = std::common_type_t<Rest...>;
    run(first, static_cast<const B*>(b), static_cast<const B*>(c));
  }
}

/// The loop of a function from `Operands` to `R`.
template <class R, class... Operands, class F>
Loop lift(F /*function*/) {
  return &apply<F, R, Operands...>;
}

/// An unsigned type for `T` that does not promote to `int`, and so wraps.
template <class T>
using Wrapping = std::common_type_t<std::make_unsigned_t<T>, unsigned>;

template <class T>
bool shifts_all_out(T count) {
  return static_cast<std::make_unsigned_t<T>>(count) >= 8 * sizeof(T);
}

template <class T>
Loop ordering_loop(Opcode code) {
  switch (code) {
    case Opcode::minimum: return lift<T, T, T>([](T a, T b) { return a < b || std::isnan(a) ? a : b; });
    case Opcode::maximum: return lift<T, T, T>([](T a, T b) { return a > b || std::isnan(a) ? a : b; });
    case Opcode::less: return lift<Bool, T, T>([](T a, T b) { return a < b; });
    case Opcode::less_equal: return lift<Bool, T, T>([](T a, T b) { return a <= b; });
    default: return nullptr;
  }
}

/// What is the same for floats, and for integers of either sign. `T` is computed as `Wide`.
template <class T, class Wide>
Loop ring_loop(Opcode code) {
  switch (code) {
    case Opcode::negate: return lift<T, T>([](Wide a) { return -a; });
    case Opcode::add: return lift<T, T, T>([](Wide a, Wide b) { return a + b; });
    case Opcode::subtract: return lift<T, T, T>([](Wide a, Wide b) { return a - b; });
    case Opcode::multiply: return lift<T, T, T>([](Wide a, Wide b) { return a * b; });
    case Opcode::equal: return lift<Bool, T, T>([](T a, T b) { return a == b; });
    case Opcode::not_equal: return lift<Bool, T, T>([](T a, T b) { return a != b; });
    default: return nullptr;
  }
}

template <class T>
void repeat(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  std::fill_n(static_cast<T*>(out), count, T{*static_cast<const T*>(a)});
}

template <class T>
Loop word_loop(Opcode code) {
  switch (code) {
    case Opcode::bit_not: return lift<T, T>([](T a) { return ~a; });
    case Opcode::bit_and: return lift<T, T, T>([](T a, T b) { return a & b; });
    case Opcode::bit_or: return lift<T, T, T>([](T a, T b) { return a | b; });
    case Opcode::bit_xor: return lift<T, T, T>([](T a, T b) { return a ^ b; });
    case Opcode::shift_left: return lift<T, T, T>([](Wrapping<T> a, T b) { return shifts_all_out(b) ? 0 : a << b; });
    case Opcode::select: return lift<T, Bool, T, T>([](Bool condition, T a, T b) { return condition != 0 ? a : b; });
    case Opcode::bitcast: return lift<T, T>([](T a) { return a; });
    case Opcode::broadcast: return &repeat<T>;
    default: return ring_loop<T, Wrapping<T>>(code);
  }
}

template <class T>
Loop integer_loop(Opcode code) {
  // Dividing the lowest integer by -1 traps, so that divisor never reaches the hardware.
  static constexpr auto is_minus_one = [](T b) { return std::is_signed_v<T> && b == static_cast<T>(-1); };
  static constexpr auto negated = [](T a) { return static_cast<T>(-static_cast<Wrapping<T>>(a)); };
  switch (code) {
    case Opcode::abs: return lift<T, T>([](T a) { return std::is_signed_v<T> && a <= 0 ? negated(a) : a; });
    case Opcode::divide:
      return lift<T, T, T>([](T a, T b) { return b == 0 ? 0 : (is_minus_one(b) ? negated(a) : a / b); });
    case Opcode::remainder: return lift<T, T, T>([](T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; });
    case Opcode::shift_right:
      return lift<T, T, T>([](T a, T b) { return shifts_all_out(b) ? a >> (8 * sizeof(T) - 1) >> 1 : a >> b; });
    default:
      if (const Loop loop = ordering_loop<T>(code)) return loop;
      return word_loop<std::make_unsigned_t<T>>(code);
  }
}

template <class T>
Loop float_loop(Opcode code) {
  switch (code) {
    case Opcode::abs: return lift<T, T>([](T a) { return std::abs(a); });
    case Opcode::floor: return lift<T, T>([](T a) { return std::floor(a); });
    case Opcode::ceil: return lift<T, T>([](T a) { return std::ceil(a); });
    case Opcode::round: return lift<T, T>([](T a) { return std::nearbyint(a); });
    case Opcode::trunc: return lift<T, T>([](T a) { return std::trunc(a); });
    case Opcode::sqrt: return lift<T, T>([](T a) { return std::sqrt(a); });
    case Opcode::rsqrt: return lift<T, T>([](T a) { return 1 / std::sqrt(a); });
    case Opcode::exp: return lift<T, T>([](T a) { return std::exp(a); });
    case Opcode::exp2:
    case Opcode::fast_exp2: return lift<T, T>([](T a) { return std::exp2(a); });
    case Opcode::expm1: return lift<T, T>([](T a) { return std::expm1(a); });
    case Opcode::log: return lift<T, T>([](T a) { return std::log(a); });
    case Opcode::log2: return lift<T, T>([](T a) { return std::log2(a); });
    case Opcode::log1p: return lift<T, T>([](T a) { return std::log1p(a); });
    case Opcode::sin: return lift<T, T>([](T a) { return std::sin(a); });
    case Opcode::cos: return lift<T, T>([](T a) { return std::cos(a); });
    case Opcode::tanh: return lift<T, T>([](T a) { return std::tanh(a); });
    case Opcode::erf: return lift<T, T>([](T a) { return std::erf(a); });
    case Opcode::is_nan: return lift<Bool, T>([](T a) { return std::isnan(a); });
    case Opcode::divide: return lift<T, T, T>([](T a, T b) { return a / b; });
    case Opcode::remainder: return lift<T, T, T>([](T a, T b) { return std::fmod(a, b); });
    case Opcode::power: return lift<T, T, T>([](T a, T b) { return std::pow(a, b); });
    case Opcode::fma: return lift<T, T, T, T>([](T a, T b, T c) { return a * b + c; });
    default:
      if (const Loop loop = ordering_loop<T>(code)) return loop;
      return ring_loop<T, T>(code);
  }
}

template <class To, class From>
To saturate(From value) {
  using Limits = std::numeric_limits<To>;
  if (value >= static_cast<From>(Limits::max())) return Limits::max();
  if (value <= static_cast<From>(Limits::min())) return Limits::min();
  return std::isnan(value) ? To{0} : static_cast<To>(value);
}

/// Rounds an inexact value to its odd neighbour, so that rounding that to a half gives what one rounding would.
template <class Real>
float round_to_odd(Real value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const std::uint32_t overshot = std::abs(nearest) > std::abs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - overshot) | 1);
}

template <class T>
Loop cast_loop(Dtype to) {
  if (to == bool_) return lift<Bool, T>([](T a) { return a != 0; });
  if (to == float32) return lift<float, T>([](T a) { return a; });
  if (to == float64) return lift<double, T>([](T a) { return a; });
  using Half = std::uint16_t;
  if (to == bfloat16) {
    using Real = std::conditional_t<std::is_integral_v<T>, long double, T>;
    return lift<Half, T>([](Real a) { return std::bit_cast<Half>(hwy::BF16FromF32(round_to_odd(a))); });
  }
  if constexpr (std::is_integral_v<T>) {
    return with_word(itemsize(to), []<class To>(To) { return lift<To, T>([](T a) { return a; }); });
  } else {
    if (to == float8_e4m3fn) return lift<std::uint8_t, T>([](T a) { return to_bits(a, float8_e4m3fn); });
    if (to == float8_e5m2) return lift<std::uint8_t, T>([](T a) { return to_bits(a, float8_e5m2); });
    if (to == float16) return lift<Half, T>([](T a) { return std::bit_cast<Half>(hwy::F16FromF32(round_to_odd(a))); });
    return with_integer(to, []<class To>(To) { return lift<To, T>([](T a) { return saturate<To>(a); }); });
  }
}

Loop portable_loop(Opcode code, Dtype from, Dtype to) {
  if (code == Opcode::select || code == Opcode::bitcast || code == Opcode::broadcast) {
    return with_word(itemsize(from), [=]<class T>(T) { return word_loop<T>(code); });
  }
  if (code == Opcode::bit_not && from == bool_) return lift<Bool, Bool>([](Bool a) { return a == 0; });
  const bool cast = code == Opcode::cast;
  if (from == float32) return cast ? cast_loop<float>(to) : float_loop<float>(code);
  if (from == float64) return cast ? cast_loop<double>(to) : float_loop<double>(code);
  if (is_floating(from)) return nullptr;
  return with_integer(from, [=]<class T>(T) { return cast ? cast_loop<T>(to) : integer_loop<T>(code); });
}

/// Goes through `b` in bands of adjacent copies, so that its order does not matter.
template <class T>
void multiply(const Product& product) {
  const auto& [a, b, sum, m, n, k, work] = product;
  constexpr std::int64_t side = 64;
  constexpr int size = sizeof(T);
  for (std::int64_t left = 0; left < n; left += side) {
    for (std::int64_t top = 0; top < k; top += side) {
      const std::int64_t width = std::min(side, n - left);
      const std::int64_t depth = std::min(side, k - top);
      copy({work, {side * size, size}}, {b.at({top, left}, 2), b.strides}, {2, size, {depth, width}});
      for (std::int64_t i = 0; i < m; ++i) {
        T* __restrict row = &element<T>(sum) + i * n + left;
        for (std::int64_t p = 0; p < depth; ++p) {
          const T scale = element<T>(a.at({i, top + p}, 2));
          const T* terms = &element<T>(work) + p * side;
          for (std::int64_t j = 0; j < width; ++j) row[j] += scale * terms[j];
        }
      }
    }
  }
}

/// Whether vector and portable loops may round differently, so that a tile's size would change its values.
bool approximates(Opcode code) { return (code >= Opcode::exp && code <= Opcode::erf) || code == Opcode::fma; }

}  // namespace

Loop find_loop(const InstructionSet& set, Opcode code, Dtype from, Dtype to, std::int64_t count) {
  constexpr std::int64_t worth_vectors = 8;
  const Loop vector = set.loop(code, from, to);
  if (vector != nullptr && (count >= worth_vectors || approximates(code))) return vector;
  if (const Loop portable = portable_loop(code, from, to)) return portable;
  if (vector == nullptr) fail(ErrorCode::internal, "the CPU has no ", to_string(code), " from ", from, " to ", to);
  return vector;
}

Multiply find_multiply(const InstructionSet& set, Dtype operands) {
  if (const Multiply vector = set.multiply(operands)) return vector;
  return operands == float64 ? &multiply<double> : &multiply<std::uint64_t>;
}

}  // namespace tegula::cpu
