#include "kernels/routing.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/formula.h"

namespace tegula::kernels {
namespace {

using namespace lang;

constexpr std::int64_t most_spans = 16;

/// Calls `visit` with each tile of rows in this block's span: its first row, and which of them are in this block's
/// group.
void for_each_tile(const Choices& choices, const Operand& counts,
                   const std::function<void(const Tile& first, const Tile& members)>& visit) {
  const std::int64_t extent = target().tile_elements();
  const std::int64_t rows = choices.ids.shape.front();
  const Tile span = index_parameter(ceil_div(rows, counts.shape.back() * extent)) * extent;
  const Tile begin = block_id(1) * span;
  for (const Tile first : range(begin, begin + minimum(span, index_parameter(rows) - begin), extent)) {
    visit(first, load_groups(choices, first, {extent}, block_id(0) == 0) == block_id(0));
  }
}

/// Writes `entry` to the segments from `first` up to `last`.
void fill_segments(const View& segments, const Tile& first, const Tile& last, const std::vector<Tile>& entry) {
  const Shape extent{target().tile_elements() / 16, segment_fields};
  Tile entries = zeros(extent, segments.dtype());
  for (int field = 0; field < segment_fields; ++field) {
    entries = where(iota(extent, 1) == field, astype(entry[field], segments.dtype()), entries);
  }
  for (const Tile segment : range(first, last, extent.front()))
    store(segments.narrow(0, 0, last), {segment, 0}, entries);
}

}  // namespace

Tile load_groups(const Choices& choices, const Tile& first, const Shape& extent, const Tile& checks) {
  const View ids = input(choices.ids);
  const Tile expert = checked_index(load(ids, {first}, extent), choices.experts, choices.raising_operator, !checks);
  const Tile group = where(expert < 0, parameter(choices.experts, int32), expert);
  return extent.empty() ? group : where(iota(extent) < ids.shape(0) - first, group, -1);
}

std::int64_t most_segments(std::int64_t rows, std::int64_t experts, std::int64_t segment_rows) {
  return (rows + (experts + 1) * (segment_rows - 1)) / segment_rows;
}

Shape counts_shape(const Choices& choices, const Target& target) {
  const std::int64_t groups = choices.experts + 1;
  const std::int64_t tiles = ceil_div(choices.ids.shape.front(), target.tile_elements());
  const std::int64_t spans = std::min({ceil_div(8 * std::int64_t{target.compute_units}, groups), tiles, most_spans});
  return {groups, ceil_div(tiles, ceil_div(tiles, spans))};
}

Grid count_groups(const Choices& choices, const Operand& counts) {
  Tile found = zeros({target().tile_elements()}, counts.dtype);
  for_each_tile(choices, counts, [&](const Tile& /*first*/, const Tile& members) { found += astype(members, int32); });
  store(output(counts), {block_id(0), block_id(1)}, sum(found));
  return {counts.shape.front(), counts.shape.back()};
}

Grid sort_groups(const Choices& choices, const Operand& counts, std::int64_t segment_rows, const Routes& routes) {
  const View counted = input(counts);
  const View order = output(routes.order);
  const View segments = output(routes.segments);
  const Tile group = block_id(0);
  const auto segments_of = [&](const Tile& size) { return (size + (segment_rows - 1)) / segment_rows; };

  const std::int64_t step = target().tile_elements() / most_spans;
  Tile rows_before = zeros({step}, counts.dtype);
  Tile segments_before = rows_before;
  for (const Tile earlier : range(0, group, step)) {
    const Tile sizes = sum(load(counted.narrow(0, 0, group), {earlier, 0}, {step, most_spans}), {.axis = 1});
    rows_before += sizes;
    segments_before += segments_of(sizes);
  }
  const Tile start = sum(rows_before);
  const Tile spans = load(counted, {group, 0}, {most_spans});

  Tile next = start + sum(where(iota({most_spans}) < block_id(1), spans, 0));
  for_each_tile(choices, counts, [&](const Tile& first, const Tile& members) {
    const Tile rows = first + iota(members.shape());
    store(order, {next + cumsum(members) - 1}, rows, {.mask = members});
    next += sum(members);
  });

  if_(block_id(1) == 0, [&] {
    const Tile size = sum(spans);
    const Tile first = astype(sum(segments_before), group.dtype());
    const Tile last = first + astype(segments_of(size), group.dtype());
    fill_segments(segments, first, where(group + 1 == grid_size(0), segments.shape(0), last),
                  {group, first, start, size});
  });
  return {counts.shape.front(), counts.shape.back()};
}

}  // namespace tegula::kernels
