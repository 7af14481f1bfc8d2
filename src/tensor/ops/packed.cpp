#include "tensor/ops/packed.h"

#include "core/bits.h"
#include "kernels/weights.h"
#include "tegula/ops/manipulation.h"
#include "tegula/packed.h"
#include "tensor/apply.h"
#include "tensor/ops/launches.h"

namespace tegula::tensor {
namespace {

/// From words [rows, words of a row] to weights [rows, length].
class Unpack : public graph::Primitive {
 public:
  explicit Unpack(const Packing& packing) : packing_(packing) {}

  std::string name() const override { return "unpack"; }
  std::string parameters() const override { return lang::to_string(packing_); }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    Launches launches(scheduler);
    const lang::Operand words = launches.input(op.inputs[0]), weights = launches.result(op.results[0]);
    launches.add(name(), [&] { return kernels::unpack(words, packing_, weights); });
  }

 private:
  Packing packing_;
};

}  // namespace

Tensor unpack(const PackedMatrix& matrix, Dtype dtype) {
  Shape shape = matrix.words.shape();
  shape.back() = matrix.length;
  if (element_count(shape) == 0) return constant(0, dtype, shape, matrix.words.device());
  const std::int64_t rows = element_count(shape) / matrix.length;
  const Tensor words = reshape(matrix.words, {rows, matrix.words.shape(-1)});
  return reshape(apply(std::make_shared<Unpack>(matrix.packing), {words}, {{dtype, {rows, matrix.length}}}).front(),
                 shape);
}

}  // namespace tegula::tensor

namespace tegula {

Tensor quantized_matmul(const Tensor& x, const PackedTensor& w) {
  const Packing packing = packing_named(w.type);
  require(x.dtype() == float32 || is_half(x.dtype()), "quantized_matmul: needs float32 or half precision, not ",
          x.dtype());
  require(x.ndim() > 0 && x.shape(-1) == w.length, "quantized_matmul: shape ", x.shape(),
          " cannot be multiplied by rows of ", w.length, " weights");
  require(packing.holds(w.length) && w.words.dtype() == uint32 && w.words.ndim() == 2 &&
              w.words.shape(1) * itemsize(uint32) == packing.row(w.length).end,
          "quantized_matmul: words of ", w.words.dtype(), w.words.shape(), " are not one matrix of ", w.type,
          " with rows of ", w.length);
  if (w.length > 0) return tensor::linear(x, {contiguous(w.words), packing, w.length});
  Shape shape = x.shape();
  shape.back() = w.words.shape(0);
  return tensor::constant(0, x.dtype(), shape, x.device());
}

}  // namespace tegula
