#include "kernels/scatter.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/formula.h"
#include "kernels/long_float.h"

namespace tegula::kernels {

using lang::Tile;

Combiner Combiner::of(Combination combination, Dtype dtype) {
  switch (combination) {
    case Combination::multiply: return {1, lang::operator*, lang::scatter_mul, nullptr};
    case Combination::multiply_long: return {long_float::one, long_float::multiply, nullptr, nullptr};
    case Combination::maximum: return {lowest(dtype), lang::maximum, lang::scatter_max, lang::atomic_max};
    case Combination::minimum: return {highest(dtype), lang::minimum, lang::scatter_min, lang::atomic_min};
    // A negative zero leaves the sign of another alone.
    default: return {-0.0, lang::operator+, lang::scatter_add, lang::atomic_add};
  }
}

Tile Combiner::reduce(const Tile& tile, int axis) const {
  const auto combine = [&](const auto& a, const auto& b) { return std::vector{of_pair(a[0], b[0])}; };
  return lang::reduce({tile}, combine, {.axis = axis}).front();
}

RowTiling::RowTiling(const Shape& array, Limits limits, const Target& target) {
  const std::int64_t columns = std::min(ceil_pow2(array[2]), limits.columns);
  const std::int64_t longest = std::min(limits.elements / columns, limits.rows);
  const std::int64_t rows =
      array[0] == 1 ? longest : std::min(std::max<std::int64_t>(ceil_pow2(array[1]), 16), longest);
  const std::int64_t room = limits.elements / columns / rows;
  extent = {target.has_threads() ? room : std::min(room, array[0]), rows, columns};
  grid = {ceil_div(array[2], columns), ceil_div(array[1], rows), ceil_div(array[0], extent[0])};
}

std::vector<Tile> RowTiling::origin(const Tile& rows) const {
  return {lang::block_id(2) * extent[0], rows.ndim() == 0 ? rows : along(rows), lang::block_id(0) * extent[2]};
}

Tile RowTiling::along(const Tile& tile) const { return reshape(tile, {1, extent[1], 1}); }

Tile Destinations::at(const Tile& start, std::int64_t count) const {
  const Tile index = checked_index(load(lang::input(indices), {start}, {count}), extent, raising_operator, false);
  if (outer == 1 && inner == 1) return index;
  const Tile update = start + lang::iota({count});
  const Tile width = lang::index_parameter(inner);
  const Tile line = update / width;
  const Tile slab = astype(line / lang::index_parameter(length), dtype()) * lang::parameter(extent, dtype());
  return where(index < 0, -1, (slab + index) * astype(width, dtype()) + astype(update - line * width, dtype()));
}

Dtype Scatter::wide_dtype() const {
  return is_narrow_float(target.dtype) ? float32 : itemsize(target.dtype) < 4 ? int32 : target.dtype;
}

bool suits_atomics(const Scatter& scatter, const Target& target) {
  const Dtype dtype = scatter.target.dtype;
  // A loop of swaps in place of an instruction would crawl on a popular row, and a host's atomics crawl on any.
  const bool native =
      target.has_threads() && (is_floating(dtype) ? target.float_atomics : itemsize(dtype) < 8 || target.int64_atomics);
  return native && dtype == scatter.wide_dtype() && scatter.combination != Combination::multiply &&
         scatter.combines_in_tiles();
}

Grid scatter_atomically(const Scatter& scatter, const Destinations& destinations) {
  const std::int64_t elements = lang::target().tile_elements() / 4;
  const RowTiling tiling(scatter.updates.shape, {.elements = elements, .columns = elements / 8}, lang::target());
  const Tile start = lang::block_id(1) * tiling.extent[1];
  const lang::Elements rows{lang::output(scatter.target), tiling.origin(destinations.at(start, tiling.extent[1]))};
  const Combiner combiner = Combiner::of(scatter.combination, scatter.target.dtype);
  const Tile updates =
      load(lang::input(scatter.updates), tiling.origin(start), tiling.extent, {.fill = combiner.identity});
  combiner.into_memory(rows, updates, {}, lang::Where::current());
  return tiling.grid;
}

}  // namespace tegula::kernels
