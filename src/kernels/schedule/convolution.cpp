#include "kernels/schedule/convolution.h"

#include <algorithm>
#include <numeric>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"

namespace tegula::kernels {
namespace {

using Blocking = ConvolutionBlocking;

/// A part of a sum has at least this many terms, to be worth storing.
constexpr std::int64_t shortest_part = 256;

/// Whether TMA can load a step's input as a box, whose zeros beyond the edges are the padding.
bool suits_boxes(const Convolution& problem, const Target& target) {
  const auto& [x, w, sweep, output, splits] = problem;
  const auto is_dense = [](const lang::Operand& array) {
    return has_aligned_rows(array) && array.strides[4] == 1 &&
           std::all_of(array.strides.begin(), array.strides.end() - 1, [](std::int64_t stride) { return stride > 1; });
  };
  return target.bulk_copy && target.matrix_instruction(x.dtype, x.dtype) != nullptr && is_dense(x) && is_dense(w) &&
         x.shape[4] * itemsize(x.dtype) >= 32 &&
         (sweep.transposed || (sweep.down.stride == 1 && sweep.across.stride == 1));
}

/// The box of so many places that covers the images with least to spare, and of those the widest.
Shape choose_box(const Shape& places, std::int64_t count) {
  std::vector<Shape> boxes;
  for (std::int64_t width = count; width > 0; width /= 2) {
    for (std::int64_t height = count / width; height > 0; height /= 2)
      boxes.push_back({count / width / height, height, width});
  }
  return std::ranges::min(boxes, {}, [&](const Shape& box) { return tile_count(places, box); });
}

Blocking in_boxes(Blocking blocking, const Convolution& problem, const Target& target) {
  const auto& [x, w, sweep, output, splits] = problem;
  const std::int64_t phases = element_count(blocking.phases), least = target.matrix_instruction(x.dtype, x.dtype)->m;
  const std::int64_t panel = std::min<std::int64_t>(128 / itemsize(x.dtype), ceil_pow2(x.shape[4]));
  const std::int64_t channels = round_up(x.shape[4], panel);
  const ProductBlocking tile =
      choose_blocking(ProductSizes{.m = tile_count(blocking.places, choose_box(blocking.places, least)) * least,
                                   .n = w.shape[3],
                                   .k = ceil_div(w.shape[1] * w.shape[2], phases) * channels,
                                   .batch = x.shape[1] * phases,
                                   .dtype = x.dtype,
                                   .k_is_contiguous = true,
                                   .aligned = true,
                                   .splits = splits,
                                   .in_strips = !sweep.transposed},
                      target);
  blocking.in_runs = blocking.filters_first = false;
  blocking.box = choose_box(blocking.places, tile.m);
  blocking.tile_places = tile.m;
  blocking.tile_filters = tile.n;
  blocking.tile_channels = std::gcd(tile.k, channels);
  blocking.hints = tile.hints;
  blocking.hints.stages =
      static_cast<int>(std::min<std::int64_t>(tile.hints.stages * tile.k / blocking.tile_channels, 8));
  blocking.splits = tile.splits;
  return blocking;
}

/// A producer's threads gather rows more slowly than a matrix unit takes them. So unless a tile has many filters, it is
/// small, and several blocks share a compute unit, each with a producer of its own.
/// Gives how many.
std::int64_t suit_producer(Blocking& blocking, std::int64_t places, std::int64_t filters, const Target& target) {
  const auto blocks = [&](std::int64_t height, std::int64_t width) {
    return ceil_div(places, height) * ceil_div(filters, width);
  };
  // Gathering more rows would take more registers than a producer has.
  blocking.tile_places = std::min<std::int64_t>(blocking.tile_places, 128);
  if (filters > 128 && blocks(128, 256) >= 2 * target.compute_units) return 1;
  blocking.tile_places = 64;
  blocking.tile_filters = filters > 64 && blocks(64, 128) >= 2 * target.compute_units ? 128 : 64;
  blocking.tile_channels = std::min<std::int64_t>(blocking.tile_channels, 64);
  blocking.hints = {.stages = 4};
  return 3;
}

}  // namespace

ConvolutionBlocking choose_blocking(const Convolution& problem, const Target& target) {
  const auto& [x, w, sweep, output, splits] = problem;
  const Shape& shape = output.formula.shape;
  Blocking blocking{.phases = sweep.transposed ? Shape{sweep.down.stride, sweep.across.stride} : Shape{1, 1}};
  const std::int64_t width = ceil_div(shape[4], blocking.phases[1]);
  blocking.places = {shape[0], ceil_div(shape[3], blocking.phases[0]), width};
  const std::int64_t rows = element_count(blocking.places) / width;
  const std::int64_t run = std::min<std::int64_t>(target.tile_elements() / 4, 128);
  const bool wastes_little = rows == 1 || round_up(width, run) * 4 <= width * 5;
  blocking.in_runs = (sweep.transposed || sweep.across.stride == 1) && wastes_little;
  blocking.filters_first =
      blocking.in_runs && !sweep.transposed && output.outputs.front().strides[4] == 1 && w.strides[4] == 1;

  if (!(blocking.in_runs && blocking.places[1] == 1) && suits_boxes(problem, target))
    return in_boxes(blocking, problem, target);

  // The rule gives most of a tile to its columns. Those are best the filters, so that `x` is read less often, unless
  // there are too few, or the threads that multiply need the tile as the rule gives it.
  const bool either_way = !blocking.filters_first || (target.matrix_unit == MatrixUnit::warpgroup && shape[2] >= 256);
  const bool as_rows = !either_way || shape[2] <= 64;
  const std::int64_t filters = std::max<std::int64_t>(shape[2], 16);
  const std::int64_t places = std::max<std::int64_t>(blocking.in_runs ? width : rows * width, 16);
  const std::int64_t channels = x.shape[4];
  const std::int64_t terms = w.shape[1] * w.shape[2] * channels / element_count(blocking.phases);
  const std::int64_t most_splits = std::max<std::int64_t>(terms / shortest_part, 1);
  // Multiply-adds and gathers lose more by small tiles than by splitting the sums.
  const bool by_threads = target.matrix_instruction(x.dtype, x.dtype) == nullptr;
  const std::int64_t parts = target.has_threads() && (by_threads || !blocking.in_runs) ? most_splits : 1;
  // How many such blocks keep a compute unit busy.
  std::int64_t resident = target.has_threads() && by_threads ? 4 : 1;
  const ProductSizes sizes{
      .m = as_rows ? filters : places,
      .n = as_rows ? places : filters,
      .k = target.has_threads() ? std::max(channels, terms) : channels,
      .batch = shape[1] * element_count(blocking.phases) * (blocking.in_runs ? rows : 1) * parts,
      .dtype = x.dtype,
      .k_is_contiguous = blocking.filters_first || w.strides[4] == 1,
      .aligned = has_aligned_rows(x) && has_aligned_rows(w),
  };
  const ProductBlocking tile =
      compiles_slowly(target) ? ProductBlocking{16, 16, 4, {.threads = 16}} : choose_blocking(sizes, target);
  blocking.tile_places = as_rows ? tile.n : tile.m;
  // An interpreter copies a tile that overhangs its row.
  if (blocking.in_runs && !target.has_threads())
    blocking.tile_places = std::min(blocking.tile_places, round_up(width, 16));
  blocking.tile_filters = as_rows ? tile.m : tile.n;
  blocking.tile_channels = !target.has_threads() ? ceil_div(channels, ceil_div(channels, tile.k))
                                                 : std::min(tile.k, ceil_pow2(std::max(channels, enough_channels)));
  blocking.hints = tile.hints;
  if (!blocking.in_runs && target.bulk_copy && !by_threads)
    resident = suit_producer(blocking, shape[1] * element_count(blocking.phases) * places, filters, target);
  const auto [space, extent] = blocking.space(sweep.transposed);
  const std::int64_t blocks = tile_count(space, extent) * ceil_div(w.shape[3], blocking.tile_filters) * x.shape[1];
  blocking.splits =
      splits > 0 ? splits : std::clamp<std::int64_t>(resident * target.compute_units / blocks, 1, most_splits);
  return blocking;
}

}  // namespace tegula::kernels
