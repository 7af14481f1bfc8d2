#include "kernels/tables.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/axes.h"

namespace tegula::kernels {

using lang::Operand;
using lang::Tile;
using lang::View;

namespace {

/// An array of scalar rows, without its other axes.
Operand flattened(const Operand& array) { return regroup(array, {{1}}); }

/// How many updates go into a table at once.
std::int64_t table_step(const Target& target) { return std::min<std::int64_t>(2 * target.tile_elements(), 4096); }

/// A single thread adds a table's terms in turn, which takes a wider sum to be accurate.
Dtype serial_dtype(const Scatter& scatter) {
  return scatter.combination == Combination::add && is_floating(scatter.target.dtype) ? float64 : scatter.wide_dtype();
}

}  // namespace

std::optional<ir::Type> choose_tables(const Scatter& scatter, bool any_order, const Target& target) {
  if (!scatter.has_scalar_rows() || !scatter.combines_in_tiles()) return {};
  const std::int64_t rows = scatter.target.shape[1];
  const std::int64_t count = scatter.updates.shape[1];
  const Dtype dtype = scatter.wide_dtype();
  const std::int64_t worthwhile = ceil_div(count, std::max(rows, 2 * table_step(target)));
  if (!target.has_threads()) {
    if (rows > 1 << 21 || rows > 16 * count) return {};
    // Clearing and merging a cell costs about as much as an update does.
    return ir::Type{serial_dtype(scatter),
                    {std::min<std::int64_t>(ceil_div(worthwhile, 4), summing_units(target)), rows}};
  }
  const bool fits =
      rows <= std::min<std::int64_t>(std::max<std::int64_t>(table_step(target), 256), target.local_bytes / 16);
  if (!fits || !(any_order || is_integer(dtype)) || (!target.int64_atomics && itemsize(dtype) == 8)) return {};
  return ir::Type{dtype, {std::min<std::int64_t>(worthwhile, 8 * target.compute_units), rows}};
}

Grid fill_tables(const Scatter& scatter, const Destinations& destinations, const Operand& tables) {
  const Target& target = lang::target();
  const Combiner combiner = Combiner::of(scatter.combination, scatter.target.dtype);
  const bool alone = !target.has_threads();
  // A host's prefetcher starts afresh at each step, so many updates take longer ones.
  const std::int64_t step = table_step(target) * (alone && scatter.updates.shape[1] >= 1 << 20 ? 4 : 1);
  const std::int64_t rows = alone ? tables.shape[1] : std::max<std::int64_t>(ceil_pow2(tables.shape[1]), 16);
  // Neighbouring threads take different copies of a row, so that they seldom collide.
  const std::int64_t copies = alone ? 1 : ceil_div(step / 2, rows);
  const View updates = lang::input(flattened(scatter.updates));
  if (compiles_slowly(target)) lang::hint({.threads = static_cast<int>(step / 2)});

  Tile table = lang::full({rows * copies}, combiner.identity, tables.dtype);
  for (const Tile& start : lang::range(lang::block_id(0) * step, updates.shape(0), lang::grid_size(0) * step)) {
    const Tile cells = destinations.at(start, step) * copies + (lang::iota({step}) >> 2 & (copies - 1));
    table = combiner.into_tile(table, cells, load(updates, {start}, {step}, {.fill = combiner.identity}), 0,
                               lang::Where::current());
  }
  store(lang::output(tables), {lang::block_id(0), 0}, combiner.reduce(reshape(table, {rows, copies}), 1));
  return {tables.shape[0]};
}

Grid merge_tables(const Scatter& scatter, const Operand& tables) {
  const Target& target = lang::target();
  const Combiner combiner = Combiner::of(scatter.combination, tables.dtype);
  const Shape extent = !target.has_threads() ? Shape{1, std::min<std::int64_t>(tables.shape[1], 4096)}
                                             : Shape{target.tile_elements() / 4, 8};
  const View partial = lang::input(tables);
  const Tile start = lang::block_id(0) * extent[1];
  const Tile identity = lang::full({}, combiner.identity, tables.dtype);
  Tile total = broadcast_to(identity, extent);
  for (const Tile& table : lang::range(0, partial.shape(0), extent[0]))
    total = combiner.of_pair(total, load(partial, {table, start}, extent, {.fill = identity}));
  const View rows = lang::output(flattened(scatter.target));
  store(rows, {start},
        combiner.of_pair(astype(load(rows, {start}, {extent[1]}), tables.dtype), combiner.reduce(total, 0)));
  return {ceil_div(tables.shape[1], extent[1])};
}

std::optional<Shape> choose_part(const Scatter& scatter, const Target& target) {
  const Shape& shape = scatter.target.shape;
  const std::int64_t room = std::min<std::int64_t>(8 * target.local_bytes, 8 << 20) / itemsize(serial_dtype(scatter));
  const bool sparse = shape[1] > 4 * scatter.updates.shape[1];
  if (target.has_threads() || !scatter.combines_in_tiles() || sparse || shape[2] > room) return {};

  // Each part looks at every index, and converts every update that is narrow. Too much of that costs more than a sort.
  // A sort adds in another order, so the threads have no say in that choice.
  const bool narrow = scatter.target.dtype != scatter.wide_dtype();
  const std::int64_t fewest_rows = ceil_div(shape[1], narrow ? 4 : std::max<std::int64_t>(32, shape[2] / 2));
  if (fewest_rows > ceil_div(room, shape[2])) return {};
  const std::int64_t share = std::min(room, ceil_div(element_count(shape), target.compute_units));
  const std::int64_t rows = std::clamp(ceil_div(share, shape[2]), fewest_rows, shape[1]);
  return Shape{std::clamp<std::int64_t>(share / (rows * shape[2]), 1, shape[0]), rows, shape[2]};
}

Grid list_rows(const Destinations& destinations, const Operand& rows) {
  const std::int64_t length = table_step(lang::target());
  const Tile start = lang::block_id(0) * length;
  store(lang::output(rows), {start}, destinations.at(start, length));
  return {ceil_div(rows.shape[0], length)};
}

Grid scatter_by_parts(const Scatter& scatter, const Operand& rows, const Operand& original, const Shape& part) {
  const Combiner combiner = Combiner::of(scatter.combination, scatter.wide_dtype());
  const std::int64_t fitting = ceil_div(lang::target().tile_elements() * 32, part[0] * part[2]);
  const std::int64_t step = floor_pow2(std::min({table_step(lang::target()), fitting, rows.shape[0]}));
  const View places = lang::input(rows);
  const std::vector<Tile> origin{lang::block_id(1) * part[0], lang::block_id(0) * part[1], 0};

  Tile table = astype(load(lang::input(original), origin, part), serial_dtype(scatter));
  for (const Tile& start : lang::range(0, places.shape(0), step)) {
    const Tile own = reshape(load(places, {start}, {step}, {.fill = -1}) - origin[1], {1, step, 1});
    const Tile updates = load(lang::input(scatter.updates), {origin[0], start, 0}, {part[0], step, part[2]});
    table = combiner.into_tile(table, own, updates, 1, lang::Where::current());
  }
  store(lang::output(scatter.target), origin, table);
  return {ceil_div(scatter.target.shape[1], part[1]), ceil_div(scatter.target.shape[0], part[0])};
}

}  // namespace tegula::kernels
