#include "tegula/ops/matmul.h"

#include <algorithm>

#include "core/extent.h"
#include "lang/accumulator.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/ops/matmul_launches.h"
#include "tensor/ops/packed.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;

namespace {

bool is_transposed(const Tensor& x) { return x.node()->layout.strides.end()[-2] == 1 && x.shape(-1) > 1; }

/// `x` with `count` zeros after it along `axis`.
Tensor with_zeros(const Tensor& x, int axis, std::int64_t count) {
  Shape shape = x.shape();
  shape[axis] = count;
  return concat({x, zeros_as(x, shape)}, axis);
}

/// A matrix with zeros after its columns, up to `count`. It keeps its order in memory.
Tensor with_columns(const Tensor& x, std::int64_t count) {
  const std::int64_t spare = count - x.shape(1);
  return is_transposed(x) ? matrix_transpose(with_zeros(matrix_transpose(x), 0, spare)) : with_zeros(x, 1, spare);
}

class Matmul : public MatrixProduct {
 public:
  explicit Matmul(Precision precision = Precision::full) : MatrixProduct(precision) {}

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor& a = call.inputs[0];
    const Tensor& b = call.inputs[1];
    const Tensor& g = call.cotangents[0];
    // The cotangent of a transpose is computed as one, so that it ends up laid out like what was transposed.
    const auto laid_like = [&](const Tensor& x, const Tensor& left, const Tensor& right) {
      const MatmulOptions options{x.dtype(), precision()};
      if (!is_transposed(x)) return matmul(left, right, options);
      return matrix_transpose(matmul(matrix_transpose(right), matrix_transpose(left), options));
    };
    return {call.wanted[0] ? laid_like(a, g, matrix_transpose(b)) : Tensor(),
            call.wanted[1] ? laid_like(b, matrix_transpose(a), g) : Tensor()};
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    const Tensor& a = call.inputs[0];
    const Tensor& b = call.inputs[1];
    // One matrix by many columns is one product.
    const bool by_columns = !call.batched[0] && a.ndim() == 2 && b.shape(-1) == 1;
    const MatmulOptions options{call.example_results[0].dtype(), precision()};
    return {by_columns ? matrix_transpose(matmul(matrix_transpose(b), matrix_transpose(a), options))
                       : matmul(a, b, options)};
  }
};

/// `x` [..., length] by the transpose of `weights` [outputs, ...].
Tensor apply_linear(const std::shared_ptr<Matmul>& product, const Tensor& x, const Tensor& weights, Dtype dtype) {
  Shape shape = x.shape();
  shape.back() = weights.shape(0);
  const std::int64_t rows = element_count({shape.begin(), shape.end() - 1});
  const std::vector inputs{reshape(x, {rows, x.shape(-1)}), matrix_transpose(weights)};
  return reshape(tensor::apply(product, inputs, {{dtype, {rows, shape.back()}}}).front(), shape);
}

Shape joined(Shape batch, std::int64_t rows, std::int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

Shape batch_of(const Tensor& x) { return {x.shape().begin(), x.shape().end() - 2}; }

/// Whether the accumulator of such operands loses nothing that a result of `dtype` should have.
bool accumulator_holds(Dtype left, Dtype right, Dtype dtype, std::int64_t k) {
  if (is_floating(left)) return itemsize(dtype) <= std::max(itemsize(left), 4);
  return (is_integer(dtype) && itemsize(dtype) <= std::max(itemsize(left), 4)) || fits_int32(left, right, k);
}

/// Both have at least two axes.
Tensor multiply_matrices(const Tensor& a, const Tensor& b, Dtype dtype, Precision precision) {
  const Shape batch = tensor::broadcast_shapes("matmul: the batch axes", batch_of(a), batch_of(b));
  const std::int64_t m = a.shape(-2);
  const std::int64_t k = a.shape(-1);
  const std::int64_t n = b.shape(-1);
  const Shape shape = joined(batch, m, n);
  require_shape("matmul", shape);
  if (k == 0) return constant(0, dtype, shape, common_device("matmul", {a, b}));

  const auto product = [&](const Tensor& left, const Tensor& right, const Shape& result) {
    return apply(std::make_shared<Matmul>(a.dtype() == float32 ? precision : Precision::full), {left, right},
                 {{dtype, result}})
        .front();
  };
  const std::int64_t rows = element_count(batch) * m;
  if (element_count(batch_of(b)) == 1 && compose(Layout::row_major({rows, k}), a.node()->layout)) {
    // Long rows that are not aligned, as those of logits often are, are slow to store, and both products of the
    // derivative would first copy their cotangent. So the matrix gets columns of zeros, which the result leaves out.
    const bool pads = (is_differentiated(a) || is_differentiated(b)) && is_half(dtype) && n % 8 != 0 && n > 1024 &&
                      std::min(rows, k) >= 64;
    const Tensor left = reshape(a, {rows, k}), right = reshape(b, {k, n});
    if (!pads) return reshape(product(left, right, {rows, n}), shape);
    const std::int64_t padded = round_up(n, 64);
    return reshape(slice(product(left, with_columns(right, padded), {rows, padded}), 1, {0, n}), shape);
  }
  return product(broadcast_to(a, joined(batch, m, k)), broadcast_to(b, joined(batch, k, n)), shape);
}

}  // namespace

Tensor tensor::linear(const Tensor& x, const PackedMatrix& w) {
  return apply_linear(std::make_shared<OfPacked<Matmul>>(kernels::Packed{w.packing, w.length}), x, w.words, x.dtype());
}

Tensor tensor::wide_linear(const Tensor& x, const PackedMatrix& w) {
  return apply_linear(std::make_shared<OfPacked<Matmul>>(kernels::Packed{w.packing, w.length}), x, w.words, float32);
}

Tensor tensor::wide_linear(const Tensor& x, const Tensor& w) {
  return apply_linear(std::make_shared<Matmul>(), x, w, float32);
}

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  require(a.ndim() > 0 && b.ndim() > 0 && a.shape(-1) == b.shape(b.ndim() == 1 ? 0 : -2), "matmul: shapes ", a.shape(),
          " and ", b.shape(), " cannot be multiplied");
  std::vector<Tensor> operands = meet("matmul", Domain::any, {a, b});
  const Dtype common = operands[0].dtype(), dtype = options.dtype.value_or(common);
  require((is_floating(dtype) || !is_floating(common)) && (dtype != bool_ || common == bool_), "matmul: a product of ",
          common, " cannot have the dtype ", dtype);
  if (common == bool_) {
    const Dtype counts = dtype == bool_ ? int32 : dtype;
    return astype(matmul(astype(a, uint8), astype(b, uint8), {.dtype = counts}), dtype);
  }
  if (multiplies_unconverted(a.dtype(), b.dtype())) operands = {a, b};
  // Integers that meet a narrow float are not rounded to it if the result is wider.
  if (is_integer(a.dtype()) != is_integer(b.dtype()) && itemsize(dtype) > itemsize(common)) {
    const Dtype exact = ir::exact_product_dtype(a.dtype(), b.dtype(), widened(dtype));
    operands = {astype(a, exact), astype(b, exact)};
  }
  if (!accumulator_holds(operands[0].dtype(), operands[1].dtype(), dtype, a.shape(-1))) {
    for (Tensor& operand : operands) operand = astype(operand, widened(dtype));
  }
  Tensor result =
      multiply_matrices(a.ndim() == 1 ? expand_dims(operands[0], 0) : operands[0],
                        b.ndim() == 1 ? expand_dims(operands[1], 1) : operands[1], dtype, options.precision);
  if (a.ndim() == 1) result = squeeze(result, -2);
  return b.ndim() == 1 ? squeeze(result, -1) : result;
}

}  // namespace tegula
