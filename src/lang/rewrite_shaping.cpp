// Shortens chains of operations that only move elements. Broadcasts drift to the end of a chain, and iotas absorb it.
#include <algorithm>

#include "lang/builder.h"

namespace tegula::ir {
namespace {

using Axes = std::vector<std::int64_t>;

/// If `to` is `from` but for extents of 1: the axis of `from` that each of its axes is, or -1 for those of extent 1.
std::optional<Axes> matching_axes(const Shape& from, const Shape& to) {
  Axes axes;
  auto next = from.begin();
  for (const std::int64_t extent : to) {
    if (extent == 1) {
      axes.push_back(-1);
      continue;
    }
    next = std::find_if(next, from.end(), [](std::int64_t n) { return n != 1; });
    if (next == from.end() || *next != extent) return std::nullopt;
    axes.push_back(next++ - from.begin());
  }
  return axes;
}

/// For a reshape or a transpose that takes each axis of its result from `axes` of its operand.
std::optional<Value> move_axes(Builder& builder, const Op& op, const Axes& axes) {
  const Type type = builder.type(op.result());
  if (const Op* iota = builder.definition(op.operands[0], Opcode::iota)) {
    return builder.emit(Opcode::iota, {}, type, {std::ranges::find(axes, iota->attributes[0]) - axes.begin()});
  }
  const Op* broadcast = builder.definition(op.operands[0], Opcode::broadcast);
  if (broadcast == nullptr) return std::nullopt;
  Type small{type.dtype};
  for (const std::int64_t axis : axes)
    small.shape.push_back(axis < 0 ? 1 : builder.type(broadcast->operands[0]).shape[axis]);
  return builder.emit(Opcode::broadcast, {builder.emit(op.code, broadcast->operands, small, op.attributes)}, type);
}

std::optional<Value> rewrite_transpose(Builder& builder, const Op& op) {
  if (std::ranges::is_sorted(op.attributes)) return op.operands[0];
  if (const Op* inner = builder.definition(op.operands[0], Opcode::transpose)) {
    Axes order = op.attributes;
    for (std::int64_t& axis : order) axis = inner->attributes[axis];
    return builder.emit(Opcode::transpose, inner->operands, builder.type(op.result()), order);
  }
  if (builder.definition(op.operands[0], Opcode::reshape) != nullptr) {
    Axes long_axes = op.attributes;
    std::erase_if(long_axes, [&](std::int64_t axis) { return builder.type(op.operands[0]).shape[axis] == 1; });
    if (std::ranges::is_sorted(long_axes)) return builder.emit(Opcode::reshape, op.operands, builder.type(op.result()));
  }
  return move_axes(builder, op, op.attributes);
}

/// For a slice that lies within one of the tiles that `concat` joins.
std::optional<Value> slice_of_part(Builder& builder, const Op& slice, const Op& concat) {
  const Type type = builder.type(slice.result());
  const std::int64_t axis = concat.attributes[0];
  Axes start = slice.attributes;
  for (const Value part : concat.operands) {
    const std::int64_t extent = builder.type(part).shape[axis];
    if (start[axis] >= 0 && start[axis] + type.shape[axis] <= extent)
      return builder.emit(Opcode::slice, {part}, type, start);
    start[axis] -= extent;
  }
  return std::nullopt;
}

std::optional<Value> rewrite_movement(Builder& builder, const Op& op) {
  const Value x = op.operands[0];
  const Type& type = builder.type(op.result());
  if (op.code != Opcode::transpose && op.code != Opcode::gather && builder.type(x) == type) return x;
  const Op* inner = builder.definition(x, op.code);
  if (op.code == Opcode::broadcast) {
    return inner != nullptr ? std::optional(builder.emit(op.code, inner->operands, type)) : std::nullopt;
  }
  if (const auto scalar = builder.uniform(x)) return builder.emit(Opcode::broadcast, {*scalar}, type);
  if (op.code == Opcode::gather && builder.type(x).shape[op.attributes[0]] == 1) {
    return builder.emit(Opcode::broadcast, {x}, type);
  }
  if (op.code == Opcode::transpose) return rewrite_transpose(builder, op);
  if (op.code == Opcode::reshape) {
    if (inner != nullptr) return builder.emit(op.code, inner->operands, type);
    if (const auto axes = matching_axes(builder.type(x).shape, type.shape)) return move_axes(builder, op, *axes);
  }
  if (const Op* concat = builder.definition(x, Opcode::concat); concat != nullptr && op.code == Opcode::slice)
    return slice_of_part(builder, op, *concat);
  if (op.code == Opcode::slice && inner != nullptr) {
    Axes start = op.attributes;
    for (std::size_t axis = 0; axis < start.size(); ++axis) start[axis] += inner->attributes[axis];
    return builder.emit(op.code, inner->operands, type, start);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Value> rewrite_shaping(Builder& builder, const Op& op) {
  switch (op.code) {
    case Opcode::iota:
      if (builder.type(op.result()).shape[op.attributes[0]] > 1) return std::nullopt;
      return builder.constant(0, builder.type(op.result()));
    case Opcode::concat: return op.operands.size() == 1 ? std::optional(op.operands[0]) : std::nullopt;
    case Opcode::assume_multiple:
      return op.attributes[0] == 1 || builder.bits(op.operands[0]) ? std::optional(op.operands[0]) : std::nullopt;
    case Opcode::broadcast:
    case Opcode::reshape:
    case Opcode::transpose:
    case Opcode::slice:
    case Opcode::gather: return rewrite_movement(builder, op);
    default: return std::nullopt;
  }
}

}  // namespace tegula::ir
