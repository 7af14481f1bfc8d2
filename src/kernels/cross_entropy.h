#pragma once

#include "kernels/formula.h"

namespace tegula::kernels {

/// Nothing may be empty. The results are [rows], in float32 for half precision.
struct CrossEntropy {
  Formula logits;         ///< [rows, classes]
  lang::Operand targets;  ///< [rows] integers, each a class or `ignore_index`
  std::int64_t ignore_index = 0;
  lang::Operand loss;
  /// A class's log probability is its logit less these two, which stay apart so that large logits lose no digits.
  lang::Operand top, log_total;
};

/// Records, within `lang::trace`, a kernel that reads each logit once.
Grid cross_entropy(const CrossEntropy& problem);

}  // namespace tegula::kernels
