#include "codegen/lower/maths.h"

#include <cmath>
#include <map>
#include <mutex>
#include <utility>

#include "codegen/lower/transcendental.h"
#include "core/bits.h"
#include "core/text.h"

namespace tegula::codegen {
namespace maths {
namespace {

using ir::Opcode;

// A driver may multiply by the reciprocal, which flushes to zero for the largest divisors.
Number divide_floats(Number a, Number b) {
  const Number shrink = select(abs(b) > std::ldexp(1.0, Format(b.dtype()).bias - 1), b.constant(0.25), 1);
  return (a * shrink) / (b * shrink);
}

// Exact, by long division of the significands.
Number remainder_of_floats(Number a, Number b) {
  const Format format(a.dtype());
  const Number undefined = (!is_finite(a)) | is_nan(b) | (magnitude(b) == 0);
  const Variable result(a);
  a.out->if_(((!undefined) & (magnitude(a) >= magnitude(b))).reg, [&] {
    const Variable rest(significand(a));
    const Variable gap(exponent(a) - exponent(b));
    a.out->loop([&] {
      const Number shift = min(gap.read(), format.width - 1 - format.fraction_bits);
      rest.assign((rest.read() << shift) % significand(b));
      gap.assign(gap.read() - shift);
      a.out->break_unless((gap.read() != 0).reg);
    });
    result.assign(copy_sign(scale(rest.read().cast(format.real), exponent(b) - format.fraction_bits), a));
  });
  return nan_if(result.read(), undefined);
}

Number as_unsigned(Number x) { return x.bitcast(itemsize(x.dtype()) == 8 ? uint64 : uint32); }

// Vulkan leaves the remainder of a negative number undefined, and in some shaders NVIDIA's driver 580 gets the quotient
// of a negative int64 and a constant wrong. So sizes are divided.
Number divide_integers(Opcode opcode, Number a, Number b) {
  if (is_unsigned_integer(a.dtype())) return select(b == 0, 0, apply(opcode, a, max(b, 1)));
  const auto negate_if = [](Number x, Number condition) { return select(condition, 0 - x, x); };
  const Number size = divide_integers(opcode, negate_if(as_unsigned(a), a < 0), negate_if(as_unsigned(b), b < 0));
  return negate_if(size, (opcode == Opcode::divide ? a ^ b : a) < 0).bitcast(a.dtype());
}

Number shift(Opcode opcode, Number a, Number count) {
  const int width = 8 * itemsize(a.dtype());
  if (opcode == Opcode::shift_right && is_signed_integer(a.dtype())) return a >> min(as_unsigned(count), width - 1);
  return select(as_unsigned(count) < width, apply(opcode, as_unsigned(a), as_unsigned(count)), 0).bitcast(a.dtype());
}

Number saturate(Number x, Dtype to) {
  const double beyond = std::ldexp(1.0, 8 * itemsize(to) - (is_signed_integer(to) ? 1 : 0));
  const Number whole = max(x, lowest(to).to<double>()).cast(to);
  return select(is_nan(x), 0, select(x >= beyond, whole.constant(highest(to)), whole));
}

// lavapipe's own, for float64, leave large numbers as they are, and round some ties to odd.
Number truncate(Number x) { return copy_sign(floor(abs(x)), x); }

Number round_to_even(Number x) {
  const Number whole = floor(abs(x));
  const Number rest = abs(x) - whole;
  const Number up = (rest > 0.5) | ((rest == 0.5) & (floor(0.5 * whole) != 0.5 * whole));
  return replace(copy_sign(whole + up.cast(x.dtype()), x), bits(x), !is_finite(x));
}

Number round_to_bfloat16(Number x) { return select(is_nan(x), 0x7fff, (bits(x) + 0x7fff + (bits(x) >> 16 & 1)) >> 16); }

Number round_to_float16(Number x) {
  const Number size = magnitude(x);
  const Number normal = min((size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00);
  const Number rounded = select(size < (113 << 23), round(abs(x) * 0x1p24).cast(uint32), normal);
  return select(is_nan(x), 0x7fff, rounded | (bits(x) >> 16 & 0x8000));
}

Number widen_float16(Number word) {
  const Number subnormal = bits((word & 0x3ff).cast(float32) * 0x1p-24) | (word & 0x8000) << 16;
  const Reg normal = word.out->value(
      {.kind = Kind::unpack, .arguments = {word.reg}, .opcode = Opcode::cast, .format = float16}, float32);
  return replace({word.out, normal}, subnormal, (word & 0x7c00) == 0);
}

using Arguments = std::span<const Number>;
using Formula = std::function<Number(Arguments)>;

Formula unary(Number (*formula)(Number)) {
  return [=](Arguments x) { return formula(x[0]); };
}

Formula binary(Number (*formula)(Number, Number)) {
  return [=](Arguments x) { return formula(x[0], x[1]); };
}

Formula for_integers(Opcode opcode) {
  switch (opcode) {
    case Opcode::divide:
    case Opcode::remainder: return [=](Arguments x) { return divide_integers(opcode, x[0], x[1]); };
    case Opcode::shift_left:
    case Opcode::shift_right: return [=](Arguments x) { return shift(opcode, x[0], x[1]); };
    default: return {};
  }
}

Formula for_float64_alone(Opcode opcode) {
  switch (opcode) {
    case Opcode::fast_exp2: return unary(exp2);
    case Opcode::rsqrt: return [](Arguments x) { return 1 / fence(apply(Opcode::sqrt, x[0])); };
    case Opcode::trunc: return unary(truncate);
    case Opcode::round: return unary(round_to_even);
    default: return {};
  }
}

Formula for_floats(Opcode opcode, Dtype from, Dtype to) {
  switch (opcode) {
    case Opcode::exp: return unary(exp);
    case Opcode::exp2: return unary(exp2);
    case Opcode::expm1: return unary(expm1);
    case Opcode::log: return unary(log);
    case Opcode::log2: return unary(log2);
    case Opcode::log1p: return unary(log1p);
    case Opcode::sin: return unary(sin);
    case Opcode::cos: return unary(cos);
    case Opcode::tanh: return unary(tanh);
    case Opcode::erf: return unary(erf);
    case Opcode::power: return binary(power);
    case Opcode::divide: return binary(divide_floats);
    case Opcode::remainder: return binary(remainder_of_floats);
    case Opcode::cast: return is_integer(to) ? Formula([=](Arguments x) { return saturate(x[0], to); }) : Formula();
    default: return from == float64 ? for_float64_alone(opcode) : Formula();
  }
}

/// Index arithmetic divides and shifts by constants that need no guard.
bool is_harmless(Opcode opcode, Dtype dtype, std::uint64_t last_operand) {
  if (!is_integer(dtype)) return false;
  const auto value = from_bits(last_operand, dtype).to<std::int64_t>();
  if (opcode == Opcode::divide || opcode == Opcode::remainder) return value > 0 && dtype != int64;
  return value >= 0 && value < std::int64_t{8} * itemsize(dtype);
}

/// Records the function when its name is first asked for.
const Function& define(const std::string& name, const std::vector<Dtype>& parameters, const Formula& formula) {
  struct Library {
    std::mutex mutex;
    std::map<std::string, Function> functions;
  };
  // Never destroyed, since other threads may still compile while the process exits.
  static auto* const library = new Library;
  const std::scoped_lock lock(library->mutex);
  if (const auto found = library->functions.find(name); found != library->functions.end()) return found->second;

  Function function{.name = name, .parameters = parameters};
  const Target any;
  Emitter out(function.program, any);
  std::vector<Number> arguments;
  arguments.reserve(parameters.size());
  for (const Dtype dtype : parameters) {
    arguments.push_back({&out, out.value({.kind = Kind::parameter, .immediate = std::ssize(arguments)}, dtype)});
  }
  function.result = formula(arguments).reg;
  out.command(Kind::pin, {function.result});  // So that it is not dropped as unused.
  out.finish();
  function.program.body.pop_back();
  return library->functions[name] = std::move(function);
}

}  // namespace
}  // namespace maths

const Function* function_for(const Instruction& compute, const Program& program,
                             std::optional<std::uint64_t> last_operand) {
  const ir::Opcode opcode = compute.opcode;
  const Dtype from = program.dtype(compute.arguments.back());
  const Dtype to = program.dtype(compute.results[0]);
  const maths::Formula formula = is_floating(from) ? maths::for_floats(opcode, from, to) : maths::for_integers(opcode);
  if (!formula || (last_operand && maths::is_harmless(opcode, from, *last_operand))) return nullptr;
  return &maths::define(str(to_string(opcode), '_', from, from == to ? "" : str("_to_", to)),
                        std::vector(compute.arguments.size(), from), formula);
}

const Function& rounding_to(Dtype format) {
  return maths::define(str("round_to_", format), {float32},
                       maths::unary(format == float16 ? maths::round_to_float16 : maths::round_to_bfloat16));
}

const Function& widening_of_float16() {
  return maths::define("widen_float16", {uint32}, maths::unary(maths::widen_float16));
}

}  // namespace tegula::codegen
