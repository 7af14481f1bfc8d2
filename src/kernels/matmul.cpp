#include "kernels/matmul.h"

#include <algorithm>
#include <numeric>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/blocking.h"
#include "kernels/tuning.h"
#include "lang/accumulator.h"

namespace tegula::kernels {
namespace {

using namespace lang;

std::vector<Tile> batch_position(const Shape& batch) {
  std::vector<Tile> position(batch.size(), 0);
  if (position.empty()) return position;
  Tile rest = block_id(1);
  for (std::size_t axis = position.size() - 1; axis > 0; --axis) {
    const Tile size = index_parameter(batch[axis]);
    position[axis] = rest % size;
    rest = rest / size;
  }
  position[0] = rest;
  return position;
}

/// Some of a tile's columns, with an accumulator for each product.
struct Strip {
  Tile column;
  std::vector<Tile> accumulators;
};

std::vector<Strip> strips_of(const ProductBlocking& tile, const Tile& column, std::size_t products, Dtype dtype) {
  std::vector<Strip> strips;
  std::int64_t start = 0;
  for (const std::int64_t width : strip_widths(tile.n, target())) {
    strips.push_back({start == 0 ? column : column + start, std::vector(products, zeros({tile.m, width}, dtype))});
    start += width;
  }
  return strips;
}

}  // namespace

ProductSizes Matmul::sizes(const Target& target) const {
  const Operand& first = b.front();
  const bool bytes = itemsize(a.dtype) == 1 && itemsize(first.dtype) == 1;
  const Dtype dtype = packed || bytes ? a.dtype : result_type(a.dtype, first.dtype);
  ProductSizes sizes{.m = a.shape.end()[-2],
                     .n = first.shape.back(),
                     .k = packed ? packed->length : first.shape.end()[-2],
                     .batch = element_count({first.shape.begin(), first.shape.end() - 2}),
                     .products = std::ssize(b),
                     .dtype = dtype,
                     .k_is_contiguous = first.strides.end()[-2] == 1,
                     .aligned = has_aligned_rows(a) && std::ranges::all_of(b, has_aligned_rows),
                     .has_prologue = static_cast<bool>(prologue),
                     .right = packed ? dtype : first.dtype,
                     .precision = precision,
                     .splits = splits,
                     .reads_in_epilogue = reads_in_epilogue,
                     .in_strips = true};
  // What a matrix unit cannot take as it lies passes through registers, as misaligned rows do.
  if (const MatrixInstruction* mma = sizes.m == 1 ? nullptr : matrix_instruction_for(sizes, target)) {
    const bool along_k = sizes.k_is_contiguous && a.strides.back() == 1;
    sizes.aligned &= a.dtype == mma->left && first.dtype == mma->right && (along_k || !mma->needs_k_contiguous);
  }
  return sizes;
}

Grid matmul(const Matmul& problem) {
  const ProductSizes sizes = problem.sizes(target());
  const std::optional<Passes> passes = choose_passes(sizes, problem.packed, target());
  ProductBlocking tile = passes ? passes->tile : choose_blocking(sizes, problem.packed, target());
  if (!passes && !target().hides_latency()) {
    if (!is_skinny(tile.m)) tile.m = tunable("m", tile.m);
    tile.n = tunable("n", tile.n);
    tile.k = tunable("k", tile.k);
  }
  const std::int64_t rows = ceil_div(sizes.m, tile.m);
  const std::int64_t columns = ceil_div(sizes.n, tile.n);
  hint(tile.hints);
  hint({.prefetch = is_skinny(tile.m)});

  const auto [tile_row, tile_column] =
      is_skinny(tile.m) && rows == 1 ? std::pair<Tile, Tile>(0, block_id(0))
                                     : place_in_bands(block_id(0), index_parameter(rows), index_parameter(columns));
  // TMA is slow to fill in what lies beyond an edge, so the last tiles move back to overlap their neighbours.
  const bool overlaps = problem.may_overlap && sizes.aligned && tile.hints.persistent;
  const auto start = [&](const Tile& number, std::int64_t extent, std::int64_t size) {
    if (!overlaps || size < extent) return number * extent;
    return minimum(number * extent, assume_multiple(index_parameter(size - extent), std::gcd(size, 16)));
  };
  const Tile row = start(tile_row, tile.m, sizes.m);
  const Tile column = start(tile_column, tile.n, sizes.n);
  const std::vector<Tile> batch = batch_position({problem.a.shape.begin(), problem.a.shape.end() - 2});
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
      if (problem.packed && problem.packed->length % tile.k == 0) return astype(computed(window), problem.a.dtype);
      const Tile inside = window.origin.back() + iota({1, tile.k}, 1) < depth;
      return where(inside, astype(computed(window), problem.a.dtype), 0);
    };
  } else {
    a = [view = input(problem.a)](const Window& window) { return load(view, window.origin, window.extent); };
  }

  std::vector<Strip> strips = strips_of(tile, column, problem.b.size(), ir::accumulator_dtype(sizes.dtype));
  const auto step = [&](const Tile& k) {
    std::optional<Tile> left;
    const auto shared_left = [&] { return left ? *left : left.emplace(a({at(row, k), {tile.m, tile.k}})); };
    for (Strip& strip : strips)
      b.multiply(shared_left, tile.k, at(k, strip.column), strip.accumulators, problem.precision);
  };
  if (passes) {
    strips.front().accumulators =
        b.multiply_in_passes([&] { return a({at(row, 0), {tile.m, tile.k}}); }, *passes, at(0, column));
  } else if (problem.packed && is_skinny(tile.m) && problem.packed->length <= tile.k && tile.k <= 4096) {
    // Beside packed weights even a loop of one step is felt, unless the step is long.
    step(0);
  } else if (problem.splits > 1) {
    const Tile share = index_parameter(ceil_div(ceil_div(sizes.k, tile.k), problem.splits)) * tile.k;
    const Tile first = block_id(2) * share;
    // A last share may begin beyond the end, and must still fit the indices.
    index_parameter(sizes.k + problem.splits * tile.k);
    for (const Tile k : range(first, minimum(first + share, depth), tile.k)) step(k);
  } else {
    for (const Tile k : range(0, depth, tile.k)) step(k);
  }
  for (const Strip& strip : strips) {
    std::vector<Tile> origin = at(row, strip.column);
    if (problem.splits > 1) origin.insert(origin.end() - 2, block_id(2));
    problem.epilogue({origin, strip.accumulators.front().shape()}, strip.accumulators);
  }
  return {rows * columns, sizes.batch, problem.splits};
}

Grid add_parts(const std::vector<Operand>& parts, const Epilogue& epilogue) {
  const Shape& shape = parts.front().shape;
  const std::int64_t splits = shape.end()[-3], m = shape.end()[-2], n = shape.back();
  // A block loads many parts at once, since it waits for each load: as many as leave it a few sectors of each.
  const std::int64_t elements = 2 * target().tile_elements();
  const std::int64_t depth =
      std::min(ceil_pow2(splits), std::max<std::int64_t>(target().hides_latency() ? elements / 16 : 0, 32));
  const std::int64_t area = std::max<std::int64_t>(elements / depth, 1);
  const std::int64_t width = std::min(ceil_pow2(n), area), height = std::min(ceil_pow2(m), area / width);
  const Tile columns = index_parameter(ceil_div(n, width));
  std::vector<Tile> origin = batch_position({shape.begin(), shape.end() - 3});
  origin.insert(origin.end(), {block_id(0) / columns * height, block_id(0) % columns * width});

  std::vector<Tile> sums;
  for (const Operand& operand : parts) {
    const View view = input(operand);
    Tile total = zeros({depth, height, width}, operand.dtype);
    for (const Tile split : range(0, view.shape(-3), depth)) {
      std::vector<Tile> from = origin;
      from.insert(from.end() - 2, split);
      total += load(view, from, total.shape());
    }
    sums.push_back(astype(sum(total, {.axis = 0}), operand.dtype));
  }
  epilogue({origin, {height, width}}, sums);
  return {ceil_div(m, height) * ceil_div(n, width), element_count({shape.begin(), shape.end() - 3})};
}

}  // namespace tegula::kernels
