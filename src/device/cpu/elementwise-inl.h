// Vector loops for the elementwise operations and reductions that models spend their time in.
#if defined(TEGULA_CPU_ELEMENTWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEGULA_CPU_ELEMENTWISE_INL_H
#undef TEGULA_CPU_ELEMENTWISE_INL_H
#else
#define TEGULA_CPU_ELEMENTWISE_INL_H
#endif

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/float_format.h"
#include "device/cpu/loops.h"

#define TEGULA_UNROLL(times) HWY_PRAGMA(GCC unroll times)

HWY_BEFORE_NAMESPACE();
namespace tegula::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Vectors of every type have as many lanes as those of float.
template <class T>
using Tag = hn::Rebind<T, hn::ScalableTag<float>>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
using Floats = Vector<float>;
inline constexpr std::int64_t lanes = hn::MaxLanes(Tag<float>());
inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats splat(float value) { return hn::Set(Tag<float>(), value); }

/// Runs `loop` on what is left of its arrays after `done` elements, padded to a whole vector. `sizes` are those of
/// the elements of the result and the operands.
inline HWY_NOINLINE void finish(Loop loop, void* out, std::array<const void*, 3> operands, std::array<int, 4> sizes,
                                std::int64_t done, std::int64_t count) {
  std::array<std::array<float, lanes>, 4> padded{};
  for (int i = 1; i < 4 && sizes[i] != 0; ++i) {
    std::memcpy(&padded[i], static_cast<const std::byte*>(operands[i - 1]) + done * sizes[i],
                (count - done) * sizes[i]);
  }
  loop(padded.data(), &padded[1], &padded[2], &padded[3], lanes);
  std::memcpy(static_cast<std::byte*>(out) + done * sizes[0], padded.data(), (count - done) * sizes[0]);
}

template <class T>
HWY_INLINE Vector<T> load(const void* array, std::int64_t i) {
  return hn::LoadU(Tag<T>(), static_cast<const T*>(array) + i);
}

template <class T>
inline constexpr int size_of = sizeof(T);
template <>
inline constexpr int size_of<void> = 0;

template <class F, class R, class A, class B, class C>
HWY_FLATTEN void apply(void* out, const void* a, const void* b, const void* c, std::int64_t count) {
  std::int64_t i = 0;
  TEGULA_UNROLL(2) for (; i + lanes <= count; i += lanes) {
    R* to = static_cast<R*>(out) + i;
    if constexpr (std::is_void_v<B>) {
      hn::StoreU(F{}(load<A>(a, i)), Tag<R>(), to);
    } else if constexpr (std::is_void_v<C>) {
      hn::StoreU(F{}(load<A>(a, i), load<B>(b, i)), Tag<R>(), to);
    } else {
      hn::StoreU(F{}(load<A>(a, i), load<B>(b, i), load<C>(c, i)), Tag<R>(), to);
    }
  }
  constexpr std::array sizes{size_of<R>, size_of<A>, size_of<B>, size_of<C>};
  if (i < count) finish(&apply<F, R, A, B, C>, out, {a, b, c}, sizes, i, count);
}

/// The loop of a function from vectors of `A`, `B` and `C` to one of `R`.
template <class R, class A, class B = void, class C = void, class F>
Loop lift(F /*function*/) {
  return &apply<F, R, A, B, C>;
}

using Bool = std::uint8_t;
using Word = std::uint32_t;

template <class T>
HWY_INLINE Vector<Bool> bools(hn::Mask<Tag<T>> mask) {
  const auto ones = hn::ShiftRight<31>(hn::BitCast(Tag<Word>(), hn::VecFromMask(Tag<T>(), mask)));
  return hn::U8FromU32(ones);
}

/// `coefficients` start with the highest power's.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... coefficients) {
  Floats y = splat(first);
  ((y = hn::MulAdd(y, x, splat(coefficients))), ...);
  return y;
}

inline void horner(void* out, const void* start, const void* x, const void* horner_terms, std::int64_t count) {
  const HornerTerms terms = *static_cast<const HornerTerms*>(horner_terms);
  const Tag<float> tag;
  constexpr int ways = 4;  // Each step waits for the one before, so several vectors take turns.
  std::int64_t i = 0;
  for (; i + ways * lanes <= count; i += ways * lanes) {
    Floats sums[ways], points[ways];
    TEGULA_UNROLL(4) for (int way = 0; way < ways; ++way) {
      sums[way] = load<float>(start, i + way * lanes);
      points[way] = load<float>(x, i + way * lanes);
    }
    for (int term = 0; term < terms.count; ++term) {
      TEGULA_UNROLL(4)
      for (int way = 0; way < ways; ++way) sums[way] = hn::MulAdd(sums[way], points[way], splat(terms.values[term]));
    }
    TEGULA_UNROLL(4)
    for (int way = 0; way < ways; ++way) hn::StoreU(sums[way], tag, static_cast<float*>(out) + i + way * lanes);
  }
  for (; i < count; i += lanes) {
    Floats sum = hn::LoadN(tag, static_cast<const float*>(start) + i, count - i);
    const Floats point = hn::LoadN(tag, static_cast<const float*>(x) + i, count - i);
    for (int term = 0; term < terms.count; ++term) sum = hn::MulAdd(sum, point, splat(terms.values[term]));
    hn::StoreN(sum, tag, static_cast<float*>(out) + i, count - i);
  }
}

HWY_INLINE Floats unless_nan(Floats x, Floats y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }

// Highway's functions hold on a limited range. Its exponentials overflow properly up to the bounds here.
HWY_INLINE Floats exp(Floats x) { return unless_nan(x, hn::Exp(Tag<float>(), hn::Min(x, splat(100)))); }
HWY_INLINE Floats exp2(Floats x) { return unless_nan(x, hn::Exp2(Tag<float>(), hn::Min(x, splat(128)))); }

/// Flushes below 2^-126.5 and overflows above 2^127.5.
HWY_INLINE Floats fast_exp2(Floats x) {
  x = hn::IfThenElse(hn::Lt(x, splat(-127)), splat(-127), x);
  x = hn::IfThenElse(hn::Gt(x, splat(128)), splat(128), x);
  // Adding this rounds to an integer, and leaves that with the exponent's bias in the low bits.
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats rounded = hn::Add(x, rounder);
  const Floats power = hn::BitCast(Tag<float>(), hn::ShiftLeft<23>(hn::BitCast(Tag<Word>(), rounded)));
  const Floats fraction = hn::Sub(x, hn::Sub(rounded, rounder));
  return hn::Mul(power,
                 polynomial(fraction, 0.00132186773F, 0.00967170723F, 0.0555089306F, 0.240222379F, 0.693146856F, 1.0F));
}

HWY_INLINE Floats log(Floats x) {
  const Floats at_most_zero = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-infinity), hn::NaN(Tag<float>()));
  const Floats positive = hn::IfThenElse(hn::Eq(x, splat(infinity)), x, hn::Log(Tag<float>(), x));
  return hn::IfThenElse(hn::Gt(x, splat(0)), positive, at_most_zero);
}

/// Least-squares fits of erf(x) / x in x² below 1, and of log2(erfc(x)) in x - 1 from there to 4.
HWY_INLINE Floats erf(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats ratio = polynomial(hn::Mul(x, x), 7.88250381e-5F, -8.01886303e-4F, 5.18931368e-3F, -2.68543303e-2F,
                                  0.112835975F, -0.376126269F, 1.12837917F);
  const Floats exponent = polynomial(hn::Sub(hn::Min(size, splat(4)), splat(1)), 2.22656128e-4F, -2.47305824e-3F,
                                     1.40664861e-2F, -5.9763596e-2F, -1.21638709F, -3.80722252F, -2.66841673F);
  const Floats large = hn::CopySignToAbs(hn::Sub(splat(1), fast_exp2(exponent)), x);
  return hn::IfThenElse(hn::Ge(size, splat(1)), large, hn::Mul(x, ratio));
}

HWY_INLINE Floats minimum(Floats a, Floats b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE Floats maximum(Floats a, Floats b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }

template <class T>
Loop number_loop(ir::Opcode code) {
  using enum ir::Opcode;
  using V = Vector<T>;
  switch (code) {
    case add: return lift<T, T, T>([](V a, V b) HWY_ATTR { return hn::Add(a, b); });
    case subtract: return lift<T, T, T>([](V a, V b) HWY_ATTR { return hn::Sub(a, b); });
    case multiply: return lift<T, T, T>([](V a, V b) HWY_ATTR { return hn::Mul(a, b); });
    case equal: return lift<Bool, T, T>([](V a, V b) HWY_ATTR { return bools<T>(hn::Eq(a, b)); });
    case less: return lift<Bool, T, T>([](V a, V b) HWY_ATTR { return bools<T>(hn::Lt(a, b)); });
    case less_equal: return lift<Bool, T, T>([](V a, V b) HWY_ATTR { return bools<T>(hn::Le(a, b)); });
    default: return nullptr;
  }
}

inline Loop float_loop(ir::Opcode code) {
  using ir::Opcode;
  using T = float;
  using V = Floats;
  switch (code) {
    case Opcode::negate:
      return lift<T, T>([](V a) HWY_ATTR { return hn::Neg(a); });
      // Emulated rounding drops the sign of zero.
    case Opcode::floor: return lift<T, T>([](V a) HWY_ATTR { return hn::CopySign(hn::Floor(a), a); });
    case Opcode::ceil: return lift<T, T>([](V a) HWY_ATTR { return hn::CopySign(hn::Ceil(a), a); });
    case Opcode::round: return lift<T, T>([](V a) HWY_ATTR { return hn::CopySign(hn::Round(a), a); });
    case Opcode::trunc: return lift<T, T>([](V a) HWY_ATTR { return hn::Trunc(a); });
    case Opcode::sqrt: return lift<T, T>([](V a) HWY_ATTR { return hn::Sqrt(a); });
    case Opcode::rsqrt: return lift<T, T>([](V a) HWY_ATTR { return hn::Div(splat(1), hn::Sqrt(a)); });
    case Opcode::exp: return lift<T, T>([](V a) HWY_ATTR { return exp(a); });
    case Opcode::exp2: return lift<T, T>([](V a) HWY_ATTR { return exp2(a); });
    case Opcode::fast_exp2: return lift<T, T>([](V a) HWY_ATTR { return fast_exp2(a); });
    case Opcode::log: return lift<T, T>([](V a) HWY_ATTR { return log(a); });
    case Opcode::tanh: return lift<T, T>([](V a) HWY_ATTR { return unless_nan(a, hn::Tanh(Tag<T>(), a)); });
    case Opcode::erf: return lift<T, T>([](V a) HWY_ATTR { return erf(a); });
    case Opcode::divide: return lift<T, T, T>([](V a, V b) HWY_ATTR { return hn::Div(a, b); });
    case Opcode::minimum: return lift<T, T, T>([](V a, V b) HWY_ATTR { return minimum(a, b); });
    case Opcode::maximum: return lift<T, T, T>([](V a, V b) HWY_ATTR { return maximum(a, b); });
    case Opcode::fma: return lift<T, T, T, T>([](V a, V b, V c) HWY_ATTR { return hn::MulAdd(a, b, c); });
    default: return number_loop<T>(code);
  }
}

/// Random numbers are made of these.
inline Loop word_loop(ir::Opcode code) {
  using enum ir::Opcode;
  using T = Word;
  using V = Vector<T>;
  static constexpr auto within = [](V count, V shifted) HWY_ATTR {
    return hn::IfThenElseZero(hn::Lt(count, hn::Set(Tag<T>(), 32)), shifted);
  };
  switch (code) {
    case bit_and: return lift<T, T, T>([](V a, V b) HWY_ATTR { return hn::And(a, b); });
    case bit_or: return lift<T, T, T>([](V a, V b) HWY_ATTR { return hn::Or(a, b); });
    case bit_xor: return lift<T, T, T>([](V a, V b) HWY_ATTR { return hn::Xor(a, b); });
    case shift_left: return lift<T, T, T>([](V a, V b) HWY_ATTR { return within(b, hn::Shl(a, b)); });
    case shift_right: return lift<T, T, T>([](V a, V b) HWY_ATTR { return within(b, hn::Shr(a, b)); });
    default: return number_loop<T>(code);
  }
}

template <class D, class Halves>
HWY_INLINE hn::Vec<D> promote(D tag, Halves halves) {
  const auto wide = hn::PromoteTo(tag, halves);
  constexpr bool in_hardware = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);
  if constexpr (in_hardware || std::is_same_v<hn::TFromV<Halves>, hwy::bfloat16_t>) return wide;
  // Highway's emulation reads the exponent of infinities and NaNs as an ordinary one.
  return hn::IfThenElse(hn::Ge(hn::Abs(wide), hn::Set(tag, 0x1p16F)), hn::Or(wide, hn::Inf(tag)), wide);
}

template <class Half>
Loop half_loop(bool widening) {
  if (widening) return lift<float, Half>([](Vector<Half> a) HWY_ATTR { return promote(Tag<float>(), a); });
  return lift<Half, float>([](Floats a) HWY_ATTR { return hn::DemoteTo(Tag<Half>(), a); });
}

/// By way of a float16 whose exponent keeps the code's bias.
template <Dtype dtype>
HWY_INLINE Floats decode_float8(Vector<std::uint8_t> codes) {
  constexpr Tag<std::uint16_t> tag;
  auto bits = hn::ShiftLeft<8>(hn::PromoteTo(tag, codes));
  if constexpr (dtype == float8_e4m3fn) {
    const auto magnitude = hn::And(hn::ShiftRight<1>(bits), hn::Set(tag, 0x3f80));
    // Only a NaN carries into the exponent's fifth bit.
    const auto nan = hn::And(hn::Add(magnitude, hn::Set(tag, 0x80)), hn::Set(tag, 0x4000));
    bits = hn::Or3(hn::And(bits, hn::Set(tag, 0x8000)), magnitude, nan);
  }
  const Floats wide = promote(Tag<float>(), hn::BitCast(Tag<hwy::float16_t>(), bits));
  return dtype == float8_e4m3fn ? hn::Mul(wide, splat(256)) : wide;
}

template <Dtype dtype>
HWY_INLINE Vector<std::uint8_t> encode_float8(Floats x) {
  constexpr FloatFormat format = FloatFormat::of(dtype);
  constexpr int dropped = 23 - format.fraction_bits;
  constexpr Tag<std::int32_t> tag;
  const auto size = hn::BitCast(tag, hn::Abs(x));
  // Adding a power of two whose last digit is worth the code's rounds to even, and leaves the significand there.
  const auto exponent = hn::Clamp(hn::ShiftRight<23>(size), hn::Set(tag, 128 - format.bias), hn::Set(tag, 127 + 16));
  const auto rounder = hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(tag, dropped)));
  const auto significand = hn::Sub(hn::BitCast(tag, hn::Add(hn::Abs(x), hn::BitCast(Tag<float>(), rounder))), rounder);
  const auto field = hn::ShiftLeft<format.fraction_bits>(hn::Sub(exponent, hn::Set(tag, 128 - format.bias)));
  const auto magnitude = hn::Min(hn::Add(field, significand), hn::Set(tag, format.overflow));
  const auto code = hn::OrAnd(magnitude, hn::ShiftRight<24>(hn::BitCast(tag, x)), hn::Set(tag, format.sign));
  const auto is_nan = hn::RebindMask(tag, hn::IsNaN(x));
  return hn::U8FromU32(hn::BitCast(Tag<Word>(), hn::IfThenElse(is_nan, hn::Set(tag, format.nan()), code)));
}

template <Dtype dtype>
Loop float8_loop(bool widening) {
  if (widening)
    return lift<float, std::uint8_t>([](Vector<std::uint8_t> a) HWY_ATTR { return decode_float8<dtype>(a); });
  return lift<std::uint8_t, float>([](Floats a) HWY_ATTR { return encode_float8<dtype>(a); });
}

inline void repeat_word(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  const Word word = *static_cast<const Word*>(a);
  auto* words = static_cast<Word*>(out);
  std::int64_t i = 0;
  TEGULA_UNROLL(4)
  for (; i + lanes <= count; i += lanes) hn::StoreU(hn::Set(Tag<Word>(), word), Tag<Word>(), words + i);
  for (; i < count; ++i) words[i] = word;
}

/// For elements of 64 bits, whose vectors have half the lanes. A function of one operand gets it twice.
template <class F, class R, class A, bool binary>
HWY_FLATTEN void apply_wide(void* out, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  constexpr hn::Rebind<A, hn::ScalableTag<double>> from;
  constexpr hn::Rebind<R, decltype(from)> to;
  constexpr std::int64_t step = hn::MaxLanes(from);
  const auto* left = static_cast<const A*>(a);
  const auto* right = static_cast<const A*>(binary ? b : a);
  std::int64_t i = 0;
  TEGULA_UNROLL(2) for (; i + step <= count; i += step) {
    hn::StoreU(F{}(to, hn::LoadU(from, left + i), hn::LoadU(from, right + i)), to, static_cast<R*>(out) + i);
  }
  const auto rest = static_cast<std::size_t>(count - i);
  if (rest == 0) return;
  hn::StoreN(F{}(to, hn::LoadN(from, left + i, rest), hn::LoadN(from, right + i, rest)), to, static_cast<R*>(out) + i,
             rest);
}

template <class R, class A, class F>
Loop lift_wide(F /*function*/) {
  return &apply_wide<F, R, A, std::is_same_v<R, A>>;
}

inline void add_widened(void* out, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  constexpr hn::ScalableTag<double> wide;
  constexpr hn::Rebind<float, decltype(wide)> narrow;
  constexpr std::int64_t step = hn::MaxLanes(wide);
  auto* sums = static_cast<double*>(out);
  const auto* left = static_cast<const double*>(a);
  const auto* right = static_cast<const float*>(b);
  std::int64_t i = 0;
  TEGULA_UNROLL(2) for (; i + step <= count; i += step) {
    hn::StoreU(hn::Add(hn::LoadU(wide, left + i), hn::PromoteTo(wide, hn::LoadU(narrow, right + i))), wide, sums + i);
  }
  for (; i < count; ++i) sums[i] = left[i] + right[i];
}

/// Indices are narrowed with these, and long sums widened.
inline Loop wide_loop(ir::Opcode code, Dtype from, Dtype to) {
  using Long = std::int64_t;
  if (code == ir::Opcode::cast && from == float32 && to == float64)
    return lift_wide<double, float>([](auto tag, auto a, auto) HWY_ATTR { return hn::PromoteTo(tag, a); });
  if (code == ir::Opcode::cast && from == float64 && to == float32)
    return lift_wide<float, double>([](auto tag, auto a, auto) HWY_ATTR { return hn::DemoteTo(tag, a); });
  if (code == ir::Opcode::add && from == float32 && to == float64) return &add_widened;
  if (code == ir::Opcode::add && from == float64)
    return lift_wide<double, double>([](auto, auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
  if (from != int64) return nullptr;
  if (code == ir::Opcode::minimum)
    return lift_wide<Long, Long>([](auto, auto a, auto b) HWY_ATTR { return hn::Min(a, b); });
  if (code == ir::Opcode::maximum)
    return lift_wide<Long, Long>([](auto, auto a, auto b) HWY_ATTR { return hn::Max(a, b); });
  if (code != ir::Opcode::cast || to != int32) return nullptr;
  return lift_wide<Word, std::uint64_t>([](auto tag, auto a, auto) HWY_ATTR { return hn::TruncateTo(tag, a); });
}

inline Loop vector_loop(ir::Opcode code, Dtype from, Dtype to) {
  if (const Loop wide = wide_loop(code, from, to)) return wide;
  if (code == ir::Opcode::broadcast) return itemsize(from) == sizeof(Word) ? &repeat_word : nullptr;
  if (code == ir::Opcode::cast) {
    if (from != float32 && to != float32) return nullptr;
    if (from == float16 || to == float16) return half_loop<hwy::float16_t>(to == float32);
    if (from == bfloat16 || to == bfloat16) return half_loop<hwy::bfloat16_t>(to == float32);
    if (from == float8_e4m3fn || to == float8_e4m3fn) return float8_loop<float8_e4m3fn>(to == float32);
    if (from == float8_e5m2 || to == float8_e5m2) return float8_loop<float8_e5m2>(to == float32);
    return nullptr;
  }
  if (code == ir::Opcode::bitcast && itemsize(from) == sizeof(Word))
    return lift<Word, Word>([](Vector<Word> a) HWY_ATTR { return a; });
  if (code == ir::Opcode::select && itemsize(from) == sizeof(Word)) {
    return lift<Word, Bool, Word, Word>([](Vector<Bool> condition, Vector<Word> a, Vector<Word> b) HWY_ATTR {
      return hn::IfThenElse(hn::Eq(hn::PromoteTo(Tag<Word>(), condition), hn::Zero(Tag<Word>())), b, a);
    });
  }
  if (from == float32) return float_loop(code);
  if (from == uint32) return word_loop(code);
  return from == int32 ? number_loop<std::int32_t>(code) : nullptr;
}

/// `Rule` has an `identity`, and combines two vectors. Long rows go by halves, so that a sum's error grows with log n.
template <class Rule>
Floats fold_lanes(const float* row, std::int64_t count) {
  constexpr std::int64_t stride = 4 * lanes;
  if (count > 128 * stride) {
    const std::int64_t half = count / (2 * stride) * stride;
    const Floats first = fold_lanes<Rule>(row, half);  // As an argument it may come second, and defeat prefetching.
    return Rule::combine(first, fold_lanes<Rule>(row + half, count - half));
  }
  const Floats identity = splat(Rule::identity);
  Floats a = identity, b = identity, c = identity, d = identity;
  // The prefetcher follows one stream in each page, so quarters that fill pages of their own are read side by side.
  const std::int64_t steps = count / stride;
  const std::int64_t apart = steps >= 64 ? steps * lanes : lanes, forward = steps >= 64 ? lanes : stride;
  for (std::int64_t first = 0; first < steps * forward; first += forward) {
    a = Rule::combine(a, load<float>(row, first));
    b = Rule::combine(b, load<float>(row, first + apart));
    c = Rule::combine(c, load<float>(row, first + 2 * apart));
    d = Rule::combine(d, load<float>(row, first + 3 * apart));
  }
  std::int64_t i = steps * stride;
  for (; i + lanes <= count; i += lanes) a = Rule::combine(a, load<float>(row, i));
  if (i < count) b = Rule::combine(b, hn::LoadNOr(identity, Tag<float>(), row + i, count - i));
  return Rule::combine(Rule::combine(a, b), Rule::combine(c, d));
}

struct Sum {
  static constexpr float identity = -0.0F;
  static HWY_INLINE Floats combine(Floats a, Floats b) { return hn::Add(a, b); }
  static float fold(const float* row, std::int64_t count) {
    return hn::ReduceSum(Tag<float>(), fold_lanes<Sum>(row, count));
  }
};

template <bool greatest>
struct Extreme {
  static constexpr float identity = greatest ? -infinity : infinity;
  static HWY_INLINE Floats combine(Floats a, Floats b) { return greatest ? maximum(a, b) : minimum(a, b); }
  static float fold(const float* row, std::int64_t count) {
    const Floats best = fold_lanes<Extreme>(row, count);
    if (!hn::AllFalse(Tag<float>(), hn::IsNaN(best))) return std::numeric_limits<float>::quiet_NaN();
    return greatest ? hn::ReduceMax(Tag<float>(), best) : hn::ReduceMin(Tag<float>(), best);
  }
};

inline Fold vector_fold(ir::Opcode code) {
  if (code == ir::Opcode::add) return &Sum::fold;
  if (code == ir::Opcode::maximum) return &Extreme<true>::fold;
  return code == ir::Opcode::minimum ? &Extreme<false>::fold : nullptr;
}

}  // namespace tegula::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
