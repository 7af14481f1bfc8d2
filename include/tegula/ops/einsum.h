#pragma once

#include <string_view>
#include <vector>

#include "tegula/tensor.h"

namespace tegula {

/// As NumPy's: `"bij,bjk->bik"`, with `...` for axes that broadcast. Operands are multiplied from left to right, each
/// pair as one `matmul`.
Tensor einsum(std::string_view subscripts, const std::vector<Tensor>& operands);

}  // namespace tegula
