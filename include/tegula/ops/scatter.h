// Updating a tensor at positions that are on the device, which may repeat.
#pragma once

#include <cstdint>
#include <optional>

#include "tegula/ops/indexing.h"
#include "tegula/tensor.h"

namespace tegula {

struct ScatterOptions {
  int axis = 0;
  IndexMode mode = IndexMode::raise;
  /// Without it, updates of one element may meet in any order, through atomics where those are faster.
  bool deterministic = true;
};

/// A copy of `target` in which `updates[k]` is added to slice `indices[k]` of the axis, for every k. `updates` has the
/// shape that `take` would give, or is one number.
///
/// If `indices` has the rank of `target` and the shape of `updates`, it works element by element instead, as the
/// adjoint of `take_along_axis`. Then `indices` may be shorter than `target` on the other axes.
///
/// Updates are converted to the target's dtype, and half precision accumulates in float32. It works in place on an
/// argument donated to `jit`, and on a value that nothing else uses.
Tensor scatter_add(const Tensor& target, const Tensor& indices, const TensorLike& updates,
                   const ScatterOptions& options = {});
Tensor scatter_mul(const Tensor& target, const Tensor& indices, const TensorLike& updates,
                   const ScatterOptions& options = {});
/// NaN wins.
Tensor scatter_max(const Tensor& target, const Tensor& indices, const TensorLike& updates,
                   const ScatterOptions& options = {});
Tensor scatter_min(const Tensor& target, const Tensor& indices, const TensorLike& updates,
                   const ScatterOptions& options = {});
/// Replaces. Of several updates of one element, the last wins.
Tensor scatter(const Tensor& target, const Tensor& indices, const TensorLike& updates,
               const ScatterOptions& options = {});

struct BincountOptions {
  std::optional<Tensor> weights;  ///< What each element counts for.
  std::int64_t minlength = 0;
  /// Fixes the result's length, and skips the values outside it. Without it the largest value decides, and must be read
  /// from the device, which `jit` does not allow.
  std::optional<std::int64_t> length;
};
/// How often each integer from 0 up occurs in `x`, which has rank 1: as int64, or in the dtype of the weights' `sum`.
Tensor bincount(const Tensor& x, const BincountOptions& options = {});

}  // namespace tegula
