#include "kernels/weight_gradient.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/divisor.h"
#include "kernels/patches.h"
#include "kernels/schedule/convolution.h"
#include "kernels/schedule/weight_gradient.h"
#include "lang/accumulator.h"

namespace tegula::kernels {
namespace {

using namespace lang;

/// The steps that one of `splits` takes.
Range share_of(std::int64_t steps, const Tile& split, std::int64_t splits) {
  const Tile share = index_parameter(ceil_div(steps, splits));
  return range(split * share, minimum(split * share + share, index_parameter(steps)));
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
  const bool adjacent = tap_stride == x.shape[channel] * x.strides[channel] && x.shape[channel] < enough_channels;
  if (across.taps > 1 && !adjacent) return;
  x.shape[channel] *= across.taps;
  x.shape[width] = places;
  x.strides[width] *= across.stride;
  problem.across = {};
}

/// Where each place sees one element, and strides allow it, all places are one row.
void join_rows(FilterGradient& problem) {
  auto& [images, places, down, across] = problem;
  if (!down.is_pointwise() || !across.is_pointwise() || images.shape[2] != places.shape[2] ||
      images.shape[3] != places.shape[3]) {
    return;
  }
  if (merge_axes(places.shape, {0, 2, 3}, std::array{&images, &places}).size() != 1 || places.shape[3] == 1) return;
  for (Operand* array : {&images, &places}) {
    array->shape[3] *= std::exchange(array->shape[0], 1) * std::exchange(array->shape[2], 1);
  }
}

void simplify(FilterGradient& problem) {
  absorb_taps_across(problem);
  join_rows(problem);
}

}  // namespace

std::int64_t choose_splits(FilterGradient problem, Target target) {
  target.compute_units = summing_units(target);
  simplify(problem);
  return choose_blocking(problem, 0, target).tile.splits;
}

std::int64_t choose_splits(const ExpertGradient& problem, Target target) {
  target.compute_units = summing_units(target);
  return choose_blocking(problem, target).splits;
}

Grid weight_gradient(FilterGradient problem, Operand parts) {
  simplify(problem);
  const Slide &down = problem.down, &across = problem.across;
  const Shape& shape = problem.places.shape;
  const Shape places{shape[0], shape[2], shape[3]};
  const std::int64_t taps = down.taps * across.taps, channels = problem.images.shape[4], splits = parts.shape[0];
  parts.shape = {splits, shape[1], shape[4], taps, channels};
  parts.strides = row_major_strides(parts.shape);
  const FilterGradientBlocking blocking = choose_blocking(problem, splits, target());
  const ProductBlocking& tile = blocking.tile;
  hint(tile.hints);
  // Positions in the padding may need wider indices than any operand does.
  index_parameter(std::max(down.reach(places[1]), across.reach(places[2] + tile.k)));

  const std::int64_t strips_a_tap = ceil_div(channels, blocking.strip), strips_a_block = tile.n / blocking.strip;
  const std::int64_t rows = ceil_div(shape[4], tile.m), columns = ceil_div(taps * strips_a_tap, strips_a_block);
  const Shape blocks{splits, shape[1], columns, rows};
  const std::vector<Tile> block = unravel(block_id(0), blocks);
  const Tile &split = block[0], &group = block[1], filter = block[3] * tile.m;

  struct Strip {
    Tile tap, channel, top, left, accumulator;
  };
  std::vector<Strip> strips;
  for (std::int64_t i = 0; i < strips_a_block; ++i) {
    const auto offset_of = [](const Slide& slide, const Tile& tap) {
      return tap * index_parameter(slide.dilation) - index_parameter(slide.padding);
    };
    const std::vector<Tile> at = unravel(block[2] * strips_a_block + i, {down.taps, across.taps, strips_a_tap});
    strips.push_back({at[0] * index_parameter(across.taps) + at[1], at[2] * blocking.strip, offset_of(down, at[0]),
                      offset_of(across, at[1]),
                      zeros({tile.m, blocking.strip}, ir::accumulator_dtype(problem.images.dtype))});
  }

  // Each of a step's `image`, `y` and `x` is a scalar, or a column with an entry for each place.
  const auto multiply = [&](const Tile& image, const Tile& y, const Tile& x, const auto& read_places,
                            const auto& read_images) {
    const Tile cotangents = transpose(read_places({image, group, y, x, filter}, tile.m));
    const Tile top = y * index_parameter(down.stride), left = x * index_parameter(across.stride);
    for (Strip& strip : strips) {
      const Tile patches =
          read_images({image, group, top + strip.top, left + strip.left, strip.channel}, blocking.strip);
      strip.accumulator = dot(cotangents, patches, strip.accumulator);
    }
  };
  if (blocking.box.empty()) {
    const auto gatherer = [&](const Operand& array) {
      return [&, view = input(array)](const std::vector<Tile>& origin, std::int64_t width) {
        return load(view, origin, {tile.k, width});
      };
    };
    const auto read_places = gatherer(problem.places), read_images = gatherer(problem.images);
    for (const Tile step : share_of(ceil_div(element_count(places), tile.k), split, splits)) {
      const std::vector<Tile> place = unravel(step * tile.k + iota({tile.k, 1}), places);
      multiply(place[0], place[1], place[2], read_places, read_images);
    }
  } else {
    const Patches read_places(problem.places, {}, blocking.box),
        read_images(problem.images, {down, across}, blocking.box);
    const bool is_plain = taps == 1 && down.padding == 0 && across.padding == 0 && places[1] == 1;
    // A tap at the start of its window sees only zeros before the first place, and the others do after the last.
    const auto overhang_before = [&](int axis, const Slide& slide, const Tile& offset) {
      const Tile spare = index_parameter(round_up(places[axis], blocking.box[axis]) - places[axis]);
      return blocking.has_one_tap && !is_plain ? where(offset < index_parameter(slide.stride), spare, 0) : Tile(0);
    };
    const Tile above = overhang_before(1, down, strips.front().top),
               before = overhang_before(2, across, strips.front().left);
    for (const Tile step : share_of(tile_count(places, blocking.box), split, splits)) {
      const std::vector<Tile> corner = tile_origin(step, places, blocking.box);
      multiply(corner[0], corner[1] - above, corner[2] - before, read_places, read_images);
    }
  }

  const View gradient = output(regroup(parts, {{0}, {1}, {3}, {2}, {4}}));
  for (const Strip& strip : strips) {
    store(gradient, {split, group, strip.tap, filter, strip.channel}, strip.accumulator);
  }
  return {element_count(blocks)};
}

Grid weight_gradient(const ExpertGradient& problem, const Operand& parts) {
  const ProductBlocking tile = choose_blocking(problem, target());
  hint(tile.hints);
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

  const std::int64_t rows = ceil_div(problem.x.shape[1], tile.m), columns = ceil_div(problem.d_out.shape[1], tile.n);
  const auto [tile_row, tile_column] = place_in_bands(block_id(0), index_parameter(rows), index_parameter(columns));
  const Tile row = tile_row * tile.m, column = tile_column * tile.n;
  Tile accumulator = zeros({tile.m, tile.n}, ir::accumulator_dtype(x.dtype()));
  const Tile steps = (size + (tile.k - 1)) / tile.k, share = (steps - 1 + grid_size(2)) / grid_size(2);
  const Tile first = block_id(2) * share;
  for (const Tile step : range(first, minimum(first + share, steps))) {
    // A place that the expert does not fill names the row after the last, which reads as zeros.
    const Tile filled = iota({tile.k}) < size - step * tile.k;
    const Tile chosen = where(filled, load(order, {start + step * tile.k}, {tile.k}), beyond);
    const Tile left = load(x, {top == 1 ? chosen : chosen / index_parameter(top), row}, {tile.k, tile.m});
    accumulator = dot(transpose(left), load(d_out, {chosen, column}, {tile.k, tile.n}), accumulator);
  }
  store(output(parts), {block_id(2), block_id(1), row, column}, accumulator);
  return {rows * columns, parts.shape[1], parts.shape[0]};
}

}  // namespace tegula::kernels
