// Reading and writing at positions that are on the device.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tegula/tensor.h"

namespace tegula {

enum class IndexMode : std::uint8_t {
  /// A negative index counts from the end. One out of range is an error, no later than the next read of a result.
  raise,
  /// Whatever lies outside `[0, n)` is skipped, and reads as zero.
  drop,
};

struct TakeOptions {
  std::optional<int> axis;  ///< By default `x` is flattened.
  IndexMode mode = IndexMode::raise;
};
/// The slices of `x` at integer `indices`, whose axes take the place of `axis`.
Tensor take(const Tensor& x, const Tensor& indices, const TakeOptions& options = {});

struct TakeAlongAxisOptions {
  int axis = -1;
  IndexMode mode = IndexMode::raise;
};
/// `indices` has the rank of `x`, and broadcasts against it on the other axes.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, const TakeAlongAxisOptions& options = {});

/// `target` with `update`, of the same rank, written from `offsets`: an integer, or an integer tensor of size 1, for
/// each axis. An update that does not lie wholly inside is an error, no later than the next read of a result. It works
/// in place on an argument donated to `jit`, and on a value that nothing else uses.
Tensor update_slice(const Tensor& target, const Tensor& update, const std::vector<TensorLike>& offsets);

}  // namespace tegula
