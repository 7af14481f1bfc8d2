#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/bits.h"
#include "lang/arguments.h"

namespace tegula::lang {
namespace {

/// What an operation does with operands of a dtype that it is not defined on.
enum class Domain : std::uint8_t {
  any,
  numbers,   ///< Bools become int32.
  floats,    ///< The rest become the kernel's float dtype.
  bits,      ///< Floats are refused.
  integers,  ///< Bools become int32, and floats are refused.
};

/// Whether rounding `operand` to the narrow float `dtype` may change it, as it makes 65536 infinite and 1e-8 zero.
bool loses_digits(const Recorder::Content& operand, Dtype dtype) {
  const std::optional<Scalar>& number = operand.number;
  return number &&
         (operand.value != Value{} || from_bits(to_bits(*number, dtype), dtype).to<double>() != number->to<double>());
}

Tile apply_to(Recorder& recorder, Opcode code, Domain domain, std::span<const Recorder::Content> operands) {
  const char* name = to_string(code).data();
  const bool selects = code == Opcode::select;
  Dtype dtype = common_dtype(recorder, name, operands.subspan(selects ? 1 : 0));
  if (domain == Domain::bits || domain == Domain::integers) {
    recorder.require(!is_floating(dtype), name, ": needs integers, not ", dtype);
  }
  if (domain == Domain::floats && !is_floating(dtype)) dtype = recorder.float_dtype();
  if ((domain == Domain::numbers || domain == Domain::integers) && dtype == bool_) dtype = int32;

  const Dtype result = is_comparison(code) || code == Opcode::is_nan ? bool_ : dtype;
  const bool is_arithmetic = (code >= Opcode::add && code <= Opcode::power) || code == Opcode::fma;
  // FP8 would round most thresholds, and make NaN of large ones.
  const bool widens = (is_float8(dtype) ? !selects : is_arithmetic && is_half(dtype)) &&
                      std::ranges::any_of(operands, [&](const auto& operand) { return loses_digits(operand, dtype); });
  if (widens) dtype = float32;

  Shape shape;
  for (const auto& operand : operands) shape = common_shape(recorder, name, shape, recorder.shape(operand));
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const auto& operand : operands) {
    values.push_back(
        recorder.broadcast(recorder.exact_value(operand, selects && values.empty() ? bool_ : dtype), shape));
  }
  const Value value =
      recorder.emit(code, std::move(values), {widens && result != bool_ ? dtype : result, std::move(shape)});
  return widens ? astype(recorder.tile(value), result) : recorder.result(value, code, dtype, operands);
}

Tile apply(Opcode code, Domain domain, const auto&... operands) {
  Recorder& recorder = Recorder::current();
  return apply_to(recorder, code, domain, std::array{recorder.read(operands)...});
}

Dtype meeting_dtype(const char* name, const auto&... operands) {
  Recorder& recorder = Recorder::current();
  return common_dtype(recorder, name, std::array{recorder.read(operands)...});
}

Tile to_whole(Opcode code, const Tile& x) { return is_floating(x.dtype()) ? apply(code, Domain::floats, x) : x; }

bool is_number(const Tile& x) { return Recorder::current().read(x).is_number(); }

/// As `astype` to bool, but a number stays one.
Tile truth(const Tile& x) { return x.dtype() == bool_ ? x : is_number(x) ? x != 0 : astype(x, bool_); }

/// An integer tile and a float number compare exactly, although no float dtype may hold the integers.
Tile compare(Opcode code, Domain domain, const Tile& x, const Tile& y) {
  const bool number_first = is_number(x);
  const Tile& tile = number_first ? y : x;
  const Tile& number = number_first ? x : y;
  if (!is_integer(tile.dtype()) || !is_floating(number.dtype()) || is_number(tile) || !is_number(number)) {
    return apply(code, domain, x, y);
  }
  const auto in_order = [&](const Tile& own, const Tile& other) {
    return number_first ? apply(code, domain, other, own) : apply(code, domain, own, other);
  };
  // Only the integer nearest to the number, on the side of 0, compares otherwise with it than with that integer.
  const Dtype dtype = tile.dtype();
  const Tile nearest = astype(number, dtype);
  const auto most = highest(dtype).to<double>();
  const Tile nearest_float = minimum(maximum(trunc(number), lowest(dtype).to<double>()),
                                     itemsize(dtype) == 8 ? std::nextafter(most, 0) : most);
  return where(tile == nearest || isnan(number), in_order(nearest_float, number), in_order(tile, nearest));
}

/// A division whose quotient rounds down, made of the one that truncates.
struct FlooredDivision {
  FlooredDivision(const char* name, const Tile& dividend, const Tile& divisor)
      : dtype(meeting_dtype(name, dividend, divisor)),
        x(is_narrow_float(dtype) ? astype(dividend, float32) : dividend),
        y(is_narrow_float(dtype) ? astype(divisor, float32) : divisor),
        rest(x % y),
        signs_differ(is_unsigned_integer(dtype) ? Tile(false) : rest != 0 && (rest < 0) != (y < 0)) {}

  Tile rounded(const Tile& result) const { return is_narrow_float(dtype) ? astype(result, dtype) : result; }

  Dtype dtype;
  Tile x, y, rest, signs_differ;
};

}  // namespace

Tile astype(const Tile& x, Dtype dtype) {
  Recorder& recorder = Recorder::current();
  return recorder.tile(recorder.rounded_value(x, dtype));
}

Tile bitcast(const Tile& x, Dtype dtype) {
  Recorder& recorder = Recorder::current();
  const Value value = recorder.value(x);
  const Type from = recorder.type(value);
  if (from.dtype == dtype) return recorder.tile(value);
  recorder.require(itemsize(from.dtype) == itemsize(dtype) && from.dtype != bool_ && dtype != bool_,
                   "bitcast: needs numbers of one size, not ", from.dtype, " and ", dtype);
  return recorder.tile(recorder.emit(Opcode::bitcast, {value}, {dtype, from.shape}));
}

Tile where(const Tile& condition, const Tile& x, const Tile& y) {
  Recorder::current().require(condition.dtype() == bool_, "where: the condition must be a bool, not ",
                              condition.dtype());
  return apply(Opcode::select, Domain::any, condition, x, y);
}

Tile operator-(const Tile& x) { return apply(Opcode::negate, Domain::numbers, x); }
Tile operator~(const Tile& x) { return apply(Opcode::bit_not, Domain::bits, x); }
Tile operator!(const Tile& x) { return ~truth(x); }
Tile operator+(const Tile& x, const Tile& y) { return apply(Opcode::add, Domain::numbers, x, y); }
Tile operator-(const Tile& x, const Tile& y) { return apply(Opcode::subtract, Domain::numbers, x, y); }
Tile operator*(const Tile& x, const Tile& y) { return apply(Opcode::multiply, Domain::numbers, x, y); }
Tile operator/(const Tile& x, const Tile& y) { return apply(Opcode::divide, Domain::numbers, x, y); }
Tile operator%(const Tile& x, const Tile& y) { return apply(Opcode::remainder, Domain::numbers, x, y); }
Tile operator&(const Tile& x, const Tile& y) { return apply(Opcode::bit_and, Domain::bits, x, y); }
Tile operator|(const Tile& x, const Tile& y) { return apply(Opcode::bit_or, Domain::bits, x, y); }
Tile operator^(const Tile& x, const Tile& y) { return apply(Opcode::bit_xor, Domain::bits, x, y); }
Tile operator<<(const Tile& x, const Tile& y) { return apply(Opcode::shift_left, Domain::integers, x, y); }
Tile operator>>(const Tile& x, const Tile& y) { return apply(Opcode::shift_right, Domain::integers, x, y); }
Tile operator==(const Tile& x, const Tile& y) { return compare(Opcode::equal, Domain::any, x, y); }
Tile operator!=(const Tile& x, const Tile& y) { return compare(Opcode::not_equal, Domain::any, x, y); }
Tile operator<(const Tile& x, const Tile& y) { return compare(Opcode::less, Domain::numbers, x, y); }
Tile operator<=(const Tile& x, const Tile& y) { return compare(Opcode::less_equal, Domain::numbers, x, y); }
Tile operator>(const Tile& x, const Tile& y) { return y < x; }
Tile operator>=(const Tile& x, const Tile& y) { return y <= x; }
Tile operator&&(const Tile& x, const Tile& y) { return apply(Opcode::bit_and, Domain::bits, truth(x), truth(y)); }
Tile operator||(const Tile& x, const Tile& y) { return apply(Opcode::bit_or, Domain::bits, truth(x), truth(y)); }

Tile abs(const Tile& x) { return x.dtype() == bool_ ? x : apply(Opcode::abs, Domain::numbers, x); }
Tile floor(const Tile& x) { return to_whole(Opcode::floor, x); }
Tile ceil(const Tile& x) { return to_whole(Opcode::ceil, x); }
Tile round(const Tile& x) { return to_whole(Opcode::round, x); }
Tile trunc(const Tile& x) { return to_whole(Opcode::trunc, x); }
Tile sqrt(const Tile& x) { return apply(Opcode::sqrt, Domain::floats, x); }
Tile rsqrt(const Tile& x) { return apply(Opcode::rsqrt, Domain::floats, x); }
Tile exp(const Tile& x) { return apply(Opcode::exp, Domain::floats, x); }
Tile exp2(const Tile& x) { return apply(Opcode::exp2, Domain::floats, x); }
Tile fast_exp2(const Tile& x) { return apply(Opcode::fast_exp2, Domain::floats, x); }
Tile expm1(const Tile& x) { return apply(Opcode::expm1, Domain::floats, x); }
Tile log(const Tile& x) { return apply(Opcode::log, Domain::floats, x); }
Tile log2(const Tile& x) { return apply(Opcode::log2, Domain::floats, x); }
Tile log1p(const Tile& x) { return apply(Opcode::log1p, Domain::floats, x); }
Tile sin(const Tile& x) { return apply(Opcode::sin, Domain::floats, x); }
Tile cos(const Tile& x) { return apply(Opcode::cos, Domain::floats, x); }
Tile tanh(const Tile& x) { return apply(Opcode::tanh, Domain::floats, x); }
Tile erf(const Tile& x) { return apply(Opcode::erf, Domain::floats, x); }
Tile isnan(const Tile& x) { return apply(Opcode::is_nan, Domain::floats, x); }
Tile isinf(const Tile& x) { return abs(x) == std::numeric_limits<double>::infinity(); }
Tile isfinite(const Tile& x) { return abs(x) < std::numeric_limits<double>::infinity(); }

Tile pow(const Tile& x, const Tile& y) {
  const Dtype dtype = meeting_dtype("pow", x, y);
  if (!is_integer(dtype)) return apply(Opcode::power, Domain::floats, x, y);
  // By squaring, since a float would lose digits.
  const Tile one = astype(1, dtype);
  const Tile base = x * one;
  const Tile exponent = y * one;
  Tile result = one;
  Tile square = base;
  for (int bit = 0; bit < 8 * itemsize(dtype) - (is_signed_integer(dtype) ? 1 : 0); ++bit) {
    result = where(((exponent >> bit) & 1) != 0, result * square, result);
    square = square * square;
  }
  if (is_signed_integer(dtype)) result = where(exponent < 0 && abs(base) != 1, 0, result);
  Recorder& recorder = Recorder::current();
  return recorder.result(recorder.value(result), Opcode::power, dtype, std::array{recorder.read(x), recorder.read(y)});
}

Tile minimum(const Tile& x, const Tile& y) {
  return apply(meeting_dtype("minimum", x, y) == bool_ ? Opcode::bit_and : Opcode::minimum, Domain::any, x, y);
}

Tile maximum(const Tile& x, const Tile& y) {
  return apply(meeting_dtype("maximum", x, y) == bool_ ? Opcode::bit_or : Opcode::maximum, Domain::any, x, y);
}

Tile fma(const Tile& x, const Tile& y, const Tile& z) {
  return is_floating(meeting_dtype("fma", x, y, z)) ? apply(Opcode::fma, Domain::floats, x, y, z) : x * y + z;
}

Tile floor_divide(const Tile& x, const Tile& y) {
  const FlooredDivision division("floor_divide", x, y);
  const Tile ratio = division.x / division.y;
  if (!is_floating(division.dtype)) return ratio - division.signs_differ;
  // Without the remainder the quotient is whole but for rounding, so 1 // 0.1 is 9, although 1 / 0.1 is 10.
  const Tile quotient = round((division.x - division.rest) / division.y) - division.signs_differ;
  return division.rounded(where(division.y == 0, ratio, where(quotient == 0, trunc(ratio), quotient)));
}

Tile remainder(const Tile& x, const Tile& y) {
  const FlooredDivision division("remainder", x, y);
  const Tile rest = where(division.signs_differ, division.rest + division.y, division.rest);
  if (!is_floating(division.dtype)) return rest;
  return division.rounded(where(rest == 0 && division.y < 0, -0.0, where(rest == 0, 0.0, rest)));
}

}  // namespace tegula::lang
