// What training makes small.
#pragma once

#include <cstdint>

#include "tegula/tensor.h"

namespace tegula {

enum class LossReduction : std::uint8_t {
  none,  ///< A loss for each target, which is 0 for those that are ignored.
  mean,  ///< Over the targets that are not ignored.
  sum,
};

struct CrossEntropyOptions {
  std::int64_t ignore_index = -100;
  LossReduction reduction = LossReduction::mean;
};
/// `-log(softmax(logits))` at each of the integer `targets`, in the dtype of the logits. As in PyTorch, `logits` is
/// `[classes]` or `[batch, classes, ...]`, and `targets` lacks the axis of the classes. A target that is neither a
/// class nor `ignore_index` is an error, no later than the next read of a result.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options = {});

}  // namespace tegula
