#pragma once

#include "tegula/tensor.h"

namespace tegula::tensor {

/// The weights of a convolution of one group, laid out as its kernel reads them, so that calls need not copy them.
Tensor laid_out_as_filters(const Tensor& w, bool transposed);

}  // namespace tegula::tensor
