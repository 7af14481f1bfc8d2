#include "kernels/schedule/rows.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/blocking.h"

namespace tegula::kernels {
namespace {

/// A row up to this long stays on chip between its reductions and its results.
std::int64_t longest_resident_row(const Target& target) {
  if (!target.has_threads()) return 16384;
  return target.tile_elements() * (compiles_slowly(target) ? 1 : 4);
}

/// Each pass over a long row waits for its loads, so the fewer rows there are, the more threads and elements it takes.
RowBlocking in_passes(std::int64_t rows, std::int64_t length, bool aligned, const Target& target) {
  const std::int64_t elements = target.tile_elements();
  // A very long row takes wide passes even on a small target, which keeps the running totals short.
  if (!target.hides_latency()) return {{1, length > 64 * elements ? std::max<std::int64_t>(elements, 256) : elements}};
  // Without vectors it takes more loads to keep the memory busy, and longer passes leave fewer rows to share the cache.
  const std::int64_t scale = aligned ? 1 : 2, own = scale * elements / target.block_threads;
  const std::int64_t share = floor_pow2(target.resident_threads / ceil_div(rows, target.compute_units));
  const std::int64_t threads =
      std::min<std::int64_t>(std::max(share, scale * target.block_threads), target.max_threads);
  const std::int64_t width = rows <= target.compute_units ? longest_resident_row(target) : 0;
  return {{1, std::max(width, own * threads)}, {.threads = static_cast<int>(threads)}};
}

}  // namespace

RowBlocking choose_row_blocking(const Formula& formula, const Target& target) {
  const std::int64_t length = formula.shape.back(), rows = element_count(formula.shape) / length;
  const bool aligned = std::ranges::all_of(formula.memory(), [](const lang::Operand& array) {
    return array.strides.back() != 1 || has_aligned_rows(array);
  });
  if (length > longest_resident_row(target)) return in_passes(rows, length, aligned, target);
  const std::int64_t width = ceil_pow2(length), elements = target.tile_elements();
  const std::int64_t height = std::max<std::int64_t>(elements / width, 1);
  if (!target.has_threads()) return {{std::min(height, ceil_pow2(formula.shape.end()[-2])), width}};

  // Reductions that guard against overflow are expensive. Where there are several, as in a layer norm, they cost least
  // if each of many rows has a block of one or two subgroups.
  const auto is_guarded = [](const Formula::Term& term) {
    const auto* reduction = std::get_if<Formula::RowReduction>(&term.kind);
    return reduction != nullptr && reduction->reducer.finish;
  };
  constexpr std::int64_t most_own = 32;
  if (aligned && target.async_copy && rows > target.compute_units * 8 && 2 * width >= most_own * target.lanes &&
      width <= 2 * most_own * target.lanes && std::ranges::count_if(formula.terms, is_guarded) > 1) {
    const std::int64_t threads = std::max<std::int64_t>(width / most_own, target.lanes);
    return {{threads * most_own / width, width}, {.threads = static_cast<int>(threads)}};
  }

  // Threads spread along a row as far as their vectors reach. Without vectors all the subgroups of a block would share
  // each row, and each would repeat its reductions, so the block has no more threads than a row needs.
  if (aligned || !target.hides_latency() || target.lanes < 32 || width <= target.lanes) return {{height, width}};
  // Blocks start one after another, so where there are many, each takes more rows.
  const std::int64_t least = elements / target.block_threads;
  const bool many = 2 * rows * width > least * target.resident_threads * target.compute_units;
  const std::int64_t own = (many ? 4 : 2) * least, subgroups = many && width > least * target.lanes ? 2 : 1;
  const std::int64_t threads = std::clamp<std::int64_t>(width / own, subgroups * target.lanes, target.block_threads);
  return {{std::max<std::int64_t>(threads * own / width, 1), width}, {.threads = static_cast<int>(threads)}};
}

Shape choose_reduction_tile(const Shape& shape, bool reduces_last_axis, bool folds, const Target& target) {
  // An interpreter's memory idles between tiles, so a large array gets tiles this many times as large.
  constexpr std::int64_t host_enlargement = 8;
  std::int64_t elements = target.tile_elements();
  if (folds && element_count(shape) >= 64 * host_enlargement * elements) elements *= host_enlargement;
  // Narrow tiles of columns leave fewer partial results. A host wants long runs of memory more.
  const std::int64_t columns = elements / (target.has_threads() ? 16 : 8);
  return choose_tile(target, shape, reduces_last_axis ? elements : columns, elements);
}

std::int64_t choose_reduction_splits(std::int64_t blocks, std::int64_t chunks, const Target& target) {
  // The most terms that one element of a tile adds up in turn. The rest of a sum is a tree.
  constexpr std::int64_t longest_run = 64;
  // Up to this many tiles, one block is quicker than a second launch.
  constexpr std::int64_t few_chunks = 8;
  const std::int64_t wanted = std::int64_t{8} * summing_units(target);
  const bool fills = chunks <= few_chunks || 2 * blocks >= wanted;
  const std::int64_t to_fill = fills ? 1 : std::min(ceil_div(wanted, blocks), chunks / 2);
  const std::int64_t splits = std::max(to_fill, ceil_div(chunks, longest_run));
  return ceil_div(chunks, ceil_div(chunks, splits));
}

// As much of the axis as rows that are wide enough for memory leave room for.
Shape choose_scan_tile(const Shape& shape, const Target& target) {
  const bool alone = !target.has_threads();
  const std::int64_t room = target.tile_elements() * (target.hides_latency() ? 2 : 1);
  const std::int64_t length = std::max<std::int64_t>(ceil_pow2(shape[1]), alone ? 1 : 16);
  const std::int64_t columns = std::min(ceil_pow2(shape[2]), std::max<std::int64_t>(alone ? 256 : 16, room / length));
  const std::int64_t rows = shape[0] == 1 && !alone ? room / columns : std::min(length, room / columns);
  return {alone ? std::min(ceil_pow2(shape[0]), room / columns / rows) : room / columns / rows, rows, columns};
}

std::int64_t choose_splits(const Cumsum& cumsum, const Target& target) {
  // The most tiles whose totals a block adds up in turn, the rest of a sum being a tree; and up to how many one block
  // is quicker than two more launches.
  constexpr std::int64_t longest_run = 128, few_tiles = 4;
  const Shape& shape = cumsum.input.shape;
  const Shape extent = choose_scan_tile(shape, target);
  const std::int64_t tiles = ceil_div(shape[1], extent[1]);
  const std::int64_t blocks = tile_count(shape, extent) / tiles;
  const int units = is_floating(cumsum.dtype) ? summing_units(target) : target.compute_units;
  const bool fills = tiles <= few_tiles || blocks >= std::int64_t{units} * (target.has_threads() ? 2 : 1);
  const std::int64_t to_fill = fills ? 1 : std::min(ceil_div(std::int64_t{16} * units, blocks), tiles);
  return ceil_div(tiles, ceil_div(tiles, std::max(to_fill, ceil_div(tiles, longest_run))));
}

}  // namespace tegula::kernels
