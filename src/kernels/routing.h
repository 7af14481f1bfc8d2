// Sorts rows into groups by their expert, and cuts each group into the segments that tiles of a product take.
#pragma once

#include <cstdint>
#include <string>

#include "lang/trace.h"

namespace tegula::kernels {

/// Which of `experts` each row has chosen.
struct Choices {
  lang::Operand ids;  ///< [rows], integers.
  std::int64_t experts = 1;
  /// With a name, a negative id counts from the end and one out of range is an error. Without, both are dropped.
  std::string raising_operator;
};

/// The int32 groups of `extent` rows from `first`, or -1 beyond the last row. There is a group for each expert, and a
/// last one for the rows without. A bad id is reported if `checks` holds.
lang::Tile load_groups(const Choices& choices, const lang::Tile& first, const Shape& extent, const lang::Tile& checks);

struct Routes {
  /// [rows]: their numbers, by group and then in order.
  lang::Operand order;
  /// [segments, `segment_fields`]. Those that no group needs repeat the last group's entry.
  lang::Operand segments;
};

/// What the entry of a segment says of its group.
enum SegmentField : std::uint8_t { group_number, first_segment, group_start, group_size, segment_fields };

/// No segment but a group's last has fewer rows.
inline constexpr std::int64_t least_segment_rows = 16;

/// The most segments of `segment_rows` that any choices can need.
std::int64_t most_segments(std::int64_t rows, std::int64_t experts, std::int64_t segment_rows);

/// [groups, spans]: rows are cut into spans, and a block looks for one group in one span.
Shape counts_shape(const Choices& choices, const Target& target);

// The two launches, within `lang::trace`.
Grid count_groups(const Choices& choices, const lang::Operand& counts);
Grid sort_groups(const Choices& choices, const lang::Operand& counts, std::int64_t segment_rows, const Routes& routes);

}  // namespace tegula::kernels
