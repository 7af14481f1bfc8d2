// Choosing the axes that a kernel walks, and the tiles that it cuts them into.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lang/trace.h"

namespace tegula::kernels {

/// New axes, each a run of old ones from the outermost in. An empty run is an axis of extent 1.
using Regrouping = std::vector<std::vector<int>>;

/// Takes `axes` in their order, drops those of extent 1, and joins neighbours that all of `arrays` walk as one.
Regrouping merge_axes(const Shape& shape, const std::vector<int>& axes, std::span<lang::Operand* const> arrays);

Shape regroup(const Shape& shape, const Regrouping& groups);
lang::Operand regroup(const lang::Operand& array, const Regrouping& groups);

/// The axes from `first` up to `last`.
std::vector<int> axis_range(int first, int last);

/// Puts first the axes on which `array` takes the longest steps.
void sort_by_stride(std::vector<int>& axes, const lang::Operand& array);

/// Whether a thread should be given less work than would run fastest.
bool compiles_slowly(const Target& target);

/// How many compute units a sum is split for. A host's is fixed, so that its results do not depend on its threads.
int summing_units(const Target& target);

/// A tile over the last axes of `shape`: two if it has them, and more if those are short. It is wider than
/// `preferred_columns` only if the other axes cannot fill it. It has up to `elements`, or `tile_elements` for 0.
Shape choose_tile(const Target& target, const Shape& shape, std::int64_t preferred_columns, std::int64_t elements = 0);

/// How many tiles of `extent`, which spans the last axes, cover `shape`.
std::int64_t tile_count(const Shape& shape, const Shape& extent);

/// The tiles that cover an array, numbered in row-major order. It records the parameters that it needs when it is made.
class Tiling {
 public:
  Tiling(const Shape& shape, const Shape& extent);

  std::vector<lang::Tile> origin(const lang::Tile& number) const;

 private:
  Shape steps_;
  std::vector<lang::Tile> inner_counts_;  // Of the tiles along each axis but the first.
};

}  // namespace tegula::kernels
