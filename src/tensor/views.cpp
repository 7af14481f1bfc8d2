#include "tensor/views.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/extent.h"
#include "tegula/ops.h"
#include "tensor/transforms/rules.h"

namespace tegula::tensor {
namespace {

/// Sums over the axes along which `selection` repeats, and turns those that it walks backwards.
void undo_repeats_and_flips(Tensor& cotangent, Layout& selection) {
  std::vector<int> repeated, flipped;
  for (int axis = 0; axis < cotangent.ndim(); ++axis) {
    std::int64_t& extent = selection.shape[axis];
    std::int64_t& stride = selection.strides[axis];
    if (stride == 0 && std::exchange(extent, 1) > 1) repeated.push_back(axis);
    if (stride >= 0) continue;
    flipped.push_back(axis);
    selection.offset += stride * (extent - 1);
    stride = -stride;
  }
  if (!repeated.empty()) cotangent = sum(cotangent, {.axis = repeated, .keepdims = true});
  if (!flipped.empty()) cotangent = flip(cotangent, flipped);
}

void sort_by_stride(Tensor& cotangent, Layout& selection) {
  const Layout given = selection;
  std::vector<int> order(given.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(), [&](int axis) { return given.strides[axis]; });
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    selection.shape[axis] = given.shape[order[axis]];
    selection.strides[axis] = given.strides[order[axis]];
  }
  cotangent = permute_dims(cotangent, order);
}

bool may_overlap(const Layout& sorted) {
  std::int64_t reach = 0;
  for (std::size_t axis = sorted.shape.size(); axis-- > 0;) {
    if (sorted.shape[axis] > 1 && sorted.strides[axis] <= reach) return true;
    reach += sorted.strides[axis] * (sorted.shape[axis] - 1);
  }
  return false;
}

}  // namespace

std::vector<Tensor> Selection::jvp(const Forward& call) const { return {view(call.tangents[0], layout_)}; }

std::vector<Tensor> Selection::batch(const Batch& call) const {
  return {view(call.inputs[0], for_each_example(layout_, call.size, call.example_inputs[0].size()))};
}

Layout for_each_example(Layout selection, std::int64_t count, std::int64_t elements) {
  selection.strides.insert(selection.strides.begin(), elements);
  return Layout::of(with_batch(count, selection.shape), selection.strides, selection.offset);
}

void CotangentSum::add(const Tensor& cotangent) { accumulate(sum_, cotangent); }

void CotangentSum::add(Tensor cotangent, Layout selection) {
  if (selection.size() == 0) return;
  undo_repeats_and_flips(cotangent, selection);
  if (add_if_slice(cotangent, selection)) return;
  sort_by_stride(cotangent, selection);
  const std::int64_t count = element_count(shape_);
  if (selection.size() == count && selection.is_row_major()) return add(reshape(cotangent, shape_));

  const Tensor zeros = zeros_as(cotangent, {count});
  const Tensor spread = may_overlap(selection) ? scatter_add(zeros, view(positions({count}), selection), cotangent)
                                               : overwrite(zeros, cotangent, selection);
  add(reshape(spread, shape_));
}

bool CotangentSum::add_if_slice(const Tensor& cotangent, const Layout& selection) {
  if (selection.shape.size() != shape_.size() || selection.shape == shape_) return false;
  const auto axis = std::ranges::mismatch(shape_, selection.shape).in1 - shape_.begin();
  const Strides strides = row_major_strides(shape_);
  const std::int64_t start = selection.offset / strides[axis];
  Shape shape = shape_;
  shape[axis] = selection.shape[axis];
  if (selection != Layout::of(shape, strides, start * strides[axis])) return false;
  accumulate(slices_[static_cast<int>(axis)][{start, start + shape[axis]}], cotangent);
  return true;
}

Tensor CotangentSum::join_disjoint(Slices& slices, int axis) const {
  const Tensor first = slices.begin()->second;
  std::vector<Tensor> parts;
  std::int64_t reached = 0;
  const auto fill_to = [&](std::int64_t position) {
    Shape gap = shape_;
    gap[axis] = position - reached;
    if (position > reached) parts.push_back(zeros_as(first, gap));
  };
  for (auto next = slices.begin(); next != slices.end(); next = slices.lower_bound({reached, reached})) {
    fill_to(next->first.first);
    parts.push_back(next->second);
    reached = next->first.second;
    slices.erase(next);
  }
  fill_to(shape_[axis]);
  return concat(parts, axis);
}

Tensor CotangentSum::total() && {
  for (auto& [axis, slices] : slices_) {
    while (!slices.empty()) add(join_disjoint(slices, axis));
  }
  return std::move(sum_);
}

}  // namespace tegula::tensor
