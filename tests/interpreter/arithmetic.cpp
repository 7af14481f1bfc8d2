#include "interpreter/arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "core/bits.h"

namespace tegula::interpreter {
namespace {

using ir::Opcode;

template <class Float, class Word>
Bits compute_float(Opcode opcode, Dtype dtype, std::span<const Bits> operands) {
  const auto operand = [&](std::size_t i) { return std::bit_cast<Float>(static_cast<Word>(operands[i])); };
  const auto bits = [](Float value) -> Bits { return std::bit_cast<Word>(value); };
  const Float x = operand(0);
  const Float y = operand(operands.size() > 1 ? 1 : 0);
  switch (opcode) {
    case Opcode::sqrt: return bits(std::sqrt(x));
    case Opcode::rsqrt: return bits(1 / std::sqrt(x));
    case Opcode::exp: return bits(std::exp(x));
    case Opcode::exp2:
    case Opcode::fast_exp2: return bits(std::exp2(x));
    case Opcode::expm1: return bits(std::expm1(x));
    case Opcode::log: return bits(std::log(x));
    case Opcode::log2: return bits(std::log2(x));
    case Opcode::log1p: return bits(std::log1p(x));
    case Opcode::sin: return bits(std::sin(x));
    case Opcode::cos: return bits(std::cos(x));
    case Opcode::tanh: return bits(std::tanh(x));
    case Opcode::erf: return bits(std::erf(x));
    case Opcode::add: return bits(x + y);
    case Opcode::multiply: return bits(x * y);
    case Opcode::divide: return bits(x / y);
    case Opcode::remainder: return bits(std::fmod(x, y));
    case Opcode::power: return bits(std::pow(x, y));
    case Opcode::minimum: return bits(std::isnan(x) || x < y || (x == y && std::signbit(x)) ? x : y);
    case Opcode::maximum: return bits(std::isnan(x) || x > y || (x == y && !std::signbit(x)) ? x : y);
    case Opcode::fma: return bits(std::fma(x, y, operand(2)));
    default: return ir::fold(opcode, dtype, dtype, operands).value();
  }
}

std::vector<float> values_of(Dtype dtype) {
  std::vector<float> values(1 << 16);
  for (Bits bits = 0; bits < values.size(); ++bits) values[bits] = from_bits(bits, dtype).to<float>();
  return values;
}

}  // namespace

Bits compute(Opcode opcode, Dtype from, Dtype to, std::span<const Bits> operands) {
  if (opcode < Opcode::select && from == float32) return compute_float<float, std::uint32_t>(opcode, from, operands);
  if (opcode < Opcode::select && from == float64) return compute_float<double, Bits>(opcode, from, operands);
  return ir::fold(opcode, from, to, operands).value();
}

float widen(Bits bits, Dtype dtype) {
  if (dtype == bfloat16) return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16));
  static const std::vector<float> values = values_of(float16);
  return values[bits & 0xffff];
}

Bits saturate_to_float8(Bits value, Dtype dtype) {
  const double largest = dtype == float8_e4m3fn ? 448 : 57344;
  return to_bits(std::clamp(from_bits(value, float32).to<double>(), -largest, largest), dtype);
}

Bits after_atomic(ir::Atomic::Kind kind, Dtype dtype, Bits old, Bits value, Bits expected) {
  const auto combined = [&](Opcode opcode) { return compute(opcode, dtype, dtype, std::array{old, value}); };
  switch (kind) {
    case ir::Atomic::load: return old;
    case ir::Atomic::store:
    case ir::Atomic::exchange: return value;
    case ir::Atomic::cas: return old == expected ? value : old;
    case ir::Atomic::add: return combined(Opcode::add);
    case ir::Atomic::min: return combined(Opcode::minimum);
    case ir::Atomic::max: return combined(Opcode::maximum);
    case ir::Atomic::bit_and: return old & value;
    case ir::Atomic::bit_or: return old | value;
    case ir::Atomic::bit_xor: break;
  }
  return old ^ value;
}

}  // namespace tegula::interpreter
