#include "graph/layout.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/extent.h"

namespace tegula::graph {
namespace {

/// A run of a layout's axes that memory holds as one. A row-major position is a number in these digits.
struct Digit {
  std::int64_t extent;
  std::int64_t weight;
  std::int64_t stride;
};

/// The least significant first.
std::vector<Digit> digits_of(const Layout& layout) {
  std::vector<Digit> digits;
  std::int64_t weight = 1;
  for (std::size_t axis = layout.shape.size(); axis-- > 0;) {
    const std::int64_t extent = layout.shape[axis];
    if (extent == 1) continue;
    if (!digits.empty() && digits.back().stride * digits.back().extent == layout.strides[axis]) {
      digits.back().extent *= extent;
    } else {
      digits.push_back({extent, weight, layout.strides[axis]});
    }
    weight *= extent;
  }
  return digits;
}

/// The most significant digit that a step of `stride` changes, if the step changes no other.
const Digit* digit_of_step(const std::vector<Digit>& digits, std::int64_t stride) {
  const auto found =
      std::ranges::find_if(digits, [&](const Digit& digit) { return std::abs(stride) < digit.weight * digit.extent; });
  return found != digits.end() && stride % found->weight == 0 ? &*found : nullptr;
}

}  // namespace

Layout Layout::of(Shape shape, Strides strides, std::int64_t offset) {
  const bool empty = element_count(shape) == 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (empty || shape[axis] == 1) strides[axis] = 0;
  }
  return {std::move(shape), std::move(strides), empty ? 0 : offset};
}

Layout Layout::row_major(const Shape& shape) { return of(shape, row_major_strides(shape)); }

std::int64_t Layout::size() const { return element_count(shape); }

std::int64_t Layout::distinct_size() const {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) count *= strides[axis] == 0 ? 1 : shape[axis];
  return count;
}

std::int64_t Layout::begin() const {
  std::int64_t first = offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] < 0) first += strides[axis] * (shape[axis] - 1);
  }
  return first;
}

std::int64_t Layout::end() const {
  if (size() == 0) return begin();
  std::int64_t last = begin();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) last += std::abs(strides[axis]) * (shape[axis] - 1);
  return last + 1;
}

bool Layout::is_row_major() const {
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    expected *= shape[axis];
  }
  return true;
}

std::optional<Layout> compose(const Layout& selection, const Layout& inner) {
  Layout result{selection.shape, Strides(selection.shape.size(), 0), 0};
  if (selection.size() == 0) return result;
  const std::vector<Digit> digits = digits_of(inner);
  result.offset = inner.offset;
  std::vector<std::int64_t> lowest;
  for (const Digit& digit : digits) {
    lowest.push_back(selection.offset / digit.weight % digit.extent);
    result.offset += lowest.back() * digit.stride;
  }
  // Each axis must move one digit, and together they may not carry it into the next.
  std::vector<std::int64_t> highest = lowest;
  for (std::size_t axis = 0; axis < selection.shape.size(); ++axis) {
    if (selection.strides[axis] == 0) continue;
    const Digit* digit = digit_of_step(digits, selection.strides[axis]);
    if (digit == nullptr) return {};
    const std::int64_t step = selection.strides[axis] / digit->weight;
    const auto place = digit - digits.data();
    (step < 0 ? lowest : highest)[place] += step * (selection.shape[axis] - 1);
    if (lowest[place] < 0 || highest[place] >= digit->extent) return {};
    result.strides[axis] = step * digit->stride;
  }
  return result;
}

Layout split_axis(Layout layout, AxisSplit split) {
  layout.shape.insert(layout.shape.begin() + split.axis + 1, split.inner_extent);
  layout.shape[split.axis] /= split.inner_extent;
  layout.strides.insert(layout.strides.begin() + split.axis, layout.strides[split.axis] * split.inner_extent);
  return layout;
}

std::optional<AxisSplit> find_split(const Layout& selection, const Layout& inner) {
  const std::vector<Digit> digits = digits_of(inner);
  for (int axis = 0; axis < std::ssize(selection.shape); ++axis) {
    const std::int64_t stride = std::abs(selection.strides[axis]);
    const Digit* digit = stride == 0 ? nullptr : digit_of_step(digits, stride);
    if (digit == nullptr || digit->weight * digit->extent % stride != 0) continue;
    const std::int64_t steps = digit->weight * digit->extent / stride;
    if (selection.shape[axis] > steps && selection.shape[axis] % steps == 0) return AxisSplit{axis, steps};
  }
  return {};
}

void append_key(std::string& key, std::int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_key(std::string& key, const Layout& layout, std::int64_t added_offset) {
  append_key(key, std::ssize(layout.shape));
  for (const std::int64_t extent : layout.shape) append_key(key, extent);
  for (const std::int64_t stride : layout.strides) append_key(key, stride);
  append_key(key, layout.offset + added_offset);
}

}  // namespace tegula::graph
