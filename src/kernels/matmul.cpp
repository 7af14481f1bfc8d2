#include "kernels/matmul.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/blocking.h"
#include "kernels/tuning.h"
#include "lang/accumulator.h"

namespace tegula::kernels {
namespace {

using namespace lang;

std::vector<Tile> batch_position(const Operand& a) {
  std::vector<Tile> position(a.shape.size() - 2, 0);
  if (position.empty()) return position;
  Tile rest = block_id(1);
  for (std::size_t axis = position.size() - 1; axis > 0; --axis) {
    const Tile size = index_parameter(a.shape[axis]);
    position[axis] = rest % size;
    rest = rest / size;
  }
  position[0] = rest;
  return position;
}

}  // namespace

Grid matmul(const Matmul& problem) {
  const Operand& first = problem.b.front();
  const std::size_t rank = first.shape.size();
  const ProductSizes sizes{
      .m = problem.a.shape[rank - 2],
      .n = first.shape[rank - 1],
      .k = first.shape[rank - 2],
      .batch = element_count({first.shape.begin(), first.shape.end() - 2}),
      .products = std::ssize(problem.b),
      .dtype = problem.a.dtype,
      .k_is_contiguous = first.strides[rank - 2] == 1,
      .aligned = has_aligned_rows(problem.a) && std::ranges::all_of(problem.b, has_aligned_rows),
      .has_prologue = static_cast<bool>(problem.prologue),
  };
  const std::optional<Passes> passes = choose_passes(sizes, problem.packed, target());
  ProductBlocking tile = passes ? passes->tile : choose_blocking(sizes, problem.packed, target());
  if (!passes) {
    if (!is_thin(sizes.m)) tile.m = tunable("m", tile.m);
    tile.n = tunable("n", tile.n);
    tile.k = tunable("k", tile.k);
  }
  const std::int64_t rows = ceil_div(sizes.m, tile.m);
  const std::int64_t columns = ceil_div(sizes.n, tile.n);
  hint(tile.hints);
  hint({.prefetch = is_thin(sizes.m)});

  const auto [tile_row, tile_column] =
      is_thin(sizes.m) && rows == 1 ? std::pair<Tile, Tile>(0, block_id(0))
                                    : place_in_bands(block_id(0), index_parameter(rows), index_parameter(columns));
  const Tile row = tile_row * tile.m;
  const Tile column = tile_column * tile.n;
  const std::vector<Tile> batch = batch_position(problem.a);
  const auto at = [&](const Tile& i, const Tile& j) {
    std::vector<Tile> origin = batch;
    origin.insert(origin.end(), {i, j});
    return origin;
  };

  const Weights b(problem.b, problem.packed);
  const Tile depth = b.depth();

  Source a;
  if (problem.prologue) {
    a = [&, computed = problem.prologue({at(row, 0), {tile.m, tile.k}})](const Window& window) {
      // Beside packed weights, the mask would be a noticeable part of the work.
      if (problem.packed && problem.packed->length % tile.k == 0) return astype(computed(window), sizes.dtype);
      const Tile inside = window.origin.back() + iota({1, tile.k}, 1) < depth;
      return where(inside, astype(computed(window), sizes.dtype), 0);
    };
  } else {
    a = [view = input(problem.a)](const Window& window) { return load(view, window.origin, window.extent); };
  }

  std::vector<Tile> sums(problem.b.size(), zeros({tile.m, tile.n}, ir::accumulator_dtype(sizes.dtype)));
  const auto step = [&](const Tile& k) {
    b.multiply([&] { return a({at(row, k), {tile.m, tile.k}}); }, tile.k, at(k, column), sums);
  };
  if (passes) {
    sums = b.multiply_in_passes([&] { return a({at(row, 0), {tile.m, tile.k}}); }, *passes, at(0, column));
  } else if (problem.packed && problem.packed->length <= tile.k && tile.k <= 4096) {
    // Beside packed weights even a loop of one step is felt, unless the step is long.
    step(0);
  } else {
    for (const Tile k : range(0, depth, tile.k)) step(k);
  }
  problem.epilogue({at(row, column), {tile.m, tile.n}}, sums);
  return {rows * columns, sizes.batch};
}

}  // namespace tegula::kernels
