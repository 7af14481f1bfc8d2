#include "kernels/stencil.h"

#include <algorithm>
#include <cmath>

#include "core/bits.h"
#include "core/extent.h"

namespace tegula::kernels {
namespace {

using namespace lang;

/// Up to this many taps are unrolled, so that all their loads are under way at once.
constexpr std::int64_t few_taps = 9;
/// A sum of more taps than this is made of shorter ones, or its rounding errors would pile up.
constexpr std::int64_t many_taps = 256;
/// Each thread works out where its block lies, which takes as long as a few results do.
constexpr int threads = 64;
constexpr std::int64_t results_a_thread = 16;
/// Longer runs of a row gain nothing, and leave more of a last tile idle.
constexpr std::int64_t longest_run = 512;

/// A tile of [channels, height, width].
Shape choose_extent(const Stencil& problem, const Target& target) {
  const Shape& shape = problem.output.formula.shape;
  std::int64_t room = target.hides_latency() ? threads * results_a_thread : target.tile_elements();
  const auto take = [&](std::int64_t size, std::int64_t most) {
    const std::int64_t side = std::min({ceil_pow2(size), most, room});
    room /= side;
    return side;
  };
  const bool channels_adjacent = problem.x.strides[1] == 1 || problem.output.outputs.front().strides[1] == 1;
  const std::int64_t channels = take(shape[1], channels_adjacent ? std::min<std::int64_t>(32, room / 8) : 1);
  const std::int64_t width = take(shape[4], longest_run);
  const std::int64_t height = take(shape[3], room);
  // An interpreter pays for every element of a tile. Signals come in too many lengths for a kernel each.
  const bool exact = !target.has_threads() && shape[3] > 1;
  return {channels * take(ceil_div(shape[1], channels), room), exact ? std::min(height, shape[3]) : height,
          exact ? std::min(width, shape[4]) : width};
}

/// Where a tap falls on one axis of the input, for each result of a tile: as the first of a run, if they are one.
Tile tap_positions(const Slide& slide, bool transposed, const Tile& origin, const Shape& extent, int axis,
                   const Tile& tap) {
  const Tile distance = slide.dilation == 1 ? tap : tap * index_parameter(slide.dilation);
  const Tile offset = distance - index_parameter(slide.padding);
  if (slide.stride == 1) return transposed ? origin - offset : origin + offset;
  Shape line(extent.size(), 1);
  line[axis] = extent[axis];
  const Tile results = origin + iota(line, axis);
  const Tile stride = index_parameter(slide.stride);
  if (!transposed) return results * stride + offset;
  const Tile place = (results - offset) / stride;
  return where(place * stride == results - offset, place, -1);
}

bool unrolls(std::int64_t taps) { return taps <= few_taps && target().hides_latency(); }

void repeat(std::int64_t taps, bool unrolled, const std::function<void(const Tile&)>& body) {
  if (unrolled) {
    for (std::int64_t tap = 0; tap < taps; ++tap) body(tap);
  } else {
    for (const Tile tap : range(index_parameter(taps))) body(tap);
  }
}

}  // namespace

Grid stencil(Stencil problem) {
  const auto& [down, across, transposed] = problem.sweep;
  const Shape extent = choose_extent(problem, target());
  problem.output.regroup({{0}, {2}, {1}, {3}, {4}});
  const Shape& shape = problem.output.formula.shape;
  if (target().hides_latency()) hint({.threads = threads});
  // Positions in the padding may need wider indices than any operand does.
  index_parameter(std::max(down.reach(shape[3]), across.reach(shape[4])));

  const Writer output(problem.output);
  const View x = input(problem.x);
  const auto w = problem.w ? std::optional(input(regroup(*problem.w, {{1}, {2}, {3}, {0}}))) : std::nullopt;
  const std::vector<Tile> origin = Tiling(shape, extent).origin(block_id(0));
  const Tile &image = origin[0], &filter = origin[1], &channel = origin[2];

  const Dtype dtype = is_narrow_float(problem.x.dtype) ? float32 : problem.x.dtype;
  const Scalar identity = problem.pooling == Pooling::max ? lowest(problem.x.dtype) : Scalar(0);
  const auto load_tap = [&](const View& source, const Tile& rows, const Tile& j) {
    const LoadOptions outside{.fill = identity};
    if (target().has_threads() || transposed || across.stride == 1) {
      const Tile columns = tap_positions(across, transposed, origin[4], extent, 2, j);
      return load(source, {image, channel, rows, columns}, extent, outside);
    }
    // An interpreter pays for each index of a gather, and nothing for a view of every so many columns.
    const Tile stride = index_parameter(across.stride);
    const Tile offset = j * index_parameter(across.dilation) - index_parameter(across.padding);
    const View phase = source.narrow(3, remainder(offset, stride), source.shape(3), stride);
    return load(phase, {image, channel, rows, origin[4] + floor_divide(offset, stride)}, extent, outside);
  };

  const auto rows_of = [&](const Tile& i) { return tap_positions(down, transposed, origin[3], extent, 1, i); };
  const auto with_tap = [&](const Tile& so_far, const Tile& rows, const Tile& i, const Tile& j) {
    const Tile values = astype(load_tap(x, rows, j), dtype);
    if (problem.choices) {
      const View choices = input(*problem.choices);
      const Tile chosen =
          transposed ? load_tap(choices, rows, j) : load(choices, {image, channel, origin[3], origin[4]}, extent);
      return so_far + where(chosen == i * index_parameter(across.taps) + j, values, 0);
    }
    if (!w) return problem.pooling == Pooling::max ? maximum(so_far, values) : so_far + values;
    const Tile weights = reshape(astype(load(*w, {filter, i, j, channel}, {extent[0]}), dtype), {extent[0], 1, 1});
    const Tile sum = so_far + values * weights;
    if (!transposed) return sum;
    // A tap that falls between the elements or beside them adds nothing, even if its weight is infinite.
    const auto meets = [&](const Tile& positions, int axis) {
      Shape line(extent.size(), 1);
      line[axis] = extent[axis];
      const Tile each = positions.ndim() == 0 ? positions + iota(line, axis) : positions;
      return each >= 0 && each < x.shape(axis + 1);
    };
    return where(meets(rows, 1) && meets(tap_positions(across, true, origin[4], extent, 2, j), 2), sum, so_far);
  };

  const std::int64_t taps = down.taps * across.taps;
  Tile total = full(extent, identity, dtype);
  if (problem.pooling == Pooling::sum && taps > many_taps) {
    const Tile run = index_parameter(static_cast<std::int64_t>(std::sqrt(taps)));
    const Tile count = index_parameter(taps);
    const Tile width = index_parameter(across.taps);
    for (const Tile first : range(0, count, run)) {
      Tile part = zeros(extent, dtype);
      for (const Tile tap : range(first, minimum(first + run, count))) {
        part = with_tap(part, rows_of(tap / width), tap / width, tap % width);
      }
      total += part;
    }
  } else {
    repeat(down.taps, down.taps == 1 || unrolls(taps), [&](const Tile& i) {
      const Tile rows = rows_of(i);
      repeat(across.taps, unrolls(across.taps), [&](const Tile& j) { total = with_tap(total, rows, i, j); });
    });
  }
  output({origin, extent}, {astype(total, problem.dtype)});
  return {tile_count(shape, extent)};
}

}  // namespace tegula::kernels
