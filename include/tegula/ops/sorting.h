// Sorting. Equal elements keep their order, the two zeros are equal, and NaN is greater than any number.
#pragma once

#include <cstdint>

#include "tegula/tensor.h"

namespace tegula {

struct SortOptions {
  int axis = -1;
  bool descending = false;
};
Tensor sort(const Tensor& x, const SortOptions& options = {});
/// The int64 positions that sort `x`.
Tensor argsort(const Tensor& x, const SortOptions& options = {});

struct TopKOptions {
  int axis = -1;
  bool largest = true;  ///< Otherwise the smallest.
};
struct TopK {
  Tensor values;
  Tensor indices;  ///< int64
};
/// The first `k` elements along the axis, once it is sorted from the largest down.
TopK top_k(const Tensor& x, std::int64_t k, const TopKOptions& options = {});

}  // namespace tegula
