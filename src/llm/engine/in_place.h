// Tensors that last from step to step, and are changed where they lie.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tegula/jit.h"

namespace tegula::llm {

/// A function that works on variables, to be run as one program.
struct Update {
  /// The variables that it reads, and those that it assigns. A tensor that one of the latter holds is donated, and so
  /// is lost after an error.
  std::vector<Tensor*> inputs, outputs;
  /// Stands for all else that `work` depends on.
  std::string key;
  std::function<void()> work;

  /// Enqueues it.
  void run(const JitCache& programs) const;
  Explanation explain(const ExplainOptions& options) const;
};

/// Gives `tensor` a larger `shape`, with zeros in what is new. It may hold nothing yet.
void enlarge(Tensor& tensor, const Shape& shape, const TensorOptions& options);

}  // namespace tegula::llm
