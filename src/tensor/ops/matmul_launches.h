// The launches of a matrix product, with what is fused into them.
#pragma once

#include "tensor/ops/product.h"

namespace tegula::tensor {

/// [batch..., m, k] by [batch..., k, n].
class MatrixProduct : public Product {
 public:
  explicit MatrixProduct(Precision precision) : precision_(precision) {}

  std::string name() const override { return "matmul"; }
  std::string parameters() const override { return precision_ == Precision::tf32 ? "tf32" : ""; }
  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override;

 protected:
  Precision precision() const { return precision_; }

 private:
  Precision precision_;
};

/// Whether a product takes operands of these dtypes as they are, rather than in the one in which they meet.
bool multiplies_unconverted(Dtype left, Dtype right);

/// Whether int32 is sure to hold every sum of `k` products of such integers.
bool fits_int32(Dtype left, Dtype right, std::int64_t k);

}  // namespace tegula::tensor
