// Making tiles, and moving their elements about.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/extent.h"
#include "lang/arguments.h"

namespace tegula::lang {

Tile full(const Shape& shape, const Tile& value, Dtype dtype, Where where) {
  Recorder& recorder = Recorder::at(where);
  require_tile_shape(recorder, "full", shape);
  return recorder.tile(recorder.broadcast(recorder.rounded_value(value, dtype), shape));
}

Tile zeros(const Shape& shape, Dtype dtype, Where where) {
  Recorder& recorder = Recorder::at(where);
  require_tile_shape(recorder, "zeros", shape);
  return recorder.tile(recorder.broadcast(recorder.constant(0, dtype), shape));
}

Tile iota(const Shape& shape, int axis, Where where) {
  Recorder& recorder = Recorder::at(where);
  require_tile_shape(recorder, "iota", shape);
  return recorder.tile(
      recorder.emit(Opcode::iota, {}, {int32, shape}, {resolve_axis(recorder, "iota", axis, shape.size())}));
}

Tile broadcast_to(const Tile& x, const Shape& shape, Where where) {
  Recorder& recorder = Recorder::at(where);
  require_tile_shape(recorder, "broadcast_to", shape);
  return recorder.tile(recorder.broadcast(recorder.value(x), shape));
}

Tile reshape(const Tile& x, const Shape& shape, Where where) {
  Recorder& recorder = Recorder::at(where);
  if (shape.empty() && recorder.read(x).weak) return x;
  const Value value = recorder.value(x);
  const Type from = recorder.type(value);
  require_tile_shape(recorder, "reshape", shape);
  recorder.require(element_count(from.shape) == element_count(shape), "reshape: shapes ", from.shape, " and ", shape,
                   " hold different numbers of elements");
  return recorder.tile(recorder.emit(Opcode::reshape, {value}, {from.dtype, shape}));
}

Tile expand_dims(const Tile& x, int axis, Where where) {
  Recorder& recorder = Recorder::at(where);
  Shape shape = recorder.shape(recorder.read(x));
  shape.insert(shape.begin() + resolve_axis(recorder, "expand_dims", axis, shape.size() + 1), 1);
  return reshape(x, shape, where);
}

Tile transpose(const Tile& x, const std::vector<int>& axes, Where where) {
  Recorder& recorder = Recorder::at(where);
  const Value value = recorder.value(x);
  const Type from = recorder.type(value);
  const std::size_t rank = from.shape.size();
  std::vector<std::int64_t> reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  std::vector<std::int64_t> order = axes.empty() ? reversed : std::vector<std::int64_t>();
  for (const int axis : axes) order.push_back(resolve_axis(recorder, "transpose", axis, rank));
  recorder.require(std::ranges::is_permutation(order, reversed), "transpose: ", order, " is not an order of ", rank,
                   " axes");
  Type type{from.dtype};
  for (const std::int64_t axis : order) type.shape.push_back(from.shape[axis]);
  return recorder.tile(recorder.emit(Opcode::transpose, {value}, type, order));
}

Tile slice(const Tile& x, const Shape& start, const Shape& shape, Where where) {
  Recorder& recorder = Recorder::at(where);
  const Value value = recorder.value(x);
  const Type from = recorder.type(value);
  require_tile_shape(recorder, "slice", shape);
  bool inside = start.size() == from.shape.size() && shape.size() == from.shape.size();
  for (std::size_t axis = 0; inside && axis < shape.size(); ++axis) {
    inside = start[axis] >= 0 && start[axis] <= from.shape[axis] - shape[axis];
  }
  recorder.require(inside, "slice: shape ", shape, " at ", start, " does not lie within ", from.shape);
  return recorder.tile(recorder.emit(Opcode::slice, {value}, {from.dtype, shape}, start));
}

Tile concat(const std::vector<Tile>& tiles, int axis, Where where) {
  Recorder& recorder = Recorder::at(where);
  recorder.require(!tiles.empty(), "concat: needs at least one tile");
  std::vector<Recorder::Content> parts;
  parts.reserve(tiles.size());
  for (const Tile& tile : tiles) parts.push_back(recorder.read(tile));
  const Shape first = recorder.shape(parts[0]);
  axis = resolve_axis(recorder, "concat", axis, first.size());
  Type type{common_dtype(recorder, "concat", parts), first};
  std::int64_t total = 0;
  std::vector<Value> operands;
  for (const Recorder::Content& part : parts) {
    const Shape shape = recorder.shape(part);
    if (shape.size() == first.size()) total += type.shape[axis] = shape[axis];
    recorder.require(shape == type.shape, "concat: shapes ", first, " and ", shape, " differ off axis ", axis);
    operands.push_back(recorder.value(part, type.dtype));
  }
  type.shape[axis] = total;
  require_tile_shape(recorder, "concat", type.shape);
  return recorder.tile(recorder.emit(Opcode::concat, operands, type, {axis}));
}

Tile gather(const Tile& x, const Tile& positions, int axis, Where where) {
  Recorder& recorder = Recorder::at(where);
  const Value value = recorder.value(x);
  const Value picks = position_value(recorder, "gather: a position", positions, int32);
  auto [dtype, from] = recorder.type(value);
  Shape shape = recorder.type(picks).shape;
  axis = resolve_axis(recorder, "gather", axis, from.size());
  if (shape.empty()) shape.assign(from.size(), 1);
  recorder.require(shape.size() == from.size(), "gather: positions of shape ", shape, " need the rank of ", from);
  const std::int64_t length = std::exchange(from[axis], 1);
  from = shape = common_shape(recorder, "gather", from, shape);
  from[axis] = length;
  return recorder.tile(recorder.emit(
      Opcode::gather, {recorder.broadcast(value, from), recorder.broadcast(picks, shape)}, {dtype, shape}, {axis}));
}

}  // namespace tegula::lang
