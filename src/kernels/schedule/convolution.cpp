#include "kernels/schedule/convolution.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"
#include "kernels/patches.h"
#include "kernels/schedule/boxes.h"
#include "kernels/schedule/cost.h"

namespace tegula::kernels {
namespace {

using Blocking = ConvolutionBlocking;

/// A part of a sum has at least this many terms, to be worth storing.
constexpr std::int64_t shortest_part = 256;

/// Whether TMA can load a step's weights, and a matrix unit take its input as it lies.
bool suits_producer(const Convolution& problem, const Target& target) {
  const Strides& strides = problem.w.strides;
  return suits_bulk_copy(problem.x, {}, target) && has_aligned_rows(problem.w) &&
         (strides[3] == 1 || strides[4] == 1) &&
         std::ranges::count_if(strides, [](std::int64_t stride) { return stride > 1; }) == 4;
}

/// With the places as its rows.
ProductSizes as_product(const ConvolutionSizes& sizes) {
  return {.m = std::max(element_count(sizes.places), enough_channels),
          .n = sizes.filters,
          .k = sizes.taps * sizes.channels,
          .batch = sizes.groups,
          .dtype = sizes.dtype,
          .k_is_contiguous = true,
          .aligned = sizes.channels * itemsize(sizes.dtype) % 16 == 0,
          .splits = 0,
          .k_run = sizes.channels,
          .left_reuse = sizes.taps};
}

/// How the producer finds the operands.
struct Arrival {
  bool channels_adjacent = true;  ///< In the weights.
  bool gathers = false;
};

/// The best tile where the producer loads the operands.
RankedBlocking rank_boxes(const ConvolutionSizes& sizes, Arrival arrival, std::int64_t splits, const Target& target) {
  const std::int64_t least = target.matrix_instruction(sizes.dtype, sizes.dtype)->m;
  const std::int64_t places = element_count(sizes.places), shortest = 32 / itemsize(sizes.dtype);
  std::vector<RankedBlocking> found;
  for (std::int64_t m = least; m <= 4 * least; m *= 2) {
    const std::int64_t boxes =
        arrival.gathers ? ceil_div(places, m) : tile_count(sizes.places, choose_box(sizes.places, m));
    for (const std::int64_t n : {16, 32, 64, 96, 128, 160, 192, 256}) {
      for (std::int64_t k = shortest; k == shortest || (k < 2 * sizes.channels && k <= 16 * shortest); k *= 2) {
        add_candidates({.dtype = sizes.dtype,
                        .m = m,
                        .k = k,
                        .strips = strip_widths(n, target),
                        .right_along_k = arrival.channels_adjacent,
                        .gathers_left = arrival.gathers,
                        .tiles = sizes.groups * boxes * ceil_div(sizes.filters, n),
                        .steps = sizes.taps * ceil_div(sizes.channels, k),
                        .operand_elements = sizes.groups * sizes.channels * (places + sizes.taps * sizes.filters),
                        .results = sizes.groups * places * sizes.filters},
                       splits, target, found);
      }
    }
  }
  return pick(std::move(found));
}

/// Each phase of a transposed convolution counts as a group.
ConvolutionSizes sizes_of(const Convolution& problem, const Blocking& blocking) {
  const Shape &x = problem.x.shape, &w = problem.w.shape;
  const std::int64_t phases = element_count(blocking.phases);
  return {blocking.places, x[1] * phases, ceil_div(w[1] * w[2], phases), x[4], w[3], problem.x.dtype};
}

Blocking with_tile(Blocking blocking, const ProductBlocking& tile) {
  blocking.tile_places = tile.m;
  blocking.tile_filters = tile.n;
  blocking.tile_channels = tile.k;
  blocking.hints = tile.hints;
  blocking.splits = tile.splits;
  return blocking;
}

/// It loads the input as a box, whose zeros beyond the edges are the padding, or else gathers it.
Blocking by_producer(Blocking blocking, const Convolution& problem, const Target& target) {
  const Arrival arrival{problem.w.strides[4] == 1, !suits_bulk_copy(problem.x, problem.sweep, target)};
  const RankedBlocking best = rank_boxes(sizes_of(problem, blocking), arrival, problem.splits, target);
  blocking.filters_first = blocking.in_runs = false;
  if (arrival.gathers) return with_tile(blocking, best.blocking);
  blocking.box = choose_box(blocking.places, best.blocking.m);
  blocking.in_runs =
      blocking.box.back() == best.blocking.m && (problem.sweep.transposed || problem.sweep.across.stride == 1);
  if (blocking.in_runs) blocking.box.clear();
  return with_tile(blocking, best.blocking);
}

Blocking by_subgroups(const Blocking& blocking, const Convolution& problem, const Target& target) {
  ProductSizes sizes = as_product(sizes_of(problem, blocking));
  sizes.k_is_contiguous = problem.w.strides[4] == 1;
  sizes.aligned = has_aligned_rows(problem.x) && has_aligned_rows(problem.w);
  sizes.splits = problem.splits;
  return with_tile(blocking, choose_blocking(sizes, target));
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
  const auto& [x, w, sweep, output, splits, merged_groups] = problem;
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

  if (!(blocking.filters_first && blocking.places[1] == 1) && suits_producer(problem, target))
    return by_producer(blocking, problem, target);
  const bool by_threads = target.matrix_instruction(x.dtype, x.dtype) == nullptr;
  if (!by_threads && target.matrix_unit == MatrixUnit::warp && !blocking.filters_first && !compiles_slowly(target))
    return by_subgroups(blocking, problem, target);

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

bool prefers_padded_rows(const Sweep& sweep, std::int64_t channels, std::int64_t groups) {
  const auto& [down, across, transposed] = sweep;
  const bool short_steps = channels < enough_channels && groups == 1 && across.dilation == 1;
  return !transposed && across.taps > 1 && (short_steps || (across.stride > 1 && down.taps == 1));
}

bool prefers_channels_first(const Sweep& sweep, std::int64_t channels, std::int64_t width, const Target& target) {
  // A host's product packs its operands from anywhere, so long runs need no copy before it.
  // But channels that are whole pages apart would share their cache sets.
  constexpr std::int64_t long_row = 512, page = 1024;
  return !target.has_threads() && !sweep.transposed && sweep.across.stride == 1 && channels >= enough_channels &&
         width >= long_row && width % page != 0;
}

bool prefers_stencil(std::int64_t channels, std::int64_t filters) { return channels == 1 && is_skinny(filters); }

std::int64_t choose_merged_groups(const ConvolutionSizes& sizes, const Target& target) {
  if (!target.hides_latency() || compiles_slowly(target)) return 1;
  // Groups this wide fill a tile, so more zeros would only cost time.
  constexpr std::int64_t widest = 128;
  const std::int64_t bytes = itemsize(sizes.dtype);
  const auto by_tma = [&](std::int64_t count) { return suits_bulk_copy(count * sizes.channels, sizes.dtype, target); };
  const auto seconds = [&](std::int64_t count) {
    const ConvolutionSizes merged{sizes.places,           sizes.groups / count,  sizes.taps,
                                  sizes.channels * count, sizes.filters * count, sizes.dtype};
    const auto weights = static_cast<double>(merged.groups * merged.taps * merged.channels * merged.filters * bytes);
    const RankedBlocking best =
        by_tma(count) ? rank_boxes(merged, {}, 0, target) : rank_blockings(as_product(merged), target).front();
    return best.seconds + (count > 1 ? streaming_seconds(weights, target) : 0);
  };
  std::vector<std::int64_t> counts{1};
  for (std::int64_t count = 2; count * std::min(sizes.channels, sizes.filters) <= widest; ++count) {
    // The gradient of the input takes the filters for its channels.
    const bool aligned = count * sizes.channels * bytes % 16 == 0 && count * sizes.filters * bytes % 16 == 0;
    if (aligned && sizes.groups % count == 0) counts.push_back(count);
  }
  // The estimate of a product does not know what a gather of short rows costs.
  if (by_tma(counts.back())) std::erase_if(counts, std::not_fn(by_tma));
  return counts.size() == 1 ? counts.front() : std::ranges::min(counts, {}, seconds);
}

}  // namespace tegula::kernels
