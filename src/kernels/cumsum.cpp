#include "kernels/cumsum.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/axes.h"

namespace tegula::kernels {

using lang::Operand;
using lang::Tile;

namespace {

/// The most tiles whose totals a block adds up in turn. The rest of a sum is a tree.
constexpr std::int64_t longest_run = 128;
/// Up to this many tiles, one block is quicker than two more launches.
constexpr std::int64_t few_tiles = 4;

/// As much of the axis as rows that are wide enough for memory leave room for.
Shape choose_extent(const Shape& shape, const Target& target) {
  const bool alone = !target.has_threads();
  const std::int64_t room = target.tile_elements() * (target.hides_latency() ? 2 : 1);
  const std::int64_t length = std::max<std::int64_t>(ceil_pow2(shape[1]), alone ? 1 : 16);
  const std::int64_t columns = std::min(ceil_pow2(shape[2]), std::max<std::int64_t>(alone ? 256 : 16, room / length));
  const std::int64_t rows = shape[0] == 1 && !alone ? room / columns : std::min(length, room / columns);
  return {alone ? std::min(ceil_pow2(shape[0]), room / columns / rows) : room / columns / rows, rows, columns};
}

/// The tiles of one block: a split of the axis, at one place on the others.
class Walk {
 public:
  explicit Walk(const Cumsum& cumsum)
      : input_(lang::input(cumsum.input)),
        dtype_(cumsum.dtype),
        extent_(choose_extent(cumsum.input.shape, lang::target())),
        grid_{ceil_div(cumsum.input.shape[2], extent_[2]), cumsum.splits, ceil_div(cumsum.input.shape[0], extent_[0])},
        span_(round_up(ceil_div(cumsum.input.shape[1], cumsum.splits), extent_[1])) {}

  Grid grid() const { return grid_; }
  const Shape& extent() const { return extent_; }
  static Tile split() { return lang::block_id(1); }
  std::vector<Tile> origin(const Tile& position) const {
    return {lang::block_id(2) * extent_[0], position, lang::block_id(0) * extent_[2]};
  }
  lang::Range positions() const {
    const Tile span = lang::index_parameter(span_ / extent_[1]) * extent_[1];
    const Tile first = split() * span;
    return lang::range(first, first + lang::minimum(span, input_.shape(1) - first), extent_[1]);
  }
  Tile load(const Tile& position) const { return astype(lang::load(input_, origin(position), extent_), dtype_); }

 private:
  lang::View input_;
  Dtype dtype_;
  Shape extent_;
  Grid grid_;
  std::int64_t span_;
};

}  // namespace

std::int64_t choose_splits(const Cumsum& cumsum, const Target& target) {
  const Shape& shape = cumsum.input.shape;
  const Shape extent = choose_extent(shape, target);
  const std::int64_t tiles = ceil_div(shape[1], extent[1]);
  const std::int64_t blocks = tile_count(shape, extent) / tiles;
  const int units = is_floating(cumsum.dtype) ? summing_units(target) : target.compute_units;
  const bool fills = tiles <= few_tiles || blocks >= std::int64_t{units} * (target.has_threads() ? 2 : 1);
  const std::int64_t to_fill = fills ? 1 : std::min(ceil_div(std::int64_t{16} * units, blocks), tiles);
  return ceil_div(tiles, ceil_div(tiles, std::max(to_fill, ceil_div(tiles, longest_run))));
}

Grid sum_splits(const Cumsum& cumsum, const Operand& totals) {
  const Walk walk(cumsum);
  Tile total = lang::zeros(walk.extent(), cumsum.dtype);
  for (const Tile& position : walk.positions()) total += walk.load(position);
  store(lang::output(totals), walk.origin(Walk::split()), sum(total, {.axis = 1, .keepdims = true}));
  return walk.grid();
}

Grid cumsum(const Cumsum& cumsum, const std::optional<Operand>& offsets, const Operand& output) {
  const Walk walk(cumsum);
  const lang::View sums = lang::output(output);
  const Shape row{walk.extent()[0], 1, walk.extent()[2]};
  // Adding a negative zero changes nothing, not even another.
  const Tile nothing = lang::full(row, -0.0, cumsum.dtype);
  Tile before = offsets ? load(lang::input(*offsets), walk.origin(Walk::split() - 1), row, {.fill = nothing}) : nothing;
  for (const Tile& position : walk.positions()) {
    const Tile terms = walk.load(position);
    store(sums, walk.origin(position), before + lang::cumsum(terms, 1));
    before += sum(terms, {.axis = 1, .keepdims = true});
  }
  return walk.grid();
}

}  // namespace tegula::kernels
