#include "codegen/wgsl/expressions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "core/bits.h"
#include "core/text.h"

namespace tegula::codegen::wgsl {
namespace {

using ir::Opcode;

/// WGSL's own operator or function, where $0, $1 and $2 stand for the operands.
std::string_view builtin(Opcode code, Dtype dtype) {
  switch (code) {
    case Opcode::negate: return "-$0";
    case Opcode::abs: return "abs($0)";
    case Opcode::bit_not: return dtype == bool_ ? "!$0" : "~$0";
    case Opcode::floor: return "floor($0)";
    case Opcode::ceil: return "ceil($0)";
    case Opcode::round: return "round($0)";
    case Opcode::trunc: return "trunc($0)";
    case Opcode::sqrt: return "sqrt($0)";
    case Opcode::rsqrt: return "inverseSqrt($0)";
    case Opcode::fast_exp2: return "exp2($0)";
    case Opcode::add: return "$0 + $1";
    case Opcode::subtract: return "$0 - $1";
    case Opcode::multiply: return "$0 * $1";
    case Opcode::divide: return "$0 / $1";
    case Opcode::remainder: return is_signed_integer(dtype) ? "$0 - $0 / $1 * $1" : "$0 % $1";
    case Opcode::minimum: return "min($0, $1)";
    case Opcode::maximum: return "max($0, $1)";
    case Opcode::bit_and: return "$0 & $1";
    case Opcode::bit_or: return "$0 | $1";
    case Opcode::bit_xor: return dtype == bool_ ? "$0 != $1" : "$0 ^ $1";
    case Opcode::shift_left: return "$0 << u32($1)";
    case Opcode::shift_right: return "$0 >> u32($1)";
    case Opcode::equal: return "$0 == $1";
    case Opcode::not_equal: return "$0 != $1";
    case Opcode::less: return "$0 < $1";
    case Opcode::less_equal: return "$0 <= $1";
    case Opcode::fma: return "fma($0, $1, $2)";
    case Opcode::select: return "select($2, $1, $0)";
    default: fail(ErrorCode::internal, "WGSL has no ", to_string(code), " of ", dtype);
  }
}

std::string fill(std::string_view pattern, std::span<const std::string> operands) {
  std::string text;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '$') {
      text += operands[pattern[++at] - '0'];
    } else {
      text += pattern[at];
    }
  }
  return text;
}

template <class Float>
std::string float_literal(Float value, Dtype dtype, std::uint64_t bits) {
  if (!std::isnormal(value) && bits != 0) {
    return str("from_bits_", type_name(dtype), '(', bits, dtype == float64 ? "lu)" : "u)");
  }
  std::array<char, 32> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), value, std::chars_format::scientific).ptr;
  // The shortest digits of the largest float lie just above it, which a compiler may call an overflow.
  if (dtype == float32 && std::abs(value) == std::numeric_limits<Float>::max()) {
    return value < 0 ? "-0x1.fffffep127f" : "0x1.fffffep127f";
  }
  return str(std::string_view(digits.data(), end), dtype == float64 ? "lf" : "f");
}

}  // namespace

std::string name(Reg reg) { return str('r', reg.id); }

// Also the suffix of the library's functions for that dtype.
std::string_view type_name(Dtype dtype) {
  switch (dtype) {
    case bool_: return "bool";
    case int32: return "i32";
    case uint32: return "u32";
    case int64: return "i64";
    case uint64: return "u64";
    case float32: return "f32";
    case float64: return "f64";
    default: fail(ErrorCode::internal, "a register cannot hold ", dtype);
  }
}

Expressions::Expressions(const Program& program, const Target& target, Calls& calls, bool guarded)
    : program_(program),
      target_(target),
      library_(Library::of(target)),
      calls_(calls),
      guarded_(guarded),
      constants_(program.dtypes.size()),
      origins_(program.dtypes.size()) {
  for (const Dtype dtype : program.dtypes) {
    if (dtype == float64 && !target.has_float64) fail(ErrorCode::unsupported, "this WebGPU device has no float64");
  }
  walk(program.body, [&](const Instruction& instruction) {
    if (instruction.kind == Kind::compute) origins_[instruction.results.front().id] = &instruction;
    if (instruction.kind != Kind::constant) return;
    const Reg result = instruction.results.front();
    const int spare = 64 - 8 * itemsize(program.dtype(result));
    constants_[result.id] = static_cast<std::uint64_t>(instruction.immediate) << spare >> spare;
  });
}

bool Expressions::is_emulated(Dtype dtype) const { return !target_.has_int64 && (dtype == int64 || dtype == uint64); }

std::string Expressions::literal(Dtype dtype, std::uint64_t bits) const {
  const auto low = static_cast<std::uint32_t>(bits);
  if (is_emulated(dtype)) return str("vec2u(", low, "u, ", bits >> 32, "u)");
  switch (dtype) {
    case bool_: return bits != 0 ? "true" : "false";
    case int32: return str("i32(", static_cast<std::int32_t>(low), ')');
    case uint32: return str(low, 'u');
    case int64: return static_cast<std::int64_t>(bits) < 0 ? str('~', ~bits, "li") : str(bits, "li");
    case uint64: return str(bits, "lu");
    case float32: return float_literal(std::bit_cast<float>(low), dtype, low);
    default: return float_literal(std::bit_cast<double>(bits), dtype, bits);
  }
}

std::optional<Opcode> Expressions::origin(Reg reg) const {
  const Instruction* instruction = origins_[reg.id];
  return instruction != nullptr ? std::optional(instruction->opcode) : std::nullopt;
}

// Drivers take x * 0 for 0, even where x is infinite or NaN. They also regroup: (x - a) - b as x - (a + b), which loses
// the digits that the first subtraction was there to keep, and x / a / a as x / (a * a), which overflows.
bool Expressions::invites_folding(Opcode code, Reg operand) const {
  const std::optional<Opcode> from = origin(operand);
  switch (code) {
    case Opcode::add: return from == Opcode::subtract;
    case Opcode::subtract: return from == Opcode::subtract || from == Opcode::add;
    case Opcode::multiply:
    case Opcode::divide: return from == Opcode::multiply || from == Opcode::divide || constant(operand) == 0;
    case Opcode::fma: return constant(operand) == 0;
    default: return false;
  }
}

bool Expressions::share_a_factor(Reg left, Reg right) const {
  if (origin(left) != Opcode::multiply || origin(right) != Opcode::multiply) return false;
  const auto &ours = origins_[left.id]->arguments, &theirs = origins_[right.id]->arguments;
  const auto are_equal = [&](Reg a, Reg b) { return a == b || (constant(a) && constant(a) == constant(b)); };
  return std::ranges::find_first_of(ours, theirs, are_equal) != ours.end();
}

std::string Expressions::operand(const Instruction& instruction, std::size_t place) const {
  const Reg reg = instruction.arguments[place];
  const Dtype dtype = program_.dtype(reg);
  if (!guarded_ || !is_floating(dtype) || place > 1) return name(reg);
  // Drivers take x - x for 0 and x / x for 1.
  const bool cancels = instruction.opcode == Opcode::subtract || instruction.opcode == Opcode::divide;
  if (cancels && place == 1 && reg == instruction.arguments[0])
    return str("twin_", type_name(dtype), '(', name(reg), ')');
  // They take x * c - y * c for (x - y) * c, which overflows where `c` was there to prevent that.
  const bool is_sum = instruction.opcode == Opcode::add || instruction.opcode == Opcode::subtract;
  const bool factors = is_sum && place == 1 && share_a_factor(instruction.arguments[0], reg);
  const bool is_fenced = factors || invites_folding(instruction.opcode, reg);
  return is_fenced ? str("fence_", type_name(dtype), '(', name(reg), ')') : name(reg);
}

std::string Expressions::compute(const Instruction& instruction) const {
  std::vector<std::string> operands;
  operands.reserve(instruction.arguments.size());
  while (operands.size() < instruction.arguments.size()) operands.push_back(operand(instruction, operands.size()));
  const Dtype from = program_.dtype(instruction.arguments.back());
  const Dtype to = program_.dtype(instruction.results.front());

  if (guarded_ && !is_emulated(from) && !is_emulated(to)) {
    const Function* function = function_for(instruction, program_, constant(instruction.arguments.back()));
    if (function != nullptr) return call(*function, join(operands, ", "));
  }
  if (instruction.opcode == Opcode::cast) return cast(operands[0], from, to);
  if (instruction.opcode == Opcode::bitcast) {
    return from == to || is_emulated(to) ? operands[0] : str("bitcast<", type_name(to), ">(", operands[0], ')');
  }
  const std::string function = str(to_string(instruction.opcode), '_', type_name(from));
  if (guarded_ && library_.has(function)) {
    return str(function, '(', join(operands, ", "), ')');
  }
  return fill(builtin(instruction.opcode, from), operands);
}

std::string Expressions::call(const Function& function, const std::string& arguments) const {
  calls_.emplace(function.name, &function);
  return str(function.name, '(', arguments, ')');
}

std::string Expressions::cast(const std::string& value, Dtype from, Dtype to) const {
  if (from == to) return value;
  const std::string function = str("cast_", type_name(from), "_to_", type_name(to));
  if (library_.has(function)) return str(function, '(', value, ')');
  if (is_emulated(to)) return to_words(value, from);
  if (is_emulated(from)) return to == bool_ ? str("any(", value, " != vec2u())") : cast(value + ".x", uint32, to);
  // An integer changes its width first, so that the extension follows its own sign.
  if (is_integer(from) && is_integer(to) && is_signed_integer(from) != is_signed_integer(to)) {
    return str(type_name(to), '(', type_name(from).front(), 8 * itemsize(to), '(', value, "))");
  }
  return str(type_name(to), '(', value, ')');
}

std::string Expressions::to_words(const std::string& value, Dtype dtype) {
  if (itemsize(dtype) == 8) return str("split_", type_name(dtype), '(', value, ')');
  return dtype == int32 ? str("widen(", value, ')') : str("vec2u(u32(", value, "), 0u)");
}

std::string Expressions::from_words(const std::string& words, Dtype dtype) {
  if (itemsize(dtype) == 8) return str("join_", type_name(dtype), '(', words, ')');
  return str(type_name(dtype), '(', words, ".x)");
}

}  // namespace tegula::codegen::wgsl
