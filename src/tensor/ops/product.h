// What the primitives that multiply by a weight, their second input, have in common.
#pragma once

#include <vector>

#include "graph/scheduler.h"
#include "kernels/weights.h"
#include "tegula/tensor.h"

namespace tegula::tensor {

class Product : public graph::Primitive {
 protected:
  virtual std::optional<kernels::Packed> packed() const { return {}; }
};

/// The same product with packed weights, which the transforms refuse.
template <class Plain>
class OfPacked : public Plain {
 public:
  explicit OfPacked(const kernels::Packed& packed, const auto&... arguments) : Plain(arguments...), packed_(packed) {}

  std::string name() const override { return "packed_" + Plain::name(); }
  std::string parameters() const override { return lang::to_string(packed_.packing); }
  // NOLINTBEGIN(bugprone-parent-virtual-call): the plain rules would take the words for weights.
  std::vector<Tensor> vjp(const graph::Backward& call) const override { return graph::Primitive::vjp(call); }
  std::vector<Tensor> batch(const graph::Batch& call) const override { return graph::Primitive::batch(call); }
  // NOLINTEND(bugprone-parent-virtual-call)

 private:
  std::optional<kernels::Packed> packed() const override { return packed_; }

  kernels::Packed packed_;
};

struct ProductStep {
  /// Its map is the epilogue, and it has yet to be given its kernel.
  graph::Step step;
  /// That of the operation, and perhaps that of a sibling.
  std::vector<lang::Operand> weights;
};

/// Takes what follows `op` into its launch, on tiles of `shape`. `with_sibling`, an earlier product joins it if the two
/// differ only in their weights, and their results meet and are used nowhere else. The kernel binds `others` too.
ProductStep take_product(const graph::Op& op, const Shape& shape, const std::vector<lang::Operand>& others,
                         graph::Scheduler& scheduler, const std::optional<kernels::Packed>& packed = {},
                         bool with_sibling = true);

/// Where it pays, adds launches that copy operands whose rows are not whole aligned vectors, or lie the wrong way
/// for the matrix unit, and puts the copies in their places.
/// A copy's rows are longer, and end in zeros. The product has `terms` multiplications, `rows` at a time.
void align_operands(lang::Operand& left, std::vector<lang::Operand>& weights, std::int64_t rows, double terms,
                    graph::Scheduler& scheduler, Precision precision = Precision::full);

/// Writes sums through `map`, rounded to `dtype` as if they had been stored, so that fusion changes no bits. Make it
/// within `lang::trace`, outside control flow.
kernels::Epilogue rounding_epilogue(const kernels::Map& map, Dtype dtype);

}  // namespace tegula::tensor
