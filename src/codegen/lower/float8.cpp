#include "codegen/lower/float8.h"

#include <cmath>

#include "core/bits.h"
#include "core/float_format.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

/// The codes in the low (0) or high (1) half of `word` as two float16, whose exponents still have the codes' bias.
Reg as_float16_pair(Emitter& out, Reg word, int half, Dtype dtype) {
  const Reg codes = out.compute(Opcode::shift_right, word, 16 * half);
  const Reg low = out.compute(Opcode::bit_and, out.compute(Opcode::shift_left, codes, 8), 0xff00);
  const Reg high = out.compute(Opcode::bit_and, out.compute(Opcode::shift_left, codes, 16), 0xff000000);
  const Reg pair = out.compute(Opcode::bit_or, {low, high});
  if (dtype == float8_e5m2) return pair;
  const Reg magnitudes = out.compute(Opcode::bit_and, out.compute(Opcode::shift_right, pair, 1), 0x3f803f80);
  // Only a NaN carries into the exponent's fifth bit.
  const Reg nans = out.compute(Opcode::bit_and, out.compute(Opcode::add, magnitudes, 0x00800080), 0x40004000);
  const Reg signs = out.compute(Opcode::bit_and, pair, 0x80008000);
  return out.compute(Opcode::bit_or, {signs, out.compute(Opcode::bit_or, {magnitudes, nans})});
}

Reg encode_by_instruction(Emitter& out, Reg value, Dtype dtype) {
  const FloatFormat format = FloatFormat::of(dtype);
  const auto number = [&](std::uint32_t code) { return from_bits(code, dtype).to<float>(); };
  const float largest = number(format.overflow - 1);
  const float tie = largest + (largest - number(format.overflow - 2)) / 2;
  // The instruction saturates, one code short of overflow. A tie goes to whichever of the two is even.
  const Reg overflows = out.compute(format.overflow % 2 == 0 ? Opcode::less_equal : Opcode::less,
                                    {out.constant(tie, float32), out.compute(Opcode::abs, {value})});
  const Reg saturated = out.value({.kind = Kind::narrow_to_float8, .arguments = {value}, .format = dtype}, uint32);
  return out.select(overflows, out.compute(Opcode::add, saturated, 1), saturated);
}

Reg encode_by_arithmetic(Emitter& out, Reg value, Dtype dtype) {
  const FloatFormat format = FloatFormat::of(dtype);
  const int dropped = 23 - format.fraction_bits;
  const Reg bits = out.bitcast(value, uint32);
  const Reg size = out.compute(Opcode::bit_and, bits, 0x7fffffff);
  const auto is_below = [&](std::int64_t bound) { return out.compute(Opcode::less, size, bound); };

  const Reg odd = out.compute(Opcode::bit_and, out.compute(Opcode::shift_right, size, dropped), 1);
  const Reg rebiased = out.compute(Opcode::subtract, size, (127 - format.bias) << 23);
  const Reg rounded = out.compute(Opcode::add, out.add(rebiased, odd), (1 << (dropped - 1)) - 1);
  const Reg normal = out.compute(Opcode::minimum, out.compute(Opcode::shift_right, rounded, dropped), format.overflow);

  const double steps_in_one = std::ldexp(1, format.bias - 1 + format.fraction_bits);
  const Reg steps = out.compute(Opcode::multiply, out.bitcast(size, float32), steps_in_one);
  const Reg subnormal = out.cast(out.compute(Opcode::round, {steps}), uint32);

  const Reg sign = out.compute(Opcode::bit_and, out.compute(Opcode::shift_right, bits, 24), format.sign);
  const Reg magnitude = out.select(is_below((128 - format.bias) << 23), subnormal, normal);
  return out.select(is_below(0x7f800001), out.compute(Opcode::bit_or, {sign, magnitude}),
                    out.constant(format.nan(), uint32));
}

}  // namespace

Reg decode_float8(Emitter& out, Reg word, int index, Dtype dtype) {
  if (const auto known = out.bits(word)) return out.constant(from_bits(*known >> (8 * index) & 0xff, dtype), float32);
  const auto element_of = [&](Reg pair) {
    return out.value({.kind = Kind::unpack,
                      .arguments = {pair},
                      .immediate = index % 2,
                      .opcode = Opcode::bitcast,
                      .format = float16},
                     float32);
  };
  if (out.target().converts_float8) {
    return element_of(
        out.value({.kind = Kind::widen_float8, .arguments = {word}, .immediate = index / 2, .format = dtype}, uint32));
  }
  const Reg element = element_of(as_float16_pair(out, word, index / 2, dtype));
  const int scale = 1 << (FloatFormat::of(float16).bias - FloatFormat::of(dtype).bias);
  return scale == 1 ? element : out.compute(Opcode::multiply, element, scale);
}

Reg encode_float8(Emitter& out, Reg value, Dtype dtype) {
  if (const auto known = out.bits(value)) return out.constant(to_bits(from_bits(*known, float32), dtype), uint32);
  return out.target().converts_float8 ? encode_by_instruction(out, value, dtype)
                                      : encode_by_arithmetic(out, value, dtype);
}

}  // namespace tegula::codegen
