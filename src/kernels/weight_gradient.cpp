#include "kernels/weight_gradient.h"

#include <algorithm>
#include <functional>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"
#include "lang/accumulator.h"

namespace tegula::kernels {
namespace {

using namespace lang;

/// A product of fewer rows, columns or terms is padded to this many.
constexpr std::int64_t least_side = 16;
/// A part of a sum has at least this many terms, to be worth storing.
constexpr std::int64_t shortest_part = 512;

/// How to cut `count` sums, each of about `terms` outer products of a row of `left` and one of `right`.
struct Blocking {
  ProductBlocking tile;
  std::int64_t rows, columns;  ///< Of tiles.
  std::int64_t splits;

  Blocking(const Operand& left, const Operand& right, std::int64_t count, std::int64_t terms, const Target& target) {
    const std::int64_t most_splits = std::max<std::int64_t>(terms / shortest_part, 1);
    const bool serial = !target.has_threads();
    const ProductSizes sizes{.m = std::max(left.shape.back(), least_side),
                             .n = std::max(right.shape.back(), least_side),
                             .k = std::max(terms, least_side),
                             .batch = count * most_splits,
                             .dtype = left.dtype,
                             .aligned = has_aligned_rows(left) && has_aligned_rows(right)};
    tile = compiles_slowly(target) ? ProductBlocking{16, 16, 4, {.threads = 16}} : choose_blocking(sizes, target);
    // Gathering more rows would take more registers than a producer has.
    if (!serial) tile.k = std::min<std::int64_t>(tile.k, 64);
    rows = ceil_div(left.shape.back(), tile.m);
    columns = ceil_div(right.shape.back(), tile.n);
    const bool small_blocks = !serial && target.matrix_instruction(left.dtype, left.dtype) == nullptr;
    const std::int64_t wanted = std::int64_t{small_blocks ? 4 : 1} * target.compute_units;
    splits = std::clamp<std::int64_t>(wanted / (count * rows * columns), 1, most_splits);
  }
};

/// The two operands of a step, [k, m] from a row and [k, n] from a column of the sums.
using Step = std::function<std::pair<Tile, Tile>(const Tile& step, const Tile& row, const Tile& column)>;

/// Sums this block's share of `steps` into matrix `block_id(1)` of `parts`, which is [splits, matrices, m, n].
Grid sum_outer_products(const Blocking& blocking, const Operand& parts, Dtype dtype, const Tile& steps,
                        const Step& operands) {
  const ProductBlocking& tile = blocking.tile;
  hint(tile.hints);
  const auto [tile_row, tile_column] =
      place_in_bands(block_id(0), index_parameter(blocking.rows), index_parameter(blocking.columns));
  const Tile row = tile_row * tile.m;
  const Tile column = tile_column * tile.n;
  const Tile share = (steps - 1 + grid_size(2)) / grid_size(2);
  const Tile first = block_id(2) * share;

  Tile sums = zeros({tile.m, tile.n}, ir::accumulator_dtype(dtype));
  for (const Tile step : range(first, minimum(first + share, steps))) {
    const auto [left, right] = operands(step, row, column);
    sums = dot(transpose(left), right, sums);
  }
  store(output(parts), {block_id(2), block_id(1), row, column}, sums);
  return {blocking.rows * blocking.columns, parts.shape[1], parts.shape[0]};
}

/// Where no window overhangs a row, strides can say where a lone tap lies, or several with few channels.
void absorb_taps_across(FilterGradient& problem) {
  constexpr int width = 3, channel = 4;
  Operand& x = problem.images;
  const Slide across = problem.across;
  const std::int64_t places = problem.places.shape[width];
  // A step that overhangs a row must not meet what lies beyond the last window, which need not be finite.
  x.shape[width] = std::clamp<std::int64_t>(across.reach(places) - across.padding, 1, x.shape[width]);
  if (across.padding != 0 || across.reach(places) > x.shape[width]) return;
  const std::int64_t tap_stride = x.strides[width] * across.dilation;
  if (x.shape[channel] == 1) x.strides[channel] = tap_stride;
  const bool adjacent = tap_stride == x.shape[channel] * x.strides[channel] && x.shape[channel] < least_side;
  if (across.taps > 1 && !adjacent) return;
  x.shape[channel] *= across.taps;
  x.shape[width] = places;
  x.strides[width] *= across.stride;
  problem.across = {};
}

std::int64_t count_places(const FilterGradient& problem) {
  const Shape& shape = problem.places.shape;
  return shape[0] * shape[2] * shape[3];
}

Blocking choose_blocking(const FilterGradient& problem, const Target& target) {
  const std::int64_t matrices = problem.images.shape[1] * problem.down.taps * problem.across.taps;
  return {problem.images, problem.places, matrices, count_places(problem), target};
}

Blocking choose_blocking(const ExpertGradient& problem, const Target& target) {
  const std::int64_t experts = problem.groups.shape[0];
  return {problem.x, problem.d_out, experts, ceil_div(problem.order.shape[0], experts), target};
}

std::int64_t splits_of(const auto& problem, Target target) {
  target.compute_units = summing_units(target);
  return choose_blocking(problem, target).splits;
}

/// The length of a step that stays within a row of `width` places, if that wastes little. A copy engine can load it.
std::optional<std::int64_t> run_length(std::int64_t width, std::int64_t step) {
  const std::int64_t run = target().bulk_copy ? std::clamp(ceil_pow2(width), std::min(least_side, step), step) : step;
  return round_up(width, run) * 4 <= width * 5 ? std::optional(run) : std::nullopt;
}

}  // namespace

std::int64_t choose_splits(FilterGradient problem, const Target& target) {
  absorb_taps_across(problem);
  return splits_of(problem, target);
}

std::int64_t choose_splits(const ExpertGradient& problem, const Target& target) { return splits_of(problem, target); }

Grid weight_gradient(FilterGradient problem, Operand parts) {
  absorb_taps_across(problem);
  const Slide &down = problem.down, &across = problem.across;
  const Shape& shape = problem.places.shape;
  parts.shape = {parts.shape[0], shape[1] * down.taps * across.taps, problem.images.shape[4], shape[4]};
  parts.strides = row_major_strides(parts.shape);
  Blocking blocking = choose_blocking(problem, target());
  ProductBlocking& tile = blocking.tile;
  const std::optional<std::int64_t> run = run_length(shape[3], tile.k);
  tile.k = run.value_or(tile.k);
  // Positions in the padding may need wider indices than any operand does.
  index_parameter(std::max(down.reach(shape[2]), across.reach(shape[3] + tile.k)));

  const View images = input(problem.images);
  const View places = input(problem.places);
  const Tile taps_across = index_parameter(across.taps);
  const Tile taps_down = index_parameter(down.taps);
  const Tile group = block_id(1) / taps_across / taps_down;
  const auto offset_of = [](const Slide& slide, const Tile& tap) {
    return tap * index_parameter(slide.dilation) - index_parameter(slide.padding);
  };
  const Tile top = offset_of(down, block_id(1) / taps_across % taps_down);
  const Tile left = offset_of(across, block_id(1) % taps_across);

  // A step takes a run of one row, or else gathers places that follow each other in the batch.
  const std::int64_t per_row = run ? ceil_div(shape[3], tile.k) : shape[3];
  const Tile steps = index_parameter(run ? shape[0] * shape[2] * per_row : ceil_div(count_places(problem), tile.k));
  const auto operands = [&](const Tile& step, const Tile& channel, const Tile& filter) {
    const Tile within = iota({tile.k, 1});
    const Tile width = index_parameter(per_row);
    const Tile number = run ? step : step * tile.k + within;
    const Tile row = number / width;
    const Tile image = row / places.shape(2);
    const Tile y = row - image * places.shape(2);
    const Tile x = (number - row * width) * (run ? tile.k : 1);
    const Tile columns = across.stride == 1 ? x : (run ? x + within : x) * index_parameter(across.stride);
    return std::pair(
        load(images, {image, group, y * index_parameter(down.stride) + top, columns + left, channel}, {tile.k, tile.m}),
        load(places, {image, group, y, x, filter}, {tile.k, tile.n}));
  };
  return sum_outer_products(blocking, parts, images.dtype(), steps, operands);
}

Grid weight_gradient(const ExpertGradient& problem, const Operand& parts) {
  const Blocking blocking = choose_blocking(problem, target());
  const ProductBlocking& tile = blocking.tile;
  const View x = input(problem.x);
  const View d_out = input(problem.d_out);
  const View order = input(problem.order);
  const Tile beyond = order.shape(0);
  const auto field = [&](int which) {
    return astype(load(input(problem.groups), {block_id(1), which}), beyond.dtype());
  };
  const Tile start = field(0);
  const Tile size = field(1);
  const std::int64_t top = problem.order.shape[0] / problem.x.shape[0];

  const auto operands = [&](const Tile& step, const Tile& row, const Tile& column) {
    // A place that the expert does not fill names the row after the last, which reads as zeros.
    const Tile filled = iota({tile.k}) < size - step * tile.k;
    const Tile rows = where(filled, load(order, {start + step * tile.k}, {tile.k}), beyond);
    return std::pair(load(x, {top == 1 ? rows : rows / index_parameter(top), row}, {tile.k, tile.m}),
                     load(d_out, {rows, column}, {tile.k, tile.n}));
  };
  return sum_outer_products(blocking, parts, x.dtype(), (size + (tile.k - 1)) / tile.k, operands);
}

}  // namespace tegula::kernels
