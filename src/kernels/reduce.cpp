#include "kernels/reduce.h"

#include <algorithm>
#include <cstdlib>

#include "core/extent.h"
#include "kernels/schedule/rows.h"

namespace tegula::kernels {

using lang::Operand;
using lang::Tile;

namespace {

/// Some of the input's axes, in the order of its memory, and what a tile spans of the last of them.
struct Side {
  Regrouping axes;
  Shape shape, extent;

  std::int64_t tiles() const { return tile_count(shape, extent); }
};

/// A block takes one tile of the kept axes, and walks tiles of the reduced axes, which are its chunks.
struct Blocking {
  Side kept, reduced;
  /// For each axis of the input, in the order of its memory. A tile spans the last axes, of whichever side.
  std::vector<bool> is_reduced;
  Regrouping axes;
  Shape shape, extent;

  std::vector<Tile> interleave(const std::vector<Tile>& of_kept, const std::vector<Tile>& of_reduced) const {
    std::vector<Tile> all;
    all.reserve(is_reduced.size());
    auto next_kept = of_kept.begin(), next_reduced = of_reduced.begin();
    for (const bool reduces : is_reduced) all.push_back(reduces ? *next_reduced++ : *next_kept++);
    return all;
  }
};

/// Whether each chunk is reduced at once: an interpreter folds a row of floats in registers, whereas it keeps a tile of
/// running totals in memory.
bool folds_chunks(const Blocking& blocking, const Reducer& reducer, const Target& target) {
  const bool folds_singly = reducer.dtypes.size() == 1 || reducer.finish;
  return !target.has_threads() && blocking.is_reduced.back() && folds_singly && reducer.dtypes.front() == float32;
}

/// The array that most of the reading is of, or else one in row-major order.
Operand largest_array(const Formula& formula) {
  Operand largest{.shape = formula.shape, .strides = row_major_strides(formula.shape)};
  std::int64_t most = 1;
  for (const Operand& array : formula.memory()) {
    std::int64_t count = 1;
    for (std::size_t axis = 0; axis < array.shape.size(); ++axis) count *= array.strides[axis] ? array.shape[axis] : 1;
    if (count > most) largest = array;
    most = std::max(most, count);
  }
  return largest;
}

Blocking choose_blocking(Reduction& reduction, const Target& target) {
  const Shape& shape = reduction.input.shape;
  const Operand largest = largest_array(reduction.input);
  const auto merge = [&](int first, int last, const std::vector<Operand*>& arrays) {
    std::vector<int> axes = axis_range(first, last);
    sort_by_stride(axes, largest);
    const Regrouping groups = merge_axes(shape, axes, arrays);
    return groups.empty() ? Regrouping(1) : groups;
  };
  std::vector<Operand*> arrays = reduction.input.arrays();
  Regrouping groups = merge(reduction.kept_axes, static_cast<int>(shape.size()), arrays);
  const auto reduced_groups = std::ssize(groups);
  for (Operand* array : reduction.output.arrays()) arrays.push_back(array);
  for (const std::vector<int>& group : merge(0, reduction.kept_axes, arrays)) groups.push_back(group);
  std::vector<int> order = axis_range(0, static_cast<int>(groups.size()));
  sort_by_stride(order, regroup(largest, groups));

  Blocking blocking;
  for (const int group : order) {
    blocking.axes.push_back(groups[group]);
    blocking.is_reduced.push_back(group < reduced_groups);
  }
  blocking.shape = regroup(shape, blocking.axes);
  blocking.extent = choose_reduction_tile(blocking.shape, blocking.is_reduced.back(),
                                          folds_chunks(blocking, reduction.reducer, target), target);
  const std::size_t first_spanned = order.size() - blocking.extent.size();
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    Side& side = blocking.is_reduced[axis] ? blocking.reduced : blocking.kept;
    side.axes.push_back(blocking.axes[axis]);
    side.shape.push_back(blocking.shape[axis]);
    if (axis < first_spanned) continue;
    std::int64_t& extent = blocking.extent[axis - first_spanned];
    // For an interpreter another extent costs nothing, and a tile that overhangs costs a copy.
    if (!target.has_threads()) extent = std::clamp<std::int64_t>(blocking.shape[axis], 1, extent);
    side.extent.push_back(extent);
  }
  return blocking;
}

}  // namespace

std::int64_t choose_splits(const Reduction& reduction, const Target& target) {
  Reduction alone{.input = reduction.input, .kept_axes = reduction.kept_axes, .reducer = reduction.reducer};
  const Blocking blocking = choose_blocking(alone, target);
  return choose_reduction_splits(blocking.kept.tiles(), blocking.reduced.tiles(), target);
}

Grid reduce(Reduction reduction) {
  const Blocking blocking = choose_blocking(reduction, lang::target());
  const auto& [kept, reduced, is_reduced, axes, shape, extent] = blocking;
  const bool split = reduction.splits > 1;
  reduction.input.regroup(axes);
  Regrouping output_axes = kept.axes;
  if (split) output_axes.insert(output_axes.begin(), {reduction.kept_axes});
  reduction.output.regroup(output_axes);

  const Reducer& reducer = reduction.reducer;
  const Evaluator input(reduction.input);
  const Writer output(reduction.output);
  const std::size_t first_spanned = shape.size() - extent.size();
  std::vector<int> tile_axes;  // Those that are reduced, from the last.
  for (int axis = static_cast<int>(extent.size()) - 1; axis >= 0; --axis) {
    if (is_reduced[first_spanned + axis]) tile_axes.push_back(axis);
  }

  const std::vector<Tile> origin = Tiling(kept.shape, kept.extent).origin(lang::block_id(0));
  const Tiling chunks(reduced.shape, reduced.extent);
  const Tile run = lang::index_parameter(ceil_div(reduced.tiles(), reduction.splits));
  const Tile first = split ? lang::block_id(1) * run : Tile(0);
  const auto terms_of = [&](const Tile& chunk, bool may_overhang = true) {
    const Window window{blocking.interleave(origin, chunks.origin(chunk)), extent};
    std::vector<Tile> terms = reducer.enter(input.at(window));
    for (const int axis : tile_axes) {
      const std::int64_t length = shape[first_spanned + axis];
      if (may_overhang && length % extent[axis] != 0)
        terms = reducer.pad(terms, window, axis, lang::index_parameter(length));
    }
    return terms;
  };
  // For one chunk, running totals cost an interpreter two more passes, and a GPU less than another kernel would.
  const bool runs_on = reduced.tiles() > 1 || lang::target().has_threads();
  const auto folded = [&](std::vector<Tile> terms) {
    for (const int axis : tile_axes) terms = reducer.fold(terms, {.axis = axis});
    return terms;
  };
  const bool at_once = runs_on && folds_chunks(blocking, reducer, lang::target());
  std::vector<Tile> totals = runs_on ? reducer.identity_tiles(at_once ? kept.extent : extent) : terms_of(0);
  const auto take_in = [&](const Tile& begin, const Tile& end, bool may_overhang) {
    for (const Tile chunk : lang::range(begin, end)) {
      const std::vector<Tile> terms = terms_of(chunk, may_overhang);
      const std::vector<Tile> next = reducer.combine(totals, at_once ? folded(terms) : terms);
      for (std::size_t i = 0; i < totals.size(); ++i) totals[i] = next[i];
    }
  };
  if (runs_on) {
    const Tile end = lang::minimum(first + run, lang::index_parameter(reduced.tiles()));
    // Padding costs an interpreter three passes, and along one axis only the last chunk needs it.
    const bool spares_padding = !lang::target().has_threads() && reduced.shape.size() == 1;
    const Tile last = spares_padding ? lang::index_parameter(reduced.tiles() - 1) : first;
    if (spares_padding) take_in(first, lang::minimum(end, last), false);
    take_in(spares_padding ? lang::maximum(first, last) : first, end, true);
  }
  if (!at_once) totals = folded(totals);
  if (reducer.finish && !split) totals = {reducer.finish(totals)};

  Window window{.extent = kept.extent};
  if (split) window.origin.push_back(lang::block_id(1));
  for (const Tile& coordinate : origin) window.origin.push_back(coordinate);
  for (Tile& total : totals) total = lang::astype(total, reduction.rounded_to.value_or(total.dtype()));
  output(window, totals);
  return {kept.tiles(), reduction.splits};
}

}  // namespace tegula::kernels
