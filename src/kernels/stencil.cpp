#include "kernels/stencil.h"

#include <algorithm>
#include <cmath>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/divisor.h"
#include "kernels/schedule/stencil.h"

namespace tegula::kernels {
namespace {

using namespace lang;

/// A sum of more taps than this is made of shorter ones, or its rounding errors would pile up.
constexpr std::int64_t many_taps = 256;

/// Where a tap falls on one axis of the input, for each result of a tile: as the first of a run, if they are one.
Tile tap_positions(const Slide& slide, bool transposed, const Tile& origin, const Shape& extent, int axis,
                   const Tile& tap) {
  const Tile distance = slide.dilation == 1 ? tap : tap * index_parameter(slide.dilation);
  const Tile offset = distance - index_parameter(slide.padding);
  if (slide.stride == 1) return transposed ? origin - offset : origin + offset;
  Shape line(extent.size(), 1);
  line[axis] = extent[axis];
  const Tile results = extent[axis] == 1 && axis == 1 ? origin : origin + iota(line, axis);
  const Tile stride = index_parameter(slide.stride);
  if (!transposed) return results * stride + offset;
  const Tile place = (results - offset) / stride;
  return where(place * stride == results - offset, place, -1);
}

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
  const StencilBlocking blocking = choose_blocking(problem, target());
  const Shape& extent = blocking.extent;
  const Shape block{extent[0], extent[1] * blocking.rows, extent[2]};
  problem.output.regroup({{0}, {2}, {1}, {3}, {4}});
  const Shape& shape = problem.output.formula.shape;
  hint(blocking.hints);
  // Positions in the padding may need wider indices than any operand does.
  index_parameter(std::max(down.reach(shape[3] + blocking.rows - 1), across.reach(shape[4])));

  const Writer output(problem.output);
  const View x = input(problem.x);
  const auto w = problem.w ? std::optional(input(regroup(*problem.w, {{1}, {2}, {3}, {0}}))) : std::nullopt;
  std::vector<Tile> origin =
      blocking.shares_rows ? tile_origin(block_id(0), shape, block) : Tiling(shape, block).origin(block_id(0));
  if (blocking.shares_rows) {
    // A thread gets the longest vector that is known to be aligned, so no longer one may be known than is its share.
    const std::int64_t vector = std::min(element_count(extent) / blocking.hints.threads, extent[0]);
    origin[2] = assume_multiple(origin[2] + index_parameter(0), vector);
  }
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
  const auto weights_at = [&](const Tile& i, const Tile& j) {
    return reshape(astype(load(*w, {filter, i, j, channel}, {extent[0]}), dtype), {extent[0], 1, 1});
  };
  const auto with_product = [&](const Tile& so_far, const Tile& product, const Tile& rows, const Tile& j) {
    const Tile sum = so_far + product;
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
  const auto with_tap = [&](const Tile& so_far, const Tile& rows, const Tile& i, const Tile& j) {
    const Tile values = astype(load_tap(x, rows, j), dtype);
    if (problem.choices) {
      const View choices = input(*problem.choices);
      const Tile chosen =
          transposed ? load_tap(choices, rows, j) : load(choices, {image, channel, origin[3], origin[4]}, extent);
      return so_far + where(chosen == i * index_parameter(across.taps) + j, values, 0);
    }
    if (!w) return problem.pooling == Pooling::max ? maximum(so_far, values) : so_far + values;
    return with_product(so_far, values * weights_at(i, j), rows, j);
  };

  const Grid grid{tile_count(shape, block)};
  if (blocking.shares_rows) {
    // For each column of taps, a row of the input is loaded once, and goes to all the results that see it.
    std::vector<Tile> totals(blocking.rows, zeros(extent, dtype));
    const Tile top = rows_of(transposed ? down.taps - 1 : 0);
    repeat(across.taps, blocking.unrolls_across, [&](const Tile& j) {
      std::vector<Tile> weights;
      weights.reserve(down.taps);
      for (std::int64_t i = 0; i < down.taps; ++i) weights.push_back(weights_at(transposed ? down.taps - 1 - i : i, j));
      for (std::int64_t distance = 0; distance < down.reach(blocking.rows); ++distance) {
        const Tile rows = top + distance, values = astype(load_tap(x, rows, j), dtype);
        for (std::int64_t row = 0, i = distance; row < blocking.rows && i >= 0; ++row, i -= down.stride) {
          if (i < down.taps) totals[row] = with_product(totals[row], values * weights[i], rows, j);
        }
      }
    });
    for (std::int64_t row = 0; row < blocking.rows; ++row) {
      output({{image, filter, channel, origin[3] + row, origin[4]}, extent}, {astype(totals[row], problem.dtype)});
    }
    return grid;
  }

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
    repeat(down.taps, blocking.unrolls_down, [&](const Tile& i) {
      const Tile rows = rows_of(i);
      repeat(across.taps, blocking.unrolls_across, [&](const Tile& j) { total = with_tap(total, rows, i, j); });
    });
  }
  output({origin, extent}, {astype(total, problem.dtype)});
  return grid;
}

}  // namespace tegula::kernels
