// bfloat16 models on devices whose matrix units take only float16.
#pragma once

#include <functional>
#include <optional>

#include "llm/loader.h"

namespace tegula::llm {

/// Shows that a matrix can be multiplied in float16: no weight overflows, next to none underflow, and each row of the
/// input can be scaled so that neither it nor any result overflows.
class Narrowing {
 public:
  using Product = std::function<Tensor(const Tensor& x, const Matrix& weights)>;

  /// Leaves products as they are.
  Narrowing() = default;
  /// The same, unless the device has a use for it and `weights` pass. Plain ones then become float16.
  Narrowing(const Loader& loader, Matrix& weights);

  /// `product(x, weights)`, which gives one or several rows for each of `x`.
  Tensor multiply(const Tensor& x, const Matrix& weights, const Product& product) const;

 private:
  std::optional<double> gain_;  // No result exceeds the largest element of its row of the input by more than this.
};

}  // namespace tegula::llm
