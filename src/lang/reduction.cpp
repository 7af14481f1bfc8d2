// Products, reductions and scans.
#include <array>

#include "core/number.h"
#include "lang/accumulator.h"
#include "lang/arguments.h"

namespace tegula::lang {
namespace {

/// In multiplications. A batch of smaller products is elementwise maths, whose code does not grow with the batch.
constexpr std::int64_t smallest_matrix_instruction = std::int64_t{16} * 8 * 16;

/// The values of a tuple, broadcast to one shape.
std::vector<Value> tuple_values(Recorder& recorder, const char* name, const std::vector<Tile>& tiles) {
  recorder.require(!tiles.empty(), name, ": needs at least one tile");
  std::vector<Value> values;
  Shape shape;
  for (const Tile& tile : tiles) {
    values.push_back(recorder.value(tile));
    shape = common_shape(recorder, name, shape, recorder.type(values.back()).shape);
  }
  for (Value& value : values) value = recorder.broadcast(value, shape);
  return values;
}

std::vector<Tile> tiles_of(Recorder& recorder, std::span<const Value> values) {
  std::vector<Tile> tiles;
  tiles.reserve(values.size());
  for (const Value value : values) tiles.push_back(recorder.tile(value));
  return tiles;
}

/// Runs `combine`, which must give the types that it is given.
std::vector<Value> combined(std::string_view name, const Combiner& combine, std::span<const Value> a,
                            std::span<const Value> b, const Where& where) {
  Recorder& recorder = Recorder::at(where);
  const std::vector<Tile> tiles = combine(tiles_of(recorder, a), tiles_of(recorder, b));
  Recorder::at(where).require(tiles.size() == a.size(), name, ": the combiner gives ", tiles.size(), " tiles for ",
                              a.size());
  std::vector<Value> values;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const Recorder::Content content = recorder.read(tiles[i]);
    const std::optional<Value> value = recorder.conform(content, recorder.type(a[i]));
    if (!value) {
      recorder.refuse(str(name, ": the combiner gives ",
                          to_string(Type{recorder.dtype(content), recorder.shape(content)}), " for ",
                          to_string(recorder.type(a[i]))));
    }
    values.push_back(*value);
  }
  return values;
}

/// Records a `reduce` or a `scan`.
std::vector<Value> combine_along(Opcode code, const std::vector<Value>& values, const Combiner& combine, int axis,
                                 const Where& where) {
  Recorder& recorder = Recorder::at(where);
  const std::size_t count = values.size();
  const Scope scope = recorder.open(Opcode::reduce);
  std::vector<Value> arguments(2 * count);
  for (std::size_t i = 0; i < 2 * count; ++i)
    arguments[i] = recorder.new_value({recorder.type(values[i % count]).dtype});
  const std::span<const Value> tuples = arguments;
  std::vector<Value> yields = combined(to_string(code), combine, tuples.first(count), tuples.last(count), where);
  for (const Value value : yields) {
    recorder.require(value >= arguments[0], "a combiner may use only its arguments and plain numbers");
  }

  ir::Op op{.code = code, .operands = values, .attributes = {axis}};
  op.regions.push_back({std::move(arguments), recorder.close(scope).region.ops, std::move(yields)});
  for (const Value value : values) {
    Type type = recorder.type(value);
    if (code == Opcode::reduce) type.shape[axis] = 1;
    op.results.push_back(recorder.new_value(type));
  }
  std::vector<Value> results = op.results;
  recorder.append(std::move(op));
  return results;
}

Combiner pairwise(Tile (*function)(const Tile&, const Tile&)) {
  return [function](const std::vector<Tile>& a, const std::vector<Tile>& b) -> std::vector<Tile> {
    return {function(a[0], b[0])};
  };
}

/// `x` in the dtype that it is summed in.
Tile widened(const Tile& x, const Where& where) {
  Recorder& recorder = Recorder::at(where);
  return astype(x, ir::accumulator_dtype(recorder.dtype(recorder.read(x))));
}

}  // namespace

Tile dot(const Tile& a, const Tile& b, const std::optional<Tile>& sum, Precision precision, Where where) {
  Recorder& recorder = Recorder::at(where);
  const std::array factors{recorder.read(a), recorder.read(b)};
  const Shape left = recorder.shape(factors[0]);
  const Shape right = recorder.shape(factors[1]);
  recorder.require(left.size() >= 2 && right.size() >= 2 && left.back() == right.end()[-2],
                   "dot: needs shapes [..., m, k] and [..., k, n], not ", left, " and ", right);
  const Shape batch = common_shape(recorder, "dot", {left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const std::int64_t m = left.end()[-2], k = left.back(), n = right.back();
  const auto batch_of = [&](std::int64_t rows, std::int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  Dtype dtype = common_dtype(recorder, "dot", factors);
  recorder.require(dtype != bool_, "dot: needs numbers, not bool");
  const Dtype first = recorder.dtype(factors[0]), second = recorder.dtype(factors[1]);
  if (is_narrow_float(dtype) && is_integer(first) != is_integer(second))
    dtype = ir::exact_product_dtype(first, second, float32);

  const Recorder::Content start = sum ? recorder.read(*sum) : Recorder::Content{.number = 0};
  Type type{ir::accumulator_dtype(dtype), batch_of(m, n)};
  require_tile_shape(recorder, "dot", type.shape);
  // Another accumulator that is wider than the operands widens them.
  if (const Dtype given = recorder.dtype(start); !start.is_number() && given != type.dtype &&
                                                 given == ir::accumulator_dtype(given) && kind(given) == kind(dtype) &&
                                                 itemsize(given) > itemsize(dtype)) {
    type.dtype = dtype = given;
  }
  const std::optional<Value> initial = recorder.conform(start, type);
  if (!initial) {
    recorder.refuse(str("dot: the sum must be ", to_string(type), ", not ",
                        to_string(Type{recorder.dtype(start), recorder.shape(start)})));
  }
  if (!batch.empty() && m * n * k < smallest_matrix_instruction) {
    const auto widen = [&](const Tile& x) { return astype(astype(x, dtype), type.dtype); };
    const Tile terms = expand_dims(widen(a), -1, where) * expand_dims(widen(b), -3, where);
    return recorder.tile(*initial) + lang::sum(terms, {.axis = -2}, where);
  }
  // Matrix units take any two operands of 8 bits as they are.
  const bool as_they_are =
      itemsize(first) == 1 && itemsize(second) == 1 && kind(first) == kind(second) && itemsize(dtype) < 4;
  const std::vector operands{
      recorder.broadcast(recorder.value(factors[0], as_they_are ? first : dtype), batch_of(m, k)),
      recorder.broadcast(recorder.value(factors[1], as_they_are ? second : dtype), batch_of(k, n)), *initial};
  std::vector<std::int64_t> attributes;
  if (dtype == float32 && precision != Precision::full) attributes.push_back(static_cast<int>(precision));
  return recorder.tile(recorder.emit(Opcode::dot, operands, type, attributes));
}

std::vector<Tile> reduce(const std::vector<Tile>& tiles, const Combiner& combine, const ReduceOptions& options,
                         Where where) {
  Recorder& recorder = Recorder::at(where);
  std::vector<Value> values = tuple_values(recorder, "reduce", tiles);
  Shape shape = recorder.type(values[0]).shape;
  const int first = options.axis ? resolve_axis(recorder, "reduce", *options.axis, shape.size()) : 0;
  const int end = options.axis ? first + 1 : static_cast<int>(shape.size());
  for (int axis = end - 1; axis >= first; --axis) values = combine_along(Opcode::reduce, values, combine, axis, where);
  if (!options.keepdims) {
    shape.erase(shape.begin() + first, shape.begin() + end);
    for (Value& value : values) value = recorder.emit(Opcode::reshape, {value}, {recorder.type(value).dtype, shape});
  }
  return tiles_of(recorder, values);
}

Tile sum(const Tile& x, const ReduceOptions& options, Where where) {
  return reduce({widened(x, where)}, pairwise(operator+), options, where)[0];
}

Tile prod(const Tile& x, const ReduceOptions& options, Where where) {
  return reduce({widened(x, where)}, pairwise(operator*), options, where)[0];
}

Tile max(const Tile& x, const ReduceOptions& options, Where where) {
  return reduce({x}, pairwise(maximum), options, where)[0];
}

Tile min(const Tile& x, const ReduceOptions& options, Where where) {
  return reduce({x}, pairwise(minimum), options, where)[0];
}

std::vector<Tile> scan(const std::vector<Tile>& tiles, const Combiner& combine, int axis, Where where) {
  Recorder& recorder = Recorder::at(where);
  const std::vector<Value> values = tuple_values(recorder, "scan", tiles);
  axis = resolve_axis(recorder, "scan", axis, recorder.type(values[0]).shape.size());
  return tiles_of(recorder, combine_along(Opcode::scan, values, combine, axis, where));
}

Tile cumsum(const Tile& x, int axis, Where where) {
  return scan({widened(x, where)}, pairwise(operator+), axis, where)[0];
}

}  // namespace tegula::lang
