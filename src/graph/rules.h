// What a primitive's rules are given. The inputs and the results are the tensors that `apply` took and gave. Among
// tangents and cotangents, given or returned, a tensor that holds nothing stands for zeros.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "graph/primitive.h"
#include "tegula/tensor.h"

namespace tegula::graph {

/// The cost of an elementwise operation that every kernel computes again, from inputs that are stored instead.
inline constexpr int never_stored = -1;

struct Backward {
  const std::vector<Tensor>& inputs;
  const std::vector<Tensor>& results;
  /// By result. At least one holds something.
  std::vector<Tensor> cotangents;
  /// By input: only floats, and at least one. What is returned for the others is dropped, and never computed.
  std::vector<bool> wanted;
};

struct Forward {
  const std::vector<Tensor>& inputs;
  const std::vector<Tensor>& results;
  /// By input. At least one holds something.
  std::vector<Tensor> tangents;
};

struct Batch {
  std::shared_ptr<const Primitive> primitive;
  /// Those that are `batched`, of which there is at least one, have the batch as a further, first axis.
  std::vector<Tensor> inputs;
  std::vector<bool> batched;
  /// At least 1.
  std::int64_t size = 1;
  /// The inputs and the results of one example, for their shapes and dtypes only.
  const std::vector<Tensor>& example_inputs;
  const std::vector<Tensor>& example_results;
};

}  // namespace tegula::graph
