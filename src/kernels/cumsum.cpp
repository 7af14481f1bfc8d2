#include "kernels/cumsum.h"

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/schedule/rows.h"

namespace tegula::kernels {

using lang::Operand;
using lang::Tile;

namespace {

/// Without a last axis of extent 1, beside which the compiler would not see that the one before is contiguous.
Operand squeezed(const Operand& array) { return array.shape[2] == 1 ? regroup(array, {{0}, {1}}) : array; }

/// The tiles of one block: a split of the axis, at one place on the others.
class Walk {
 public:
  explicit Walk(const Cumsum& cumsum)
      : input_(lang::input(squeezed(cumsum.input))),
        dtype_(cumsum.dtype),
        extent_(choose_scan_tile(cumsum.input.shape, lang::target())),
        grid_{ceil_div(cumsum.input.shape[2], extent_[2]), cumsum.splits, ceil_div(cumsum.input.shape[0], extent_[0])},
        span_(round_up(ceil_div(cumsum.input.shape[1], cumsum.splits), extent_[1])) {
    extent_.resize(input_.ndim());
  }

  Grid grid() const { return grid_; }
  const Shape& extent() const { return extent_; }
  static Tile split() { return lang::block_id(1); }
  std::vector<Tile> origin(const Tile& position) const {
    std::vector<Tile> origin{lang::block_id(2) * extent_[0], position};
    if (extent_.size() > 2) origin.push_back(lang::block_id(0) * extent_[2]);
    return origin;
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

Grid sum_splits(const Cumsum& cumsum, const Operand& totals) {
  const Walk walk(cumsum);
  Tile total = lang::zeros(walk.extent(), cumsum.dtype);
  for (const Tile& position : walk.positions()) total += walk.load(position);
  store(lang::output(squeezed(totals)), walk.origin(Walk::split()), sum(total, {.axis = 1, .keepdims = true}));
  return walk.grid();
}

Grid cumsum(const Cumsum& cumsum, const std::optional<Operand>& offsets, const Operand& output) {
  const Walk walk(cumsum);
  const lang::View sums = lang::output(squeezed(output));
  Shape row = walk.extent();
  row[1] = 1;
  // Adding a negative zero changes nothing, not even another.
  const Tile nothing = lang::full(row, -0.0, cumsum.dtype);
  Tile before =
      offsets ? load(lang::input(squeezed(*offsets)), walk.origin(Walk::split() - 1), row, {.fill = nothing}) : nothing;
  for (const Tile& position : walk.positions()) {
    const Tile terms = walk.load(position);
    store(sums, walk.origin(position), before + lang::cumsum(terms, 1));
    before += sum(terms, {.axis = 1, .keepdims = true});
  }
  return walk.grid();
}

}  // namespace tegula::kernels
