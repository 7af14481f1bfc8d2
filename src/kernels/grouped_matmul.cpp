#include "kernels/grouped_matmul.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/blocking.h"
#include "lang/accumulator.h"

namespace tegula::kernels {
namespace {

using namespace lang;

/// For `batch` groups of `m` rows.
ProductBlocking choose_blocking(const GroupedMatmul& problem, std::int64_t batch, std::int64_t m) {
  const Operand& w = problem.w.front();
  const ProductSizes sizes{
      .m = m,
      .n = w.shape[2],
      .k = w.shape[1],
      .batch = batch,
      .products = std::ssize(problem.w),
      .dtype = problem.x.dtype,
      .k_is_contiguous = w.strides[1] == 1,
      .aligned = has_aligned_rows(problem.x) && std::ranges::all_of(problem.w, has_aligned_rows),
  };
  ProductBlocking tile = choose_blocking(sizes, problem.packed, target());
  // The routes have settled the height, which a GPU makes room for. A CPU's step must not follow from its threads.
  if (tile.m < m && target().has_threads())
    tile.k = std::max<std::int64_t>(tile.k * tile.m / m, std::min<std::int64_t>(tile.k, 16));
  tile.k = whole_steps(tile.k, problem.packed, target());
  tile.m = m;
  hint(tile.hints);
  return tile;
}

/// The sums of a tile whose `rows` of the result all have one `expert`. Without `terms` they are zeros, whatever `x`
/// holds.
std::vector<Tile> multiply(const GroupedMatmul& problem, const ProductBlocking& tile, const Tile& rows,
                           const Tile& column, const Tile& expert, const Tile& terms) {
  const View x = input(problem.x);
  const Weights w(problem.w, problem.packed);
  const Tile sources = problem.top == 1 ? rows : rows / index_parameter(problem.top);

  std::vector<Tile> sums(problem.w.size(), zeros({tile.m, tile.n}, ir::accumulator_dtype(x.dtype())));
  for (const Tile k : range(0, where(terms, x.shape(1), 0), tile.k)) {
    w.multiply([&] { return load(x, {sources, k}, {tile.m, tile.k}); }, tile.k, {expert, k, column}, sums);
  }
  return sums;
}

// Rows vary fastest in the grid, so those that share an expert share its weights in cache.
Grid multiply_all(const GroupedMatmul& problem, const Choices& choices) {
  const std::int64_t rows = choices.ids.shape.front();
  const ProductBlocking tile = choose_blocking(problem, rows, 1);
  const Tile row = block_id(0);
  const Tile column = block_id(1) * tile.n;
  const Tile group = load_groups(choices, row, {}, true);
  problem.epilogue({{row, column}, {1, tile.n}},
                   multiply(problem, tile, row, column, group, group < index_parameter(choices.experts)));
  return {rows, ceil_div(problem.w.front().shape[2], tile.n)};
}

// The grid is as long as the worst choices need. Each group's blocks are neighbours, and the idle ones come last.
Grid multiply_all(const GroupedMatmul& problem, const Routes& routes) {
  const std::int64_t rows = routes.order.shape.front();
  const std::int64_t experts = problem.w.front().shape[0];
  const std::int64_t height = segment_rows(rows, experts, problem.x.dtype, target());
  const ProductBlocking tile = choose_blocking(problem, std::max(experts, rows / height), height);
  const std::int64_t width = ceil_div(problem.w.front().shape[2], tile.n);

  const Tile columns = index_parameter(width);
  const View segments = input(routes.segments);
  const auto field = [&](SegmentField name) {
    return astype(load(segments, {block_id(0) / columns, static_cast<int>(name)}), columns.dtype());
  };
  const Tile group = field(group_number);
  const Tile size = field(group_size);
  const Tile block = block_id(0) - field(first_segment) * columns;
  const Tile group_segments = (size + (tile.m - 1)) / tile.m;
  const Tile busy = block < group_segments * columns;
  const auto [segment, tile_column] = place_in_bands(block, group_segments, columns);
  const Tile column = tile_column * tile.n;

  // A place that the segment does not fill names the row after the last, which loads and stores skip.
  const View order = input(routes.order);
  const Tile first = field(group_start) + segment * tile.m;
  const Tile filled = iota({tile.m}) < where(busy, size - segment * tile.m, 0);
  const Tile beyond = order.shape(0);
  const Tile sources = where(filled, load(order, {first}, {tile.m}), beyond);
  const std::vector<Tile> sums =
      multiply(problem, tile, sources, column, group, busy && group < index_parameter(experts));
  // Loaded again, which frees their registers for the loop.
  const Tile targets = load(order, {first}, {tile.m}, {.mask = filled, .fill = beyond});
  problem.epilogue({{expand_dims(targets, 1), column}, {tile.m, tile.n}}, sums);
  return {most_segments(rows, experts, tile.m) * width};
}

}  // namespace

std::int64_t segment_rows(std::int64_t rows, std::int64_t experts, Dtype dtype, const Target& target) {
  // Somewhat more than the mean, so that most small groups fit in one segment.
  const std::int64_t usual = std::max(ceil_div(rows + rows / 4, experts), least_segment_rows);
  const std::int64_t plenty = 1 << 16;
  return choose_blocking({.m = usual, .n = plenty, .k = plenty, .dtype = dtype, .aligned = true}, target).m;
}

Grid grouped_matmul(const GroupedMatmul& problem) {
  return std::visit([&](const auto& routing) { return multiply_all(problem, routing); }, problem.routing);
}

}  // namespace tegula::kernels
