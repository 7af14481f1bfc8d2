// Sorting a tile, and scattering into one.
#include "lang/ordering.h"

#include <algorithm>

#include "core/bits.h"
#include "lang/accumulator.h"
#include "lang/arguments.h"

namespace tegula::lang {
namespace {

Dtype unsigned_of(int bytes) { return bytes == 1 ? uint8 : bytes == 2 ? uint16 : bytes == 4 ? uint32 : uint64; }

Tile ascending_bits(const Tile& x) {
  const Dtype dtype = x.dtype();
  const Dtype word = unsigned_of(std::max(itemsize(dtype), 4));
  if (dtype == bool_ || is_unsigned_integer(dtype)) return astype(x, word);
  const Tile bits = astype(bitcast(x, unsigned_of(itemsize(dtype))), word);
  const std::uint64_t sign = std::uint64_t{1} << (ordered_bit_count(dtype) - 1);
  if (is_integer(dtype)) return bits ^ sign;
  const Tile magnitude = bits & (sign - 1);
  const Tile number = where(bits == magnitude, sign + magnitude, sign - magnitude);
  return where(magnitude > to_bits(highest(dtype), dtype), sign | (sign - 1), number);
}

Tile scatter(const char* name, Opcode combine, const Tile& x, const Tile& positions, const Tile& values, int axis,
             const Where& where) {
  Recorder& recorder = Recorder::at(where);
  const Recorder::Content table = recorder.read(x);
  const Type type{ir::accumulator_dtype(recorder.dtype(table)), recorder.shape(table)};
  axis = resolve_axis(recorder, name, axis, type.shape.size());
  const Value places = position_value(recorder, str(name, ": a position").c_str(), positions, int32);
  const Value updates = recorder.value(values, type.dtype);

  const Shape offered = common_shape(recorder, name, recorder.type(places).shape, recorder.type(updates).shape);
  Shape shape = type.shape;
  shape[axis] = offered.size() == shape.size() ? offered[axis] : 1;
  recorder.require(
      (offered.empty() || offered.size() == shape.size()) && common_shape(recorder, name, shape, offered) == shape,
      name, ": positions and values of shape ", offered, " do not suit a tile of shape ", type.shape, " along axis ",
      axis);
  return recorder.tile(recorder.emit(
      Opcode::scatter,
      {recorder.value(table, type.dtype), recorder.broadcast(places, shape), recorder.broadcast(updates, shape)}, type,
      {axis, static_cast<std::int64_t>(combine)}));
}

}  // namespace

Tile ordered_bits(const Tile& x, bool descending) { return descending ? ~ascending_bits(x) : ascending_bits(x); }

Tile argsort(const Tile& keys, const SortOptions& options, Where where) {
  Recorder& recorder = Recorder::at(where);
  const auto [dtype, shape] = recorder.type(recorder.value(keys));
  const int axis = resolve_axis(recorder, "argsort", options.axis, shape.size());
  const int bits = options.bits.value_or(ordered_bit_count(dtype));
  recorder.require(!options.bits || (is_integer(dtype) && bits >= 1 && bits <= ordered_bit_count(dtype)),
                   "argsort: cannot sort ", dtype, " by ", bits, " of its bits");
  const Value ordered = recorder.value(ordered_bits(keys, options.descending));
  return Recorder::at(where).tile(recorder.emit(Opcode::argsort, {ordered}, {int32, shape}, {axis, bits}));
}

std::vector<Tile> sort(const std::vector<Tile>& tiles, const SortOptions& options, Where where) {
  Recorder::at(where).require(!tiles.empty(), "sort: needs at least one tile");
  const Tile order = argsort(tiles[0], options, where);
  std::vector<Tile> sorted;
  sorted.reserve(tiles.size());
  for (const Tile& tile : tiles)
    sorted.push_back(gather(broadcast_to(tile, order.shape(), where), order, options.axis, where));
  return sorted;
}

Tile scatter_add(const Tile& x, const Tile& positions, const Tile& values, int axis, Where where) {
  return scatter("scatter_add", Opcode::add, x, positions, values, axis, where);
}

Tile scatter_mul(const Tile& x, const Tile& positions, const Tile& values, int axis, Where where) {
  return scatter("scatter_mul", Opcode::multiply, x, positions, values, axis, where);
}

Tile scatter_max(const Tile& x, const Tile& positions, const Tile& values, int axis, Where where) {
  return scatter("scatter_max", Opcode::maximum, x, positions, values, axis, where);
}

Tile scatter_min(const Tile& x, const Tile& positions, const Tile& values, int axis, Where where) {
  return scatter("scatter_min", Opcode::minimum, x, positions, values, axis, where);
}

}  // namespace tegula::lang
