// Formulas in the thread IR, written with C++'s operators, and the parts of a float.
#pragma once

#include <optional>

#include "codegen/lower/emitter.h"

namespace tegula::codegen::maths {

struct Number {
  Emitter* out = nullptr;
  Reg reg;

  Dtype dtype() const { return out->dtype(reg); }
  Number constant(Scalar value) const { return {out, out->constant(value, dtype())}; }
  Number cast(Dtype to) const { return {out, out->cast(reg, to)}; }
  Number bitcast(Dtype to) const { return {out, out->bitcast(reg, to)}; }
};

/// A number, or a constant that takes the dtype of the number that it meets.
class Term {
 public:
  Term(Number number) : number_(number) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Term(T constant) : constant_(constant) {}

  Number beside(const Term& other) const { return constant_ ? other.number_.constant(*constant_) : number_; }

 private:
  Number number_;
  std::optional<Scalar> constant_;
};

Number apply(ir::Opcode opcode, Number x);
Number apply(ir::Opcode opcode, const Term& a, const Term& b);
Number select(Number condition, const Term& if_true, const Term& if_false);
/// Makes `x` be computed as written, and rounded. Drivers take arithmetic to be associative.
Number fence(Number x);

inline Number operator-(Number x) { return apply(ir::Opcode::negate, x); }
inline Number operator!(Number x) { return apply(ir::Opcode::bit_not, x); }
inline Number operator+(const Term& a, const Term& b) { return apply(ir::Opcode::add, a, b); }
inline Number operator-(const Term& a, const Term& b) { return apply(ir::Opcode::subtract, a, b); }
inline Number operator*(const Term& a, const Term& b) { return apply(ir::Opcode::multiply, a, b); }
inline Number operator/(const Term& a, const Term& b) { return apply(ir::Opcode::divide, a, b); }
inline Number operator%(const Term& a, const Term& b) { return apply(ir::Opcode::remainder, a, b); }
inline Number operator&(const Term& a, const Term& b) { return apply(ir::Opcode::bit_and, a, b); }
inline Number operator|(const Term& a, const Term& b) { return apply(ir::Opcode::bit_or, a, b); }
inline Number operator^(const Term& a, const Term& b) { return apply(ir::Opcode::bit_xor, a, b); }
inline Number operator<<(const Term& a, const Term& b) { return apply(ir::Opcode::shift_left, a, b); }
inline Number operator>>(const Term& a, const Term& b) { return apply(ir::Opcode::shift_right, a, b); }
inline Number operator==(const Term& a, const Term& b) { return apply(ir::Opcode::equal, a, b); }
inline Number operator!=(const Term& a, const Term& b) { return apply(ir::Opcode::not_equal, a, b); }
inline Number operator<(const Term& a, const Term& b) { return apply(ir::Opcode::less, a, b); }
inline Number operator<=(const Term& a, const Term& b) { return apply(ir::Opcode::less_equal, a, b); }
inline Number operator>(const Term& a, const Term& b) { return b < a; }
inline Number operator>=(const Term& a, const Term& b) { return b <= a; }
inline Number min(const Term& a, const Term& b) { return apply(ir::Opcode::minimum, a, b); }
inline Number max(const Term& a, const Term& b) { return apply(ir::Opcode::maximum, a, b); }
inline Number abs(Number x) { return apply(ir::Opcode::abs, x); }
inline Number floor(Number x) { return apply(ir::Opcode::floor, x); }
inline Number round(Number x) { return apply(ir::Opcode::round, x); }

class Variable {
 public:
  explicit Variable(Number initial) : out_(initial.out), reg_(out_->variable(initial.reg)) {}

  Number read() const { return {out_, out_->read(reg_)}; }
  void assign(Number value) const { out_->assign(reg_, value.reg); }

 private:
  Emitter* out_;
  Reg reg_;
};

/// The encoding of float32 or float64.
struct Format {
  explicit Format(Dtype dtype);

  Dtype real, word, signed_word;
  int width, fraction_bits, bias;
  std::uint64_t sign, infinity, one, nan;
};

// A driver may assume that there are no NaNs or infinities, so these find and place special values by their bits.
Number bits(Number x);
Number magnitude(Number x);
Number is_nan(Number x);
Number is_finite(Number x);
Number is_negative(Number x);
Number replace(Number x, const Term& bits, Number condition);
Number nan_if(Number x, Number condition);
Number copy_sign(Number x, Number like);

/// `|x|` is `significand * 2^(exponent - fraction_bits)`. Exponents are int32.
Number exponent(Number x);
Number significand(Number x);
Number power_of_two(Number n, Dtype dtype);
/// `x * 2^n`, for `n` up to twice the largest exponent.
Number scale(Number x, Number n);

}  // namespace tegula::codegen::maths
