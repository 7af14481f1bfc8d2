#include "lang/numbers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/number.h"

namespace tegula::lang {
namespace {

using ir::Opcode;
using ir::Value;

/// No access is aligned to more elements.
constexpr std::int64_t largest_multiple = 16;

/// An integer that passes 64 bits wraps, but still has its size where it meets a float.
struct Number {
  Scalar exact = 0;
  double real = exact.to<double>();

  std::int64_t whole() const { return exact.to<std::int64_t>(); }
  bool has_wrapped() const { return is_integer(exact.dtype()) && real != exact.to<double>(); }
};

Scalar compute_real(Opcode code, double x, double y, double z) {
  switch (code) {
    case Opcode::sqrt: return std::sqrt(x);
    case Opcode::rsqrt: return 1 / std::sqrt(x);
    case Opcode::exp: return std::exp(x);
    case Opcode::exp2:
    case Opcode::fast_exp2: return std::exp2(x);
    case Opcode::expm1: return std::expm1(x);
    case Opcode::log: return std::log(x);
    case Opcode::log2: return std::log2(x);
    case Opcode::log1p: return std::log1p(x);
    case Opcode::sin: return std::sin(x);
    case Opcode::cos: return std::cos(x);
    case Opcode::tanh: return std::tanh(x);
    case Opcode::erf: return std::erf(x);
    case Opcode::divide: return x / y;
    case Opcode::remainder: return std::fmod(x, y);
    case Opcode::power: return std::pow(x, y);
    case Opcode::fma: return std::fma(x, y, z);
    default: break;
  }
  const Dtype result = is_comparison(code) || code == Opcode::is_nan ? bool_ : float64;
  const std::array bits{to_bits(x, float64), to_bits(y, float64)};
  // Only the extreme of two zeros does not fold.
  return from_bits(fold(code, float64, result, bits).value_or(bits[0]), result);
}

std::uint64_t whole_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  for (auto square = static_cast<std::uint64_t>(base), bits = static_cast<std::uint64_t>(exponent); bits != 0;
       bits /= 2, square *= square) {
    if (bits % 2 == 1) result *= square;
  }
  return result;
}

Number compute_whole(Opcode code, Dtype dtype, const Number& x, const Number& y) {
  const Dtype result = is_comparison(code) ? bool_ : dtype;
  const std::array bits{to_bits(x.exact, dtype), to_bits(y.exact, dtype)};
  const Number wrapped{from_bits(
      code == Opcode::power ? whole_power(x.whole(), y.whole()) : fold(code, dtype, result, bits).value_or(0), result)};
  constexpr std::array growing{Opcode::negate,   Opcode::abs,      Opcode::add,
                               Opcode::subtract, Opcode::multiply, Opcode::power};
  if (std::ranges::count(growing, code) == 0) return wrapped;
  const auto real = compute_real(code, x.real, y.real, 0).to<double>();
  const bool wraps = x.has_wrapped() || y.has_wrapped() || std::abs(real) >= 0x1p63;
  return wraps ? Number{wrapped.exact, real} : wrapped;
}

Number compute(Opcode code, Dtype dtype, const std::vector<Number>& operands) {
  const Number& x = operands.front();
  const Number& y = operands[operands.size() > 1 ? 1 : 0];
  if (code == Opcode::select) {
    const Number& chosen = x.exact.to<bool>() ? y : operands.back();
    return is_floating(dtype) ? Number{chosen.real} : chosen;
  }
  if (is_floating(dtype)) return {compute_real(code, x.real, y.real, operands.back().real)};
  return compute_whole(code, dtype == bool_ ? bool_ : int64, x, y);
}

}  // namespace

void Numbers::note_argument(Value value, int argument) {
  notes_[value] = {{.code = Opcode::parameter, .argument = argument}};
}

void Numbers::note_literal(Value value, Scalar literal) { notes_[value] = {{.literal = literal}}; }

void Numbers::note_result(Value value, Opcode code, Dtype dtype, std::vector<Source> operands) {
  notes_[value] = {{code, dtype}, std::move(operands)};
}

int Numbers::add(Node node) {
  const auto same = std::ranges::find_if(nodes_, [&](const Node& other) {
    const Dtype held = node.literal.dtype();
    return other.code == node.code && other.dtype == node.dtype && other.operands == node.operands &&
           other.argument == node.argument && other.literal.dtype() == held &&
           to_bits(other.literal, held) == to_bits(node.literal, held);
  });
  if (same != nodes_.end()) return static_cast<int>(same - nodes_.begin());

  node.is_constant =
      node.argument < 0 && std::ranges::all_of(node.operands, [&](int operand) { return nodes_[operand].is_constant; });
  const auto multiple = [&](int operand) { return nodes_[node.operands[operand]].multiple; };
  if (node.code == Opcode::constant && is_integer(node.literal.dtype())) {
    node.multiple = std::int64_t{1} << std::countr_zero(node.literal.to<std::uint64_t>() | largest_multiple);
  } else if (node.code == Opcode::multiply) {
    node.multiple = std::min(multiple(0) * multiple(1), largest_multiple);
  } else if (node.code == Opcode::add || node.code == Opcode::subtract) {
    node.multiple = std::min(multiple(0), multiple(1));
  }
  if (is_floating(node.dtype)) node.multiple = 1;
  nodes_.push_back(std::move(node));
  return static_cast<int>(nodes_.size()) - 1;
}

std::optional<int> Numbers::add(const Note& note, const std::function<Value(Value)>& resolve) {
  Node node = note.node;
  for (const auto& [value, literal] : note.operands) {
    const auto known = settled_.find(resolve(value));
    // A loop carries it.
    if (!literal && known == settled_.end()) return std::nullopt;
    node.operands.push_back(literal ? add({.literal = *literal}) : known->second);
  }
  return add(std::move(node));
}

bool Numbers::replace(ir::Op& op, Parameter use, Call& call) {
  op.operands.clear();
  if (nodes_[use.node].is_constant) {
    const Scalar value = evaluate(use, {});
    op.code = Opcode::constant;
    op.attributes = {static_cast<std::int64_t>(to_bits(value, use.dtype))};
    return !use.is_index || holds(use.dtype, value);
  }
  auto same = std::ranges::find_if(parameters_, [&](const Parameter& other) {
    return other.node == use.node && other.dtype == use.dtype && other.is_index == use.is_index;
  });
  if (same == parameters_.end()) {
    use.place = static_cast<int>(call.scalars.size());
    call.kernel.scalars.push_back(use.dtype);
    call.scalars.push_back(0);
    same = parameters_.insert(same, use);
  }
  op.code = Opcode::parameter;
  op.attributes = {same->place, is_integer(use.dtype) ? nodes_[use.node].multiple : 1};
  return true;
}

bool Numbers::settle(Call& call, const std::function<Value(Value)>& resolve) {
  if (notes_.empty()) return true;
  bool fits = true;
  walk_mutable(call.kernel.body, [&](ir::Op& op) {
    if (op.results.size() != 1) return;
    const Dtype dtype = call.kernel.type(op.result()).dtype;
    if (const auto note = notes_.find(op.result()); note != notes_.end()) {
      const std::optional<int> node = add(note->second, resolve);
      if (!node) return;
      settled_[op.result()] = *node;
      fits &= replace(op, {.node = *node, .dtype = dtype, .is_index = dtype == int32}, call);
    } else if (op.code == Opcode::cast && settled_.contains(op.operands[0])) {
      replace(op, {.node = settled_.at(op.operands[0]), .dtype = dtype}, call);
    }
  });
  notes_.clear();
  settled_.clear();
  return fits;
}

void Numbers::follow(const Call& call) {
  for (Parameter& parameter : parameters_) parameter.place = call.scalar_places[parameter.place];
  std::erase_if(parameters_, [](const Parameter& parameter) { return parameter.place < 0; });
}

bool Numbers::fit(std::span<const Scalar> arguments) const {
  return std::ranges::all_of(parameters_, [&](const Parameter& parameter) {
    return !parameter.is_index || holds(parameter.dtype, evaluate(parameter, arguments));
  });
}

Scalar Numbers::evaluate(const Parameter& parameter, std::span<const Scalar> arguments) const {
  std::vector<bool> needed(parameter.node + 1);
  needed.back() = true;
  for (int i = parameter.node; i >= 0; --i) {
    for (const int operand : nodes_[i].operands) needed[operand] = needed[operand] || needed[i];
  }
  std::vector<Number> values(needed.size());
  std::vector<Number> operands;
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    const Node& node = nodes_[i];
    operands.clear();
    for (const int operand : node.operands) operands.push_back(values[operand]);
    values[i] = !operands.empty() ? compute(node.code, node.dtype, operands)
                                  : Number{node.argument >= 0 ? arguments[node.argument] : node.literal};
  }
  const Number& result = values.back();
  return is_floating(parameter.dtype) && result.has_wrapped() ? result.real : result.exact;
}

}  // namespace tegula::lang
