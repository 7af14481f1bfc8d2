#include "kernels/convolution.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/blocking.h"
#include "kernels/schedule/convolution.h"
#include "lang/accumulator.h"

namespace tegula::kernels {
namespace {

using namespace lang;

constexpr int height_axis = 2, width_axis = 3, channel_axis = 4;  // Of `x`.

/// Where no window overhangs a row, strides can say where the taps across lie, and the window need not move.
void absorb_taps_across(Convolution& problem) {
  auto& [x, w, sweep, output, splits] = problem;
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
  if (adjacent && channels < enough_channels) {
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
    const std::int64_t common = std::gcd(slide.stride, slide.dilation);
    const Tile taps = index_parameter(slide.taps);
    const Tile stride = index_parameter(slide.stride);
    const Tile dilation = index_parameter(slide.dilation);
    const Tile step = index_parameter(slide.stride / common);
    const Tile distance = phase + index_parameter(slide.padding);
    // Tap k reaches them if k * dilation and the distance leave one remainder by the stride.
    const Tile divisor = index_parameter(common);
    const Tile first =
        distance / divisor % step * index_parameter(inverse(slide.dilation / common, slide.stride / common)) % step;
    const Tile count = where(distance % divisor == 0, (taps - first + step - 1) / step, 0);
    return {count, first, step, 1, (distance - first * dilation) / stride, -dilation / divisor};
  }

 private:
  /// The factor that takes `number` to 1, by Euclid's algorithm.
  static std::int64_t inverse(std::int64_t number, std::int64_t modulus) {
    number %= modulus;
    return number <= 1 ? number : modulus - (inverse(modulus, number) * modulus - 1) / number;
  }
};

/// `number / divisor`, for a number below `bound`. Where that is small a multiplication does it, much sooner.
Tile quotient(const Tile& number, std::int64_t divisor, std::int64_t bound) {
  if (bound > 1 << 14) return number / index_parameter(divisor);
  const std::int64_t scale = ceil_pow2(bound * divisor);
  return number * index_parameter(ceil_div(scale, divisor)) >> index_parameter(exact_log2(scale));
}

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
    const Tile place = iota({blocking.tile_places, 1});
    return {origin[0] + (place >> exact_log2(box[1] * box[2])),
            origin[1] + (place >> exact_log2(box[2]) & (box[1] - 1)), origin[2] + (place & (box[2] - 1)), phase_y,
            phase_x};
  }
  const Tile height = index_parameter(blocking.places[1]);
  const Tile width = index_parameter(blocking.places[2]);
  const Tile place = origin[0] + iota({blocking.tile_places, 1});
  const Tile row = place / width;
  const Tile image = row / height;
  return {image, row - image * height, place - row * width, phase_y, phase_x};
}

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

/// As [places, channels].
Tile load_patches(const View& x, const std::vector<Tile>& origin, const Blocking& blocking) {
  const Shape& box = blocking.box;
  const Shape tile{blocking.tile_places, blocking.tile_channels};
  return box.empty() ? load(x, origin, tile) : reshape(load(x, origin, {box[0], 1, box[1], box[2], tile[1]}), tile);
}

/// A transposed convolution has no padding, but its products take what lies beside the input for zeros, which an
/// infinite weight turns into NaN. A block that finds NaN sums such filters again, a term at a time, which takes few
/// registers.
void mend_edges(Tile& sums, const View& x, const View& w, const Blocking& blocking, const Tile& first, const Tile& end,
                const std::function<Term(const Tile& step)>& term_at) {
  const auto moved = [](const std::vector<Tile>& origin, const Tile& filter, const Tile& channel) {
    return std::vector{origin[0], origin[1], origin[2], origin[3] + filter, origin[4] + channel};
  };
  const auto sum_inside = [&](const Tile& filter) {
    Tile column = zeros({blocking.tile_places, 1}, sums.dtype());
    for (const Tile step : range(first, end)) {
      const Term term = term_at(step);
      const Tile& down = term.in_x[height_axis];
      const Tile across = term.in_x[width_axis] + (blocking.in_runs ? iota({blocking.tile_places, 1}) : Tile(0));
      const Tile inside = down >= 0 && down < x.shape(height_axis) && across >= 0 && across < x.shape(width_axis);
      for (const Tile channel : range(0, blocking.tile_channels)) {
        const Tile values = astype(load(x, moved(term.in_x, 0, channel), column.shape()), sums.dtype());
        column += where(inside, values * astype(load(w, moved(term.in_w, filter, channel)), sums.dtype()), 0);
      }
    }
    return column;
  };
  if_(isnan(sum(sums)), [&] {
    for (const Tile filter : range(0, blocking.tile_filters)) {
      Tile infinite = zeros({blocking.tile_channels}, bool_);
      for (const Tile step : range(first, end)) {
        infinite = infinite || isinf(load(w, moved(term_at(step).in_w, filter, 0), infinite.shape()));
      }
      if_(sum(infinite) > 0,
          [&] { sums = where(iota({1, blocking.tile_filters}, 1) == filter, sum_inside(filter), sums); });
    }
  });
}

}  // namespace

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

std::int64_t choose_splits(Convolution problem, Target target) {
  target.compute_units = summing_units(target);
  absorb_taps_across(problem);
  problem.splits = 0;
  return choose_blocking(problem, target).splits;
}

Grid convolution(Convolution problem) {
  absorb_taps_across(problem);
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

  const bool split = problem.splits > 1;
  Regrouping order = {{1}, {0}, {3}, {4}, {2}};
  if (blocking.filters_first) std::swap(order[3], order[4]);
  if (split) order.insert(order.begin(), {5});
  problem.output.regroup(order);
  const Writer output(problem.output);
  const View x = input(problem.x);
  const View w = input(problem.w);

  const auto [place_tile, filter_tile] =
      place_in_bands(block_id(0), index_parameter(place_tiles), index_parameter(filter_tiles));
  const Tile group = block_id(1);
  const Tile filter = filter_tile * blocking.tile_filters;
  const std::vector<Tile> origin = Tiling(space, extent).origin(place_tile);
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
  const Tile chunks = index_parameter(chunk_count);
  std::vector<Tile> sums;
  sums.reserve(widths.size());
  for (const std::int64_t width : widths) {
    const Shape tile = blocking.filters_first ? Shape{width, blocking.tile_places} : Shape{blocking.tile_places, width};
    sums.push_back(zeros(tile, ir::accumulator_dtype(dtype)));
  }
  const auto first_filter = [&](std::size_t strip) { return strip == 0 ? filter : filter + widths.front(); };
  const Tile steps = down.count * across.count * chunks;
  const Tile share = split ? (steps - 1 + grid_size(2)) / grid_size(2) : steps;
  const Tile first = split ? block_id(2) * share : Tile(0);
  const Tile end = split ? minimum(first + share, steps) : steps;
  const auto term_at = [&](const Tile& step, const Site& from) {
    const Tile tap = quotient(step, chunk_count, most_steps);
    const Tile i = sweep.transposed ? tap / across.count : quotient(tap, sweep.across.taps, most_steps);
    const Tile j = tap - i * across.count;
    const Tile channel = (step - tap * chunks) * blocking.tile_channels;
    return Term{{from.image, group, from.y + i * down.slope, from.x + j * across.slope, channel},
                {group, down.first + i * down.step, across.first + j * across.step, filter, channel}};
  };
  for (const Tile step : range(first, end)) {
    const Term term = term_at(step, corner);
    const Tile patches = load_patches(x, term.in_x, blocking);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const Tile weights = load(w, {group, term.in_w[1], term.in_w[2], first_filter(i), term.in_w[4]},
                                {widths[i], blocking.tile_channels});
      sums[i] = blocking.filters_first ? dot(weights, transpose(patches), sums[i])
                                       : dot(patches, transpose(weights), sums[i]);
    }
  }
  if (sweep.transposed && is_floating(dtype)) {
    mend_edges(sums.front(), x, w, blocking, first, end, [&](const Tile& step) { return term_at(step, each_place); });
  }

  for (std::size_t i = 0; i < sums.size(); ++i) {
    Window window{.extent = sums[i].shape()};
    if (split) window.origin.push_back(block_id(2));
    for (const Tile& coordinate : {group, site.image}) window.origin.push_back(coordinate);
    for (const Tile& coordinate : find_results(blocking, sweep, site, first_filter(i)))
      window.origin.push_back(coordinate);
    output(window, {split ? sums[i] : astype(sums[i], dtype)});
  }
  return {place_tiles * filter_tiles, groups, problem.splits};
}

}  // namespace tegula::kernels
