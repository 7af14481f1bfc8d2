#include "kernels/column_sums.h"

#include <algorithm>

#include "core/extent.h"

namespace tegula::kernels {
namespace {

using namespace lang;

/// The most terms that one element of a tile adds up in turn.
constexpr std::int64_t longest_run = 64;
/// Of a tile, for each thread. It also holds as many running totals for each sum.
constexpr std::int64_t own_elements = 16;

std::int64_t widest_tile(const Target& target) { return target.tile_elements() * (compiles_slowly(target) ? 1 : 4); }

/// Threads meet for each reduction of a row, so blocks are small and many: each has one row, unless that is short.
Shape tile_for(std::int64_t length, const Target& target) {
  const std::int64_t width = std::min(ceil_pow2(length), widest_tile(target));
  const std::int64_t elements = target.tile_elements() / (target.hides_latency() ? 2 : 1);
  return {std::max<std::int64_t>(elements / width, 1), width};
}

int threads_for(const Shape& tile, const Target& target) {
  const std::int64_t most = std::min(2 * target.block_threads, target.max_threads);
  return static_cast<int>(std::clamp<std::int64_t>(element_count(tile) / own_elements, 1, most));
}

}  // namespace

bool holds_whole_rows(std::int64_t length, const Target& target) { return length <= widest_tile(target); }

std::int64_t count_parts(const Shape& shape, const Target& target) {
  const Shape tile = tile_for(shape.back(), target);
  const std::int64_t chunks = ceil_div(element_count(shape) / shape.back(), tile[0]);
  // So many elements take four times the registers with which a compute unit would hold all its threads.
  const std::int64_t resident = target.hides_latency() ? target.resident_threads / 4 / threads_for(tile, target) : 1;
  const std::int64_t wanted =
      ceil_div(summing_units(target) * std::max<std::int64_t>(resident, 1), ceil_div(shape.back(), tile[1]));
  return ceil_div(chunks, std::min(ceil_div(chunks, wanted), longest_run));
}

Grid column_sums(ColumnSums problem) {
  const int last = static_cast<int>(problem.input.shape.size()) - 1;
  std::vector<Operand*> arrays = problem.input.arrays();
  for (Operand* array : problem.output.arrays()) arrays.push_back(array);
  Regrouping groups = merge_axes(problem.input.shape, axis_range(0, last), arrays);
  if (groups.empty()) groups.emplace_back();
  groups.push_back({last});
  problem.input.regroup(groups);
  problem.output.regroup(groups);

  const Shape& shape = problem.input.shape;
  const Shape rows(shape.begin(), shape.end() - 1), extent = tile_for(shape.back(), target());
  if (target().hides_latency()) hint({.threads = threads_for(extent, target())});
  const Evaluator input(problem.input);
  const Writer writer(problem.output);
  const Tiling chunks(rows, {extent[0]});
  const std::int64_t parts = problem.parts.empty() ? count_parts(shape, target()) : problem.parts.front().shape[0];
  const Tile column = holds_whole_rows(shape.back(), target()) ? Tile(0) : block_id(1) * extent[1];
  const Tile height = index_parameter(rows.back());

  std::vector<Tile> totals;
  totals.reserve(problem.parts.size());
  for (const Operand& part : problem.parts) totals.push_back(zeros(extent, part.dtype));
  for (const Tile chunk : range(block_id(0), index_parameter(tile_count(rows, {extent[0]})), index_parameter(parts))) {
    Window window{chunks.origin(chunk), extent};
    const Tile inside = extent[0] == 1 ? Tile(true) : window.origin.back() + iota({extent[0], 1}, 0) < height;
    window.origin.push_back(column);
    const std::vector<Tile> results = input.at_with_loads_first(window);
    const std::size_t first = results.size() - totals.size();
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i] = totals[i] + where(inside, results[first + i], 0);
    writer(window, {results.front()});
  }
  for (std::size_t i = 0; i < totals.size(); ++i)
    store(output(problem.parts[i]), {block_id(0), column}, sum(totals[i], {.axis = 0, .keepdims = true}));
  return {parts, ceil_div(shape.back(), extent[1])};
}

}  // namespace tegula::kernels
