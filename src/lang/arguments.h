// Checks and conversions that the functions of the tile language share. `name` is the function, for its errors.
#pragma once

#include <span>

#include "lang/recorder.h"

namespace tegula::lang {

/// Counts a negative axis from the end.
int resolve_axis(const Recorder& recorder, const char* name, int axis, std::size_t rank);

void require_tile_shape(const Recorder& recorder, const char* name, const Shape& shape);

/// The shape that `a` and `b` broadcast to.
Shape common_shape(const Recorder& recorder, const char* name, const Shape& a, const Shape& b);

/// The dtype that `operands` meet in.
Dtype common_dtype(const Recorder& recorder, const char* name, std::span<const Recorder::Content> operands);

/// Refuses all but a tile of bools.
Value condition_value(Recorder& recorder, const char* name, const Tile& condition);

/// Converts positions to `dtype`, which is int32 or int64. Those that it cannot hold stay beyond every bound.
Value position_value(Recorder& recorder, const char* name, const Tile& positions, Dtype dtype);

/// A scalar position, in the index dtype.
Value index_value(Recorder& recorder, const char* name, const Tile& index);

/// The start, stop and step of a loop, in the dtype of its counter: the index dtype, or int64 if one of them needs it.
std::vector<Value> loop_bounds(Recorder& recorder, const Tile& start, const Tile& stop, const Tile& step);

/// Refuses a message with more of "{}" than there are values.
void require_values_for(const Recorder& recorder, const char* name, std::string_view message, std::size_t values);

/// The integer that `tile` is known to be while it is recorded.
std::optional<std::int64_t> known_integer(Recorder& recorder, const Tile& tile);

}  // namespace tegula::lang
