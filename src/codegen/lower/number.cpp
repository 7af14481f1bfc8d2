#include "codegen/lower/number.h"

namespace tegula::codegen::maths {

Number apply(ir::Opcode opcode, Number x) { return {x.out, x.out->compute(opcode, {x.reg})}; }

Number apply(ir::Opcode opcode, const Term& a, const Term& b) {
  const Number left = a.beside(b);
  // Only the count of a shift may have another dtype.
  return {left.out, left.out->compute(opcode, {left.reg, b.beside(a).cast(left.dtype()).reg})};
}

Number select(Number condition, const Term& if_true, const Term& if_false) {
  const Number first = if_true.beside(if_false);
  return {first.out, first.out->select(condition.reg, first.reg, if_false.beside(if_true).reg)};
}

Number fence(Number x) { return {x.out, x.out->value({Kind::fence, {x.reg}}, x.dtype())}; }

Format::Format(Dtype dtype)
    : real(dtype),
      word(dtype == float64 ? uint64 : uint32),
      signed_word(dtype == float64 ? int64 : int32),
      width(8 * itemsize(dtype)),
      fraction_bits(dtype == float64 ? 52 : 23),
      bias(dtype == float64 ? 1023 : 127),
      sign(std::uint64_t{1} << (width - 1)),
      infinity(sign - (std::uint64_t{1} << fraction_bits)),
      one(static_cast<std::uint64_t>(bias) << fraction_bits),
      nan(infinity | infinity >> 1) {}

Number bits(Number x) { return x.bitcast(Format(x.dtype()).word); }
Number magnitude(Number x) { return bits(x) & (Format(x.dtype()).sign - 1); }
Number is_nan(Number x) { return magnitude(x) > Format(x.dtype()).infinity; }
Number is_finite(Number x) { return magnitude(x) < Format(x.dtype()).infinity; }
Number is_negative(Number x) { return bits(x) >= Format(x.dtype()).sign; }

Number replace(Number x, const Term& bits, Number condition) {
  return select(condition, bits, maths::bits(x)).bitcast(x.dtype());
}

Number nan_if(Number x, Number condition) { return replace(x, Format(x.dtype()).nan, condition); }

Number copy_sign(Number x, Number like) {
  return (magnitude(x) | (bits(like) & Format(x.dtype()).sign)).bitcast(x.dtype());
}

Number exponent(Number x) {
  const Format format(x.dtype());
  return max((magnitude(x) >> format.fraction_bits).cast(int32), 1) - format.bias;
}

Number significand(Number x) {
  const Format format(x.dtype());
  return magnitude(x) - ((exponent(x) + (format.bias - 1)).cast(format.word) << format.fraction_bits);
}

Number power_of_two(Number n, Dtype dtype) {
  const Format format(dtype);
  return ((n + format.bias).cast(format.word) << format.fraction_bits).bitcast(dtype);
}

Number scale(Number x, Number n) {
  return fence(x * power_of_two(n >> 1, x.dtype())) * power_of_two(n - (n >> 1), x.dtype());
}

}  // namespace tegula::codegen::maths
