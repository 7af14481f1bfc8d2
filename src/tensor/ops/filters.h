// How a convolution's weights lie in memory. Made of public operators alone, since the ONNX library uses it too.
#pragma once

#include <vector>

#include "core/bits.h"
#include "tegula/ops/manipulation.h"

namespace tegula::tensor {

/// The axes of [groups, filters, channels, taps down, taps across], in the order in which a kernel reads them.
inline std::vector<int> filter_order(bool channels_adjacent) {
  return channels_adjacent ? std::vector{0, 1, 3, 4, 2} : std::vector{0, 3, 4, 2, 1};
}

/// The weights of a convolution of one group, laid out as its kernel reads them, so that calls need not copy them.
inline Tensor laid_out_as_filters(const Tensor& w, bool transposed) {
  const auto oriented = [&](const Tensor& x) { return transposed ? swapaxes(x, 1, 2) : x; };
  const Tensor grouped = reshape(w, {1, w.shape(0), w.shape(1), w.ndim() == 4 ? w.shape(2) : 1, w.shape(-1)});
  const std::vector<int> order = filter_order(is_half(w.dtype()));
  std::vector<int> back(order.size());
  for (int axis = 0; axis < grouped.ndim(); ++axis) back[order[axis]] = axis;
  return reshape(oriented(permute_dims(contiguous(permute_dims(oriented(grouped), order)), back)), w.shape());
}

}  // namespace tegula::tensor
