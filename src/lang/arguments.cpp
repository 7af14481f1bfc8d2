#include "lang/arguments.h"

#include <algorithm>

#include "core/number.h"

namespace tegula::lang {
namespace {

Value scalar_position(Recorder& recorder, const char* name, const Tile& position, Dtype dtype) {
  const Value value = position_value(recorder, name, position, dtype);
  const Shape shape = recorder.type(value).shape;
  recorder.require(shape.empty(), name, " must be a scalar, not a tile of shape ", shape);
  return value;
}

}  // namespace

int resolve_axis(const Recorder& recorder, const char* name, int axis, std::size_t rank) {
  const int count = static_cast<int>(rank);
  recorder.require(axis >= -count && axis < count, name, ": axis ", axis, " is out of range for rank ", count);
  return axis < 0 ? axis + count : axis;
}

void require_tile_shape(const Recorder& recorder, const char* name, const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    recorder.require(extent >= 1, name, ": a tile's extents must be at least 1, not ", shape);
    recorder.require(extent <= max_tile_elements / count, name, ": a tile of shape ", shape, " has more than ",
                     max_tile_elements, " elements");
    count *= extent;
  }
}

Shape common_shape(const Recorder& recorder, const char* name, const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (auto extent = shape.end() - std::ssize(shorter); const std::int64_t other : shorter) {
    recorder.require(*extent == other || *extent == 1 || other == 1, name, ": shapes ", a, " and ", b,
                     " do not broadcast");
    *extent = std::max(*extent, other);
    ++extent;
  }
  require_tile_shape(recorder, name, shape);
  return shape;
}

Dtype common_dtype(const Recorder& recorder, const char* name, std::span<const Recorder::Content> operands) {
  Dtype of_tiles = bool_;
  Dtype of_numbers = bool_;
  bool has_weak_float = false;
  for (const Recorder::Content& operand : operands) {
    const Dtype dtype = recorder.dtype(operand);
    if (operand.number || (operand.weak && is_floating(dtype))) {
      has_weak_float |= operand.weak;
      of_numbers = std::max(of_numbers, dtype);
      continue;
    }
    try {
      of_tiles = result_type(of_tiles, dtype);
    } catch (const Error& error) {
      recorder.refuse(str(name, ": ", error.what()));
    }
  }
  if (of_numbers == int64 && std::ranges::all_of(operands, &Recorder::Content::is_number)) return int64;
  if (has_weak_float && is_narrow_float(of_tiles)) return float32;
  return kind(of_numbers) > kind(of_tiles) ? of_numbers : of_tiles;
}

Value condition_value(Recorder& recorder, const char* name, const Tile& condition) {
  const Recorder::Content content = recorder.read(condition);
  recorder.require(recorder.dtype(content) == bool_, name, " must be a bool, not ", recorder.dtype(content));
  return recorder.value(content, bool_);
}

Value position_value(Recorder& recorder, const char* name, const Tile& positions, Dtype dtype) {
  const Recorder::Content content = recorder.read(positions);
  const Dtype from = recorder.dtype(content);
  recorder.require(is_integer(from), name, " must be an integer, not ", from);
  if (from == dtype || itemsize(from) < itemsize(dtype)) return recorder.value(content, dtype);

  const Type type{from, recorder.shape(content)};
  const std::int64_t limit = dtype == int32 ? int32_index_limit : INT64_MAX - max_tile_elements;
  const auto bound = [&](std::int64_t n) { return recorder.broadcast(recorder.constant(n, from), type.shape); };
  Value clamped = recorder.emit(Opcode::minimum, {recorder.value(content, from), bound(limit)}, type);
  if (is_signed_integer(from)) clamped = recorder.emit(Opcode::maximum, {clamped, bound(-limit)}, type);
  return recorder.value(Recorder::Content{clamped}, dtype);
}

Value index_value(Recorder& recorder, const char* name, const Tile& index) {
  return scalar_position(recorder, name, index, recorder.index_dtype());
}

std::vector<Value> loop_bounds(Recorder& recorder, const Tile& start, const Tile& stop, const Tile& step) {
  const auto is_wide = [](const Tile& bound) { return itemsize(bound.dtype()) == 8 || bound.dtype() == uint32; };
  const Dtype dtype = is_wide(start) || is_wide(stop) || is_wide(step) ? int64 : recorder.index_dtype();
  return {scalar_position(recorder, "range: the start", start, dtype),
          scalar_position(recorder, "range: the stop", stop, dtype),
          scalar_position(recorder, "range: the step", step, dtype)};
}

void require_values_for(const Recorder& recorder, const char* name, std::string_view message, std::size_t values) {
  std::size_t places = 0;
  for (auto at = message.find("{}"); at != std::string_view::npos; at = message.find("{}", at + 2)) ++places;
  recorder.require(places <= values, name, ": the message has ", places, " places for ", values, " values");
}

std::optional<std::int64_t> known_integer(Recorder& recorder, const Tile& tile) {
  const auto [value, number, weak] = recorder.read(tile);
  if (!number || value != Value{} || number->dtype() != int64) return std::nullopt;
  return number->to<std::int64_t>();
}

}  // namespace tegula::lang
