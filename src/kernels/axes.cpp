#include "kernels/axes.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/extent.h"

namespace tegula::kernels {
namespace {

/// The extent of a tile on each axis of an array of `rank`.
Shape steps_of(std::size_t rank, const Shape& extent) {
  Shape steps(rank - extent.size(), 1);
  steps.insert(steps.end(), extent.begin(), extent.end());
  return steps;
}

std::int64_t ceil_pow4(std::int64_t n) { return ceil_pow2(n) << (exact_log2(ceil_pow2(n)) % 2); }

}  // namespace

Regrouping merge_axes(const Shape& shape, const std::vector<int>& axes, std::span<lang::Operand* const> arrays) {
  Regrouping groups;
  for (const int axis : axes) {
    if (shape[axis] == 1) continue;
    const auto continues = [&](const lang::Operand* array) {
      return array->strides[groups.back().back()] == array->strides[axis] * shape[axis];
    };
    if (groups.empty() || !std::ranges::all_of(arrays, continues)) groups.emplace_back();
    groups.back().push_back(axis);
  }
  return groups;
}

Shape regroup(const Shape& shape, const Regrouping& groups) {
  Shape result(groups.size(), 1);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    for (const int axis : groups[i]) result[i] *= shape[axis];
  }
  return result;
}

lang::Operand regroup(const lang::Operand& array, const Regrouping& groups) {
  lang::Operand result{array.slot, array.dtype, regroup(array.shape, groups), {}, array.offset};
  for (const auto& group : groups) result.strides.push_back(group.empty() ? 0 : array.strides[group.back()]);
  return result;
}

std::vector<int> axis_range(int first, int last) {
  std::vector<int> axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

void sort_by_stride(std::vector<int>& axes, const lang::Operand& array) {
  const auto step = [&](int axis) { return array.strides[axis] == 0 ? INT64_MAX : std::abs(array.strides[axis]); };
  std::ranges::sort(axes, [&](int a, int b) { return step(a) == step(b) ? a < b : step(a) > step(b); });
}

bool compiles_slowly(const Target& target) { return target.max_unroll < 256; }

int summing_units(const Target& target) { return target.has_threads() ? target.compute_units : 16; }

Shape choose_tile(const Target& target, const Shape& shape, std::int64_t preferred_columns, std::int64_t elements) {
  Shape tile;
  std::int64_t room = elements > 0 ? elements : target.tile_elements();
  for (auto extent = shape.rbegin(); extent != shape.rend() && (room > 1 || tile.size() < 2); ++extent) {
    // The first axis is most often a batch or a length, which should not bring many kernels.
    const std::int64_t wanted =
        extent + 1 == shape.rend() && target.has_threads() ? ceil_pow4(*extent) : ceil_pow2(*extent);
    tile.insert(tile.begin(), std::min({wanted, room, tile.empty() ? preferred_columns : room}));
    room /= tile.front();
  }
  const std::int64_t wider = std::min(room, std::max<std::int64_t>(ceil_pow2(shape.back()) / tile.back(), 1));
  tile.back() *= wider;
  // An interpreter pays for every element of a tile. A GPU pays little for idle threads, and much for another kernel.
  if (target.has_threads()) tile.front() *= room / wider;
  return tile;
}

std::int64_t tile_count(const Shape& shape, const Shape& extent) {
  const Shape steps = steps_of(shape.size(), extent);
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) count *= ceil_div(shape[axis], steps[axis]);
  return count;
}

Tiling::Tiling(const Shape& shape, const Shape& extent) : steps_(steps_of(shape.size(), extent)) {
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    inner_counts_.push_back(lang::index_parameter(ceil_div(shape[axis], steps_[axis])));
  }
}

std::vector<lang::Tile> Tiling::origin(const lang::Tile& number) const {
  std::vector<lang::Tile> backwards;
  lang::Tile rest = number;
  for (std::size_t axis = inner_counts_.size(); axis > 0; --axis) {
    const lang::Tile outer = rest / inner_counts_[axis - 1];
    backwards.push_back((rest - outer * inner_counts_[axis - 1]) * steps_[axis]);
    rest = outer;
  }
  backwards.push_back(rest * steps_.front());
  return {backwards.rbegin(), backwards.rend()};
}

}  // namespace tegula::kernels
