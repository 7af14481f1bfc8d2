#include "kernels/convolution.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"
#include "kernels/divisor.h"
#include "kernels/patches.h"
#include "kernels/schedule/convolution.h"
#include "lang/accumulator.h"

namespace tegula::kernels {
namespace {

using namespace lang;

constexpr int height_axis = 2, width_axis = 3, channel_axis = 4;  // Of `x`.

/// Where no window overhangs a row, strides can say where the taps across lie, and the window need not move.
void absorb_taps_across(Convolution& problem) {
  auto& [x, w, sweep, output, splits, merged_groups] = problem;
  if (!sweep.transposed && sweep.down.taps == 1 && sweep.down.padding == 0 &&
      sweep.down.reach(output.formula.shape[3]) <= x.shape[height_axis] && output.formula.shape[3] > 1) {
    x.shape[height_axis] = output.formula.shape[3];
    x.strides[height_axis] *= std::exchange(sweep.down.stride, 1);
  }
  const Slide across = sweep.across;
  const std::int64_t places = output.formula.shape[4];
  if (sweep.transposed || across.padding != 0 || across.reach(places) > x.shape[width_axis]) return;

  const std::int64_t tap_stride = x.strides[width_axis] * across.dilation;
  const std::int64_t channels = x.shape[channel_axis];
  if (channels == 1) {
    x.strides[channel_axis] = tap_stride;
    w.strides[4] = w.strides[2];
  }
  const bool adjacent = tap_stride == channels * x.strides[channel_axis] && w.strides[2] == channels * w.strides[4];
  if (adjacent && channels < enough_channels && merged_groups == 1) {
    // They are more channels.
    w.shape[4] = x.shape[channel_axis] *= across.taps;
    w.shape[2] = 1;
  } else if (across.stride > 1 && x.shape[height_axis] == 1 && sweep.down.taps == 1 && sweep.down.padding == 0 &&
             output.formula.shape[3] == 1) {
    // They are the rows of an image.
    x.shape[height_axis] = across.taps;
    x.strides[height_axis] = tap_stride;
    w = regroup(w, {{0}, {2}, {1}, {3}, {4}});
    sweep.down = {.taps = across.taps};
  } else if (across.taps > 1) {
    return;
  }
  x.shape[width_axis] = places;
  x.strides[width_axis] *= across.stride;
  sweep.across = {};
}

/// Where each place sees one element, the rows of an image, and then the images, are one row as far as strides allow.
/// That leaves a plain product.
void join_rows(Convolution& problem) {
  auto& [x, w, sweep, output, splits, merged_groups] = problem;
  const Shape shape = output.formula.shape;
  if (!sweep.down.is_pointwise() || !sweep.across.is_pointwise() || x.shape[height_axis] != shape[3] ||
      x.shape[width_axis] != shape[4]) {
    return;
  }
  sweep.transposed = false;
  Operand like_output = regroup(x, {{0}, {1}, {channel_axis}, {height_axis}, {width_axis}});
  std::vector<Operand*> arrays = output.arrays();
  arrays.push_back(&like_output);
  const Regrouping rows = merge_axes(shape, {0, 3, 4}, arrays);
  if (rows.empty() || rows.back().back() != 4) return;

  Regrouping axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) axes.push_back({axis});
  axes[4] = rows.back();
  for (const int axis : std::span(rows.back()).first(rows.back().size() - 1)) {
    axes[axis].clear();
    x.shape[width_axis] *= std::exchange(x.shape[axis == 0 ? 0 : height_axis], 1);
  }
  output.regroup(axes);
}

void simplify(Convolution& problem) {
  absorb_taps_across(problem);
  join_rows(problem);
}

using Blocking = ConvolutionBlocking;

/// The taps that reach a block's places along one axis. Turn `j` of `count` uses tap `first + j * step` of the weights,
/// and for place `i` reads the input at `i * stride + shift + j * slope`.
struct Taps {
  Tile count, first, step, stride, shift, slope;

  static Taps all(const Slide& slide) {
    return {index_parameter(slide.taps),    0, 1, index_parameter(slide.stride), index_parameter(-slide.padding),
            index_parameter(slide.dilation)};
  }

  /// Those of a transposed convolution that reach the results at `i * stride + phase`.
  static Taps of_phase(const Slide& slide, const Tile& phase) {
    const Tile taps = index_parameter(slide.taps), dilation = index_parameter(slide.dilation);
    const Tile distance = phase + index_parameter(slide.padding);
    if (slide.stride == 1) return {taps, 0, 1, 1, distance, -dilation};
    // Tap k reaches them if k * dilation and the distance leave one remainder by the stride.
    const std::int64_t common = std::gcd(slide.stride, slide.dilation), step = slide.stride / common;
    const Tile first = distance / common % step * index_parameter(inverse(slide.dilation / common, step)) % step;
    const Tile count = where(distance % common == 0, (taps - first + (step - 1)) / step, 0);
    return {count, first, step, 1, (distance - first * dilation) / slide.stride, -dilation / common};
  }

  /// `number / count`. A phase has one of two counts, unless it has no taps.
  Tile turns_in(const Tile& number, const Slide& slide, bool transposed, std::int64_t bound) const {
    const std::int64_t period = transposed ? slide.stride / std::gcd(slide.stride, slide.dilation) : 1;
    const Divisor most(ceil_div(slide.taps, period), bound);
    if (period == 1) return number / most;
    return where(count == most.value(), number / most,
                 number / Divisor(std::max<std::int64_t>(slide.taps / period, 1), bound));
  }

 private:
  /// The factor that takes `number` to 1, by Euclid's algorithm.
  static std::int64_t inverse(std::int64_t number, std::int64_t modulus) {
    number %= modulus;
    return number <= 1 ? number : modulus - (inverse(modulus, number) * modulus - 1) / number;
  }
};

/// Where a block works. Each of `image`, `y` and `x` is a scalar, or a column with an entry for each place.
struct Site {
  Tile image, y, x;
  Tile phase_y, phase_x;
};

Site find_site(const Blocking& blocking, bool transposed, const std::vector<Tile>& origin) {
  const Tile phase_y = transposed ? origin.end()[-2] : Tile(0);
  const Tile phase_x = transposed ? origin.back() : Tile(0);
  if (blocking.in_runs) return {origin[0], origin[1], origin[2], phase_y, phase_x};
  if (const Shape& box = blocking.box; !box.empty()) {
    return {origin[0] + places_in_box(box, 0), origin[1] + places_in_box(box, 1), origin[2] + places_in_box(box, 2),
            phase_y, phase_x};
  }
  const std::vector<Tile> place = unravel(origin[0] + iota({blocking.tile_places, 1}), blocking.places);
  return {place[0], place[1], place[2], phase_y, phase_x};
}

/// A block's part of the work. Each is a number of tiles, but for the group and the split.
struct Share {
  Tile split, places, group, filters;

  /// `counts` are in the order of the members.
  static std::pair<Share, Grid> of_block(const Shape& counts, const Blocking& blocking) {
    if (!blocking.hints.persistent) {
      const auto [places, filters] =
          place_in_bands(block_id(0), index_parameter(counts[1]), index_parameter(counts[3]));
      return {{block_id(2), places, block_id(1), filters}, {counts[1] * counts[3], counts[2], counts[0]}};
    }
    // A block that takes one share after another finds each without a division.
    std::vector<Tile> at = unravel(block_id(0), counts);
    // It takes every so many, and would always get the same phase of a stride. But those have different numbers of
    // taps, so each run of phases starts one further on.
    if (const std::int64_t phases = element_count(blocking.phases); phases > 1) {
      at[1] = at[1] / phases * phases + (at[1] + at[1] / phases) % phases;
    }
    return {{at[0], at[1], at[2], at[3]}, {element_count(counts)}};
  }
};

/// Where a block's sums go in their image: the row, and then the two axes of the tile.
std::vector<Tile> find_results(const Blocking& blocking, const Sweep& sweep, const Site& site, const Tile& filter) {
  if (blocking.filters_first) return {site.y, filter, site.x};
  if (!sweep.transposed) return {site.y, site.x, filter};
  const Tile columns = blocking.in_runs ? site.x + iota({blocking.tile_places, 1}) : site.x;
  return {site.y * index_parameter(sweep.down.stride) + site.phase_y,
          columns * index_parameter(sweep.across.stride) + site.phase_x, filter};
}

/// Where the operands of a step begin.
struct Term {
  std::vector<Tile> in_x, in_w;
};

/// Whether a transposed convolution takes what lies beside its input for zeros.
bool reads_beside_input(const Convolution& problem) {
  const auto overhangs = [](const Slide& slide, std::int64_t results, std::int64_t inputs) {
    return slide.taps > 1 || (results - 1 + slide.padding) / slide.stride >= inputs;
  };
  const Shape& shape = problem.output.formula.shape;
  return problem.sweep.transposed && (overhangs(problem.sweep.down, shape[3], problem.x.shape[height_axis]) ||
                                      overhangs(problem.sweep.across, shape[4], problem.x.shape[width_axis]));
}

/// The steps of a block.
struct Steps {
  Tile first, end;
  std::function<Term(const Tile& step)> term_at;
};

/// Products take zeros for terms that do not exist: those beside a transposed convolution's input, and those between
/// merged groups. An infinity or a NaN in the other factor makes them NaN. So a block that finds NaN sums such filters
/// again, a term at a time, which takes few registers.
void mend(Tile& sums, const Tile& first_filter, const Convolution& problem, const Blocking& blocking,
          const Steps& steps) {
  const View x = input(problem.x), w = input(problem.w);
  const bool merged = problem.merged_groups > 1;
  const auto moved = [](const std::vector<Tile>& origin, const Tile& by, const Tile& channel) {
    return std::vector{origin[0], origin[1], origin[2], origin[3] + by, channel};
  };
  const auto sum_true_terms = [&](const Tile& filter) {
    const Tile channels = index_parameter(problem.x.shape[channel_axis] / problem.merged_groups);
    const Tile own = filter / index_parameter(problem.w.shape[3] / problem.merged_groups) * channels;
    Tile column = zeros({blocking.tile_places, 1}, sums.dtype());
    for (const Tile step : range(steps.first, steps.end)) {
      const Term term = steps.term_at(step);
      const Tile &down = term.in_x[height_axis], &start = term.in_x[channel_axis];
      const Tile across = term.in_x[width_axis] + (blocking.in_runs ? iota({blocking.tile_places, 1}) : Tile(0));
      const Tile inside = down >= 0 && down < x.shape(height_axis) && across >= 0 && across < x.shape(width_axis);
      for (const Tile channel : range(maximum(start, own), minimum(start + blocking.tile_channels, own + channels))) {
        const Tile values = astype(load(x, moved(term.in_x, 0, channel), column.shape()), sums.dtype());
        const Tile products = values * astype(load(w, moved(term.in_w, filter, channel)), sums.dtype());
        column += problem.sweep.transposed ? where(inside, products, 0) : products;
      }
    }
    return column;
  };
  const auto has_infinite_weight = [&](const Tile& filter) {
    Tile infinite = zeros({blocking.tile_channels}, bool_);
    for (const Tile step : range(steps.first, steps.end)) {
      const std::vector<Tile> in_w = steps.term_at(step).in_w;
      infinite = infinite || isinf(load(w, moved(in_w, filter, in_w[4]), infinite.shape()));
    }
    return sum(infinite) > 0;
  };
  const int axis = blocking.filters_first ? 0 : 1;
  if_(isnan(sum(sums)), [&] {
    for (const Tile filter : range(0, sums.shape(axis))) {
      const auto sum_again = [&] {
        const Tile column = sum_true_terms(first_filter + filter);
        sums = where(iota(sums.shape(), axis) == filter, blocking.filters_first ? transpose(column) : column, sums);
      };
      merged ? sum_again() : if_(has_infinite_weight(first_filter + filter), sum_again);
    }
  });
}

}  // namespace

std::int64_t choose_splits(Convolution problem, Target target) {
  target.compute_units = summing_units(target);
  simplify(problem);
  problem.splits = 0;
  return choose_blocking(problem, target).splits;
}

Grid convolution(Convolution problem) {
  simplify(problem);
  const Sweep& sweep = problem.sweep;
  const Blocking blocking = choose_blocking(problem, target());
  const std::int64_t groups = problem.x.shape[1];
  const std::int64_t filter_tiles = ceil_div(problem.w.shape[3], blocking.tile_filters);
  const auto [space, extent] = blocking.space(sweep.transposed);
  const std::int64_t place_tiles = tile_count(space, extent);
  hint(blocking.hints);
  // Positions in the padding, and the product that finds a first tap, may need wider indices than any operand does.
  index_parameter(sweep.down.reach(blocking.places[1]) + blocking.phases[0] * blocking.phases[0]);
  index_parameter(sweep.across.reach(blocking.places[2]) + blocking.phases[1] * blocking.phases[1]);

  const bool needs_mending = is_floating(problem.x.dtype) && (problem.merged_groups > 1 || reads_beside_input(problem));
  const bool split = problem.splits > 1;
  Regrouping order = {{1}, {0}, {3}, {4}, {2}};
  if (blocking.filters_first) std::swap(order[3], order[4]);
  if (split) order.insert(order.begin(), {5});
  problem.output.regroup(order);
  const Writer output(problem.output);
  const auto in_boxes = blocking.box.empty() ? std::nullopt : std::optional(Patches(problem.x, sweep, blocking.box));
  const View x = input(problem.x);
  const View w = input(problem.w);

  const auto [own, grid] = Share::of_block({problem.splits, place_tiles, groups, filter_tiles}, blocking);
  const Tile &group = own.group, filter = own.filters * blocking.tile_filters;
  const std::vector<Tile> origin = tile_origin(own.places, space, extent);
  const Site site = find_site(blocking, sweep.transposed, origin);
  const Taps down = sweep.transposed ? Taps::of_phase(sweep.down, site.phase_y) : Taps::all(sweep.down);
  const Taps across = sweep.transposed ? Taps::of_phase(sweep.across, site.phase_x) : Taps::all(sweep.across);
  const auto first_read = [&](const Site& of) {
    return Site{of.image, of.y * down.stride + down.shift, of.x * across.stride + across.shift, 0, 0};
  };
  const Site each_place = first_read(site);
  const Site corner = blocking.box.empty() ? each_place : first_read({origin[0], origin[1], origin[2], 0, 0});

  // One loop over taps and channels, so that loads run ahead from each tap into the next.
  const std::vector<std::int64_t> widths = strip_widths(blocking.tile_filters, target());
  const Dtype dtype = problem.x.dtype;
  const std::int64_t chunk_count = ceil_div(problem.x.shape[channel_axis], blocking.tile_channels);
  const std::int64_t most_steps = sweep.down.taps * sweep.across.taps * chunk_count;
  const Divisor chunks(chunk_count, most_steps);
  std::vector<Tile> sums;
  sums.reserve(widths.size());
  for (const std::int64_t width : widths) {
    const Shape tile = blocking.filters_first ? Shape{width, blocking.tile_places} : Shape{blocking.tile_places, width};
    sums.push_back(zeros(tile, ir::accumulator_dtype(dtype)));
  }
  const auto first_filter = [&](std::size_t strip) { return strip == 0 ? filter : filter + widths.front(); };
  const Tile steps = down.count * across.count * chunks.value();
  const Tile share = split ? (steps + index_parameter(problem.splits - 1)) / Divisor(problem.splits) : steps;
  const Tile first = split ? own.split * share : Tile(0);
  const Tile end = split ? minimum(first + share, steps) : steps;
  const auto term_at = [&](const Tile& step, const Site& from) {
    const Tile tap = step / chunks;
    const Tile i = across.turns_in(tap, sweep.across, sweep.transposed, most_steps);
    const Tile j = tap - i * across.count;
    const Tile channel = (step - tap * chunks.value()) * blocking.tile_channels;
    return Term{{from.image, group, from.y + i * down.slope, from.x + j * across.slope, channel},
                {group, down.first + i * down.step, across.first + j * across.step, 0, channel}};
  };
  for (const Tile step : range(first, end)) {
    const Term term = term_at(step, corner);
    const Tile patches = in_boxes ? (*in_boxes)(term.in_x, blocking.tile_channels)
                                  : load(x, term.in_x, {blocking.tile_places, blocking.tile_channels});
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const Tile weights = load(w, {group, term.in_w[1], term.in_w[2], first_filter(i), term.in_w[4]},
                                {widths[i], blocking.tile_channels});
      sums[i] = blocking.filters_first ? dot(weights, transpose(patches), sums[i])
                                       : dot(patches, transpose(weights), sums[i]);
    }
  }

  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (needs_mending) {
      mend(sums[i], first_filter(i), problem, blocking,
           {first, end, [&](const Tile& step) { return term_at(step, each_place); }});
    }
    Window window{.extent = sums[i].shape()};
    if (split) window.origin.push_back(own.split);
    for (const Tile& coordinate : {group, site.image}) window.origin.push_back(coordinate);
    for (const Tile& coordinate : find_results(blocking, sweep, site, first_filter(i)))
      window.origin.push_back(coordinate);
    output(window, {split ? sums[i] : astype(sums[i], dtype)});
  }
  return grid;
}

}  // namespace tegula::kernels
