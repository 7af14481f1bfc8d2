// The product of a mixture of experts.
#pragma once

#include "tegula/ops/indexing.h"
#include "tegula/tensor.h"

namespace tegula {

struct GroupedMatmulOptions {
  IndexMode mode = IndexMode::raise;  ///< A dropped id gives a row of zeros.
};
/// Multiplies each row of `x` [M, K] by its own expert of `w` [E, K, N]: `out[m] = x[m] · w[ids[m]]`. `ids` is [M] for
/// a result of [M, N], or [M, top] for [M, top, N], in any order. Half precision accumulates in float32. Operands may
/// have any strides, so transposed weights are not copied. Products on the same ids sort them once, on the device.
Tensor grouped_matmul(const Tensor& x, const Tensor& w, const Tensor& ids, const GroupedMatmulOptions& options = {});

}  // namespace tegula
