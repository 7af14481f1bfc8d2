#include "kernels/runs.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/axes.h"

namespace tegula::kernels {

using lang::Tile;
using lang::View;

namespace {

/// A block takes a chunk of the updates: some tiles in turn.
struct Blocking {
  RowTiling tiling;
  int threads = 0;
  std::int64_t tiles = 1;

  Grid grid() const { return {tiling.grid.x, ceil_div(tiling.grid.y, tiles), tiling.grid.z}; }
};

Blocking choose_blocking(const Scatter& scatter, const Runs& runs, const Target& target) {
  const Shape& shape = scatter.updates.shape;
  // A single thread adds a tile's terms in turn, which is accurate only for a few hundred.
  if (!target.has_threads()) return {{shape, {.elements = 8192, .rows = 512, .columns = 256}, target}};
  const auto in_turn = [&](RowTiling::Limits limits, int threads) {
    const RowTiling tiling(shape, limits, target);
    const std::int64_t plenty = block_count(tiling.grid) / (std::int64_t{64} * target.compute_units);
    return Blocking{tiling, threads, std::clamp<std::int64_t>(plenty, ceil_div(32, tiling.extent[1]), 64)};
  };
  if (compiles_slowly(target)) return in_turn({.elements = 16, .columns = 8}, 8);
  if (shape[2] < 16) return in_turn({.elements = 1024, .columns = 16}, 0);
  // Gathered rows are read whole, each tile by one warp, which waits for no other. Having more long rows under way
  // pays unless each index is clamped.
  const bool long_rows = target.has_addresses && shape[2] > 64 && itemsize(scatter.target.dtype) == 4;
  if (runs.order) return in_turn({.elements = long_rows ? 1024 : 512, .columns = 128}, 32);
  // Leftovers are cut narrow instead, so that a tile is long and they are soon used up.
  const std::int64_t fitting = floor_pow2(target.local_bytes / 2 / itemsize(scatter.wide_dtype()));
  return {{shape, {.elements = std::min<std::int64_t>(4096, fitting), .columns = 16}, target}};
}

/// What a tile of the updates needs to know.
struct Indices {
  Tile rows, next_rows;
  Tile places;  ///< Of the updates: each one's, or the first's.

  Indices(const Runs& runs, const Tile& start, std::int64_t length)
      : rows(row_at(runs, start, {length})),
        next_rows(row_at(runs, start + 1, {length})),
        places(runs.order ? load(lang::input(*runs.order), {start}, {length}, {.fill = -1}) : start) {}

  static Tile row_at(const Runs& runs, const Tile& place, const Shape& shape = {}) {
    return load(lang::input(runs.rows), {place}, shape, {.fill = -1});
  }
  Tile ends_run() const { return rows != next_rows; }
};

/// Gives each update the combination of its run so far.
Tile scan_runs(const Combiner& combiner, const Tile& rows, const Tile& updates) {
  const auto extend = [&](const std::vector<Tile>& a, const std::vector<Tile>& b) -> std::vector<Tile> {
    return {b[0], where(a[0] == b[0], combiner.of_pair(a[1], b[1]), b[1])};
  };
  return lang::scan({rows, updates}, extend, 1)[1];
}

/// The position in the tile of the last update of each one's run.
Tile last_of_run(const Tile& ends) {
  const Tile run = lang::cumsum(ends) - ends;
  return gather(scatter_max(lang::zeros(ends.shape(), int32), run, lang::iota(ends.shape())), run);
}

}  // namespace

Grid copy_other_rows(const Scatter& scatter, const Runs& runs) {
  const Target& target = lang::target();
  const int length = target.has_threads() ? std::min(target.block_threads, 64) : 64;
  lang::hint({.threads = length});
  const Tile rows = lang::block_id(0) * length + lang::iota({length, 1});

  // How many updates land on lower rows. The search waits for memory at each step, so it takes few and wide ones.
  const int probe_bits = exact_log2(length) / 2;
  const Shape probes{length, 1 << probe_bits};
  const int steps = exact_log2(floor_pow2(runs.rows.shape[0])) / probe_bits;
  Tile lower = lang::zeros({length, 1}, rows.dtype());
  Tile step = lang::index_parameter(std::int64_t{1} << steps * probe_bits);
  const auto narrow = [&] {
    const Tile places = lower + lang::iota(probes, 1) * step + (step - 1);
    const Tile found = Indices::row_at(runs, places, probes);
    lower += step * sum(found >= 0 && found < rows, {.axis = 1, .keepdims = true});
    step >>= probe_bits;
  };
  lang::while_([&] { return step > 0; }, narrow);
  const Tile others = where(Indices::row_at(runs, lower, {length, 1}) == rows, -1, rows);

  const View original = lang::input(runs.original.value());
  const Shape extent{length, length / 2};
  for (const Tile& column : lang::range(0, original.shape(2), extent[1])) {
    const std::vector<Tile> origin{lang::block_id(1), others, column};
    store(lang::output(scatter.target), origin, load(original, origin, extent));
  }
  return {ceil_div(scatter.target.shape[1], length), scatter.target.shape[0]};
}

Grid replace_by_runs(const Scatter& scatter, const Runs& runs) {
  const std::int64_t elements = lang::target().tile_elements();
  const RowTiling tiling(scatter.updates.shape, {.elements = elements, .columns = elements / 8}, lang::target());
  const Indices indices(runs, lang::block_id(1) * tiling.extent[1], tiling.extent[1]);
  const Tile last = load(lang::input(scatter.updates), tiling.origin(indices.places), tiling.extent,
                         {.mask = tiling.along(indices.ends_run())});
  store(lang::output(scatter.target), tiling.origin(where(indices.ends_run(), indices.rows, -1)), last);
  return tiling.grid;
}

std::int64_t count_chunks(const Scatter& scatter, const Runs& runs, const Target& target) {
  return choose_blocking(scatter, runs, target).grid().y;
}

Grid combine_by_runs(const Scatter& scatter, const Runs& runs, const Leftovers& leftovers) {
  const Blocking blocking = choose_blocking(scatter, runs, lang::target());
  lang::hint({.threads = blocking.threads});
  const RowTiling& tiling = blocking.tiling;
  const std::int64_t length = tiling.extent[1];
  const Dtype dtype = scatter.wide_dtype();
  const Combiner combiner = Combiner::of(scatter.combination, scatter.target.dtype);
  const Tile identity = lang::full({}, combiner.identity, dtype);
  const View target = lang::output(scatter.target);
  const View original = runs.original ? lang::input(*runs.original) : target;

  const Tile chunk = lang::block_id(1);
  const Tile span = lang::index_parameter(blocking.tiles) * length;
  const Tile first = chunk * span;
  const Tile before = Indices::row_at(runs, first - 1);
  // The parts, so far, of the runs that the chunk begins and ends with.
  Tile head = broadcast_to(identity, {tiling.extent[0], 1, tiling.extent[2]});
  Tile tail = head;
  Tile tail_row = before;
  // They are read a step early, so that all of a step's other loads can start together.
  Indices coming(runs, first, length);
  const Tile count = lang::input(runs.rows).shape(0);
  for (const Tile& start : lang::range(first, first + lang::minimum(span, count - first), length)) {
    const Indices indices = coming;
    const Tile& rows = indices.rows;
    const Tile updates =
        astype(load(lang::input(scatter.updates), tiling.origin(indices.places), tiling.extent), dtype);
    const std::vector<Tile> finished = tiling.origin(where(indices.ends_run() && rows != before, rows, -1));
    coming = Indices(runs, start + length, length);

    std::optional<Tile> totals;
    if (!lang::target().has_threads() && scatter.combines_in_tiles()) {
      // A single thread scatters in order, which takes one pass where a scan takes many.
      const Tile initial = astype(load(original, finished, tiling.extent, {.fill = identity}), dtype);
      totals = combiner.into_tile(initial, tiling.along(last_of_run(indices.ends_run())), updates, 1,
                                  lang::Where::current());
      store(target, finished, *totals);
    } else {
      const Tile initial = astype(load(original, finished, tiling.extent), dtype);
      const Tile scanned = scan_runs(combiner, tiling.along(rows), updates);
      totals = where(tiling.along(rows == tail_row), combiner.of_pair(tail, scanned), scanned);
      store(target, finished, combiner.of_pair(initial, *totals));
    }
    const Tile in_head = sum(rows == before);
    const Tile latest_head = gather(*totals, in_head - 1, 1);
    tail = gather(*totals, length - 1, 1);
    tail_row = Indices::row_at(runs, start + length - 1);
    head = where(in_head > 0, latest_head, head);
  }

  const Tile after = Indices::row_at(runs, first + span);
  const Tile is_head = lang::iota({2}) == 0;
  const Tile neighbours = where(is_head, before, after);
  store(lang::output(leftovers.rows), {2 * chunk},
        where(neighbours == where(is_head, Indices::row_at(runs, first), tail_row), neighbours, -1),
        {.mask = lang::block_id(0) == 0 && lang::block_id(2) == 0});
  // A run that passes right through is both, and must count once.
  store(lang::output(leftovers.updates), tiling.origin(2 * chunk),
        where(reshape(is_head, {1, 2, 1}), head, where(before == after, identity, tail)));
  return blocking.grid();
}

}  // namespace tegula::kernels
