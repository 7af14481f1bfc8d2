// Folding, and the identities of elementwise operations. Those on floats are exact, for zeros and NaN too.
#include <algorithm>
#include <array>

#include "core/bits.h"
#include "lang/builder.h"

namespace tegula::ir {
namespace {

bool commutes(Opcode code) {
  return code == Opcode::add || code == Opcode::multiply || (code >= Opcode::bit_and && code <= Opcode::bit_xor) ||
         code == Opcode::equal || code == Opcode::not_equal;
}

bool keeps_every_value(Dtype from, Dtype to) {
  if (from == bool_) return true;
  if (itemsize(to) <= itemsize(from) || is_floating(from) != is_floating(to)) return false;
  return !(is_signed_integer(from) && is_unsigned_integer(to));
}

std::optional<Value> fold_constants(Builder& builder, const Op& op) {
  std::array<std::uint64_t, 3> operands{};
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    const auto bits = builder.bits(op.operands[i]);
    if (!bits) return std::nullopt;
    operands[i] = *bits;
  }
  const Type& type = builder.type(op.result());
  const auto bits =
      fold(op.code, builder.type(op.operands.back()).dtype, type.dtype, std::span(operands).first(op.operands.size()));
  return bits ? std::optional(builder.constant(*bits, type)) : std::nullopt;
}

std::optional<Value> unary_identity(Builder& builder, const Op& op) {
  const Value x = op.operands[0];
  const Dtype from = builder.type(x).dtype;
  const Type& type = builder.type(op.result());
  const Op* inner = builder.definition(x, op.code);
  switch (op.code) {
    case Opcode::negate:
    case Opcode::bit_not:
      if (inner != nullptr) return inner->operands[0];
      break;
    case Opcode::abs:
      if (inner != nullptr || is_unsigned_integer(from)) return x;
      break;
    case Opcode::cast:
    case Opcode::bitcast:
      if (from == type.dtype) return x;
      if (inner != nullptr &&
          (op.code == Opcode::bitcast || keeps_every_value(builder.type(inner->operands[0]).dtype, from))) {
        return builder.emit(op.code, inner->operands, type);
      }
      break;
    default: break;
  }
  return std::nullopt;
}

/// `x op x`.
std::optional<Value> self_identity(Builder& builder, const Op& op) {
  const bool exact = !is_floating(builder.type(op.operands[0]).dtype);
  switch (op.code) {
    case Opcode::minimum:
    case Opcode::maximum:
    case Opcode::bit_and:
    case Opcode::bit_or: return op.operands[0];
    case Opcode::subtract:
    case Opcode::bit_xor:
    case Opcode::not_equal:
    case Opcode::less:
      if (exact) return builder.constant(0, builder.type(op.result()));
      break;
    case Opcode::equal:
    case Opcode::less_equal:
      if (exact) return builder.constant(1, builder.type(op.result()));
      break;
    default: break;
  }
  return std::nullopt;
}

/// `x op constant`.
std::optional<Value> constant_identity(Builder& builder, const Op& op, std::uint64_t bits) {
  const Value x = op.operands[0];
  const Value y = op.operands[1];
  const Dtype dtype = builder.type(x).dtype;
  const auto is = [&](Scalar number) { return bits == to_bits(number, dtype); };
  const auto when = [](bool holds, Value value) { return holds ? std::optional(value) : std::nullopt; };
  switch (op.code) {
    case Opcode::add: return when(is(-0.0), x);
    case Opcode::subtract:
    case Opcode::bit_xor:
    case Opcode::shift_left:
    case Opcode::shift_right: return when(is(0), x);
    case Opcode::multiply: return is(1) ? x : when(is(0) && is_integer(dtype), y);
    case Opcode::divide: return when(is(1), x);
    case Opcode::remainder:
      if (is(1) && is_integer(dtype)) return builder.constant(0, builder.type(x));
      return std::nullopt;
    case Opcode::minimum: return when(is(highest(dtype)), x);
    case Opcode::maximum: return when(is(lowest(dtype)), x);
    case Opcode::bit_and: return is(-1) ? x : when(is(0), y);
    case Opcode::bit_or: return is(0) ? x : when(is(-1), y);
    default: return std::nullopt;
  }
}

/// `(x op a) op b` on integers is `x op (a op b)`.
std::optional<Value> merge_constants(Builder& builder, const Op& op) {
  const Type type = builder.type(op.result());
  const Op* inner = builder.definition(op.operands[0], op.code);
  if (inner == nullptr || !is_integer(type.dtype) || !commutes(op.code) || !builder.bits(inner->operands[1])) {
    return std::nullopt;
  }
  const Value merged = builder.emit(op.code, {inner->operands[1], op.operands[1]}, type);
  return builder.emit(op.code, {inner->operands[0], merged}, type);
}

std::optional<Value> identity(Builder& builder, Op& op) {
  std::vector<Value>& operands = op.operands;
  if (operands.size() == 1) return unary_identity(builder, op);
  if (op.code == Opcode::select) {
    if (const auto condition = builder.bits(operands[0])) return operands[*condition != 0 ? 1 : 2];
    return operands[1] == operands[2] ? std::optional(operands[1]) : std::nullopt;
  }
  if (operands.size() != 2) return std::nullopt;
  if (operands[0] == operands[1]) return self_identity(builder, op);
  if (commutes(op.code) && builder.bits(operands[0])) std::swap(operands[0], operands[1]);
  const auto bits = builder.bits(operands[1]);
  if (!bits) return std::nullopt;
  if (const auto simpler = constant_identity(builder, op, *bits)) return simpler;
  return merge_constants(builder, op);
}

/// Works on the smallest shape that the operands are all broadcast from, and broadcasts the result instead.
std::optional<Value> compute_before_broadcast(Builder& builder, const Op& op) {
  std::vector<Value> sources;
  Shape shape;
  for (const Value operand : op.operands) {
    const Op* broadcast = builder.definition(operand, Opcode::broadcast);
    if (broadcast == nullptr) return std::nullopt;
    const Shape& from = builder.type(sources.emplace_back(broadcast->operands[0])).shape;
    shape.resize(std::max(shape.size(), from.size()), 1);
    for (std::size_t axis = 0; axis < from.size(); ++axis) shape[axis] = std::max(shape[axis], from[axis]);
  }
  const Type type = builder.type(op.result());
  if (shape == type.shape) return std::nullopt;
  for (Value& source : sources) source = builder.emit(Opcode::broadcast, {source}, {builder.type(source).dtype, shape});
  return builder.emit(Opcode::broadcast, {builder.emit(op.code, std::move(sources), {type.dtype, shape})}, type);
}

}  // namespace

std::optional<Value> rewrite_elementwise(Builder& builder, Op& op) {
  if (const auto folded = fold_constants(builder, op)) return folded;
  if (const auto simpler = identity(builder, op)) return simpler;
  return compute_before_broadcast(builder, op);
}

}  // namespace tegula::ir
