// Rearranging elements. Views move no data.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "tegula/axes.h"
#include "tegula/tensor.h"

namespace tegula {

/// One extent may be -1, and is inferred. A view wherever the strides of `x` allow it.
Tensor reshape(const Tensor& x, const Shape& shape);

// Views.

/// Axis `i` of the result is axis `axes[i]` of `x`.
Tensor permute_dims(const Tensor& x, const std::vector<int>& axes);
Tensor swapaxes(const Tensor& x, int axis1, int axis2);
/// Swaps the last two axes.
Tensor matrix_transpose(const Tensor& x);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
Tensor expand_dims(const Tensor& x, int axis = 0);
/// Removes axes of extent 1: by default all of them.
Tensor squeeze(const Tensor& x, const Axes& axis = {});
/// Reverses the order of the elements along `axis`.
Tensor flip(const Tensor& x, const Axes& axis = {});

/// Python's `start:stop:step`: negative positions count from the end, and bounds are cut to the axis.
struct Slice {
  std::optional<std::int64_t> start;
  std::optional<std::int64_t> stop;
  std::int64_t step = 1;
};
/// `slices` apply to the first axes.
Tensor slice(const Tensor& x, const std::vector<Slice>& slices);
Tensor slice(const Tensor& x, int axis, const Slice& range);

/// `sections` equal parts.
std::vector<Tensor> split(const Tensor& x, std::int64_t sections, int axis = 0);
/// The parts between the given positions, as NumPy's.
std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& indices, int axis = 0);
/// Without this, `{2}` would mean two sections.
inline std::vector<Tensor> split(const Tensor& x, std::initializer_list<std::int64_t> indices, int axis = 0) {
  return split(x, std::vector(indices), axis);
}

// Copies.

/// `x` with its elements in row-major order in memory.
Tensor contiguous(const Tensor& x);
Tensor concat(const std::vector<Tensor>& tensors, int axis = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int axis = 0);

/// The shape to which `a` and `b` broadcast.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace tegula
