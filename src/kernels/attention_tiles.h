// How attention's kernels, forward and backward, walk their grids and cut their heads into tiles.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "core/extent.h"
#include "kernels/schedule/attention.h"

namespace tegula::kernels {

/// A place in `AttentionBlocking::grid`.
struct Place {
  lang::Tile head, run, part;
};

/// Calls `work` for the block's places, and gives the grid to launch. Under a causal mask the last runs of rows take
/// longest, so they start first.
inline Grid for_each_place(const AttentionBlocking& tile, const std::function<void(const Place&)>& work) {
  using namespace lang;
  const Grid& grid = tile.grid;
  if (tile.persistent_blocks == 0) {
    const Tile run = grid_size(1) - 1 - block_id(1);
    work(tile.sections == 1 ? Place{block_id(0), run, block_id(2)}
                            : Place{block_id(2) * grid_size(0) + block_id(0), run, 0});
    return {grid.x / tile.sections, grid.y, grid.z * tile.sections};
  }
  const std::int64_t shares = tile.paired ? ceil_div(grid.y, 2) : grid.y;
  const Tile runs = index_parameter(grid.y), shares_a_head = index_parameter(shares);
  for (const Tile share : range(block_id(0), index_parameter(grid.x * shares), grid_size(0))) {
    const Tile head = share / shares_a_head, near = share % shares_a_head, far = runs - 1 - near;
    if (tile.paired) {
      for (const Tile run : range(near, far + 1, maximum(far - near, 1))) work({head, runs - 1 - run, 0});
    } else {
      work({head, far, 0});
    }
  }
  return {tile.persistent_blocks};
}

/// Columns that are one tile.
struct Span {
  std::int64_t first, count;
};

/// One for each bit of `extent`, the widest first.
inline std::vector<Span> spans_of(std::int64_t extent) {
  std::vector<Span> spans;
  for (std::int64_t first = 0; first < extent; first += spans.back().count) {
    spans.push_back({first, floor_pow2(extent - first)});
  }
  return spans;
}

/// Reads `count` columns of a run of rows.
using Columns = std::function<lang::Tile(const lang::Tile& first, std::int64_t count)>;

/// A block's own rows, of `length` columns. They stay on chip if `depth` takes them whole.
class HeldRows {
 public:
  HeldRows(Columns own, std::int64_t length, std::int64_t depth)
      : own_(std::move(own)), length_(length), depth_(depth) {
    if (length > depth) return;
    for (const Span span : spans_of(depth)) held_.emplace_back(span, own_(span.first, span.count));
  }

  /// `sum`, plus their products with each of the `other` rows.
  lang::Tile times(const Columns& other, lang::Tile sum) const {
    const auto add = [&](const lang::Tile& own, const lang::Tile& column) {
      sum = dot(own, transpose(other(column, own.shape(1))), sum);
    };
    for (const auto& [span, own] : held_) add(own, span.first);
    if (held_.empty()) {
      for (const lang::Tile column : range(0, lang::index_parameter(length_), depth_))
        add(own_(column, depth_), column);
    }
    return sum;
  }

 private:
  Columns own_;
  std::int64_t length_, depth_;
  std::vector<std::pair<Span, lang::Tile>> held_;
};

}  // namespace tegula::kernels
