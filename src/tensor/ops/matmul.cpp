#include "tegula/ops/matmul.h"

#include <algorithm>

#include "core/extent.h"
#include "graph/scheduler.h"
#include "kernels/blocking.h"
#include "kernels/matmul.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/ops/packed.h"
#include "tensor/ops/product.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;
using graph::Scheduler;

namespace {

Grid record_matmul(kernels::Matmul problem, const std::optional<kernels::Formula>& prologue,
                   const kernels::Map& epilogue, Dtype result) {
  std::optional<kernels::Evaluator> left;
  if (prologue) {
    problem.prologue = [&, &evaluator = left.emplace(*prologue)](const kernels::Window& rows) -> kernels::Source {
      if (prologue->shape.back() > rows.extent.back()) evaluator.reduce_rows(rows);
      return [&evaluator](const kernels::Window& window) { return evaluator.at_with_loads_first(window).front(); };
    };
  }
  problem.epilogue = rounding_epilogue(epilogue, result);
  return kernels::matmul(problem);
}

bool is_transposed(const Tensor& x) { return x.node()->layout.strides.end()[-2] == 1 && x.shape(-1) > 1; }

/// `x` with `count` zeros after it along `axis`.
Tensor with_zeros(const Tensor& x, int axis, std::int64_t count) {
  Shape shape = x.shape();
  shape[axis] = count;
  return concat({x, zeros_as(x, shape)}, axis);
}

/// [batch..., m, k] by [batch..., k, n].
class Matmul : public Product {
 public:
  std::string name() const override { return "matmul"; }

  void schedule(const graph::Op& op, Scheduler& scheduler) const override {
    const Shape shape = scheduler.type(op.results.front()).shape;
    const Dtype dtype = scheduler.type(op.results.front()).dtype;
    const lang::Operand a = scheduler.operand(op.inputs[0]);
    auto [step, weights] = take_product(op, shape, {a}, scheduler, packed());
    kernels::Matmul problem{.a = a, .b = weights, .packed = packed()};
    const double terms = static_cast<double>(element_count(shape)) * a.shape.back() * weights.size();
    if (!packed()) align_operands(problem.a, problem.b, shape.end()[-2], terms, scheduler);
    const kernels::Map epilogue = step.maps.front();

    std::vector<lang::Operand> bound = kernels::weight_bindings(problem.b, packed());
    for (const auto& arrays : {epilogue.sources(), epilogue.destinations()}) {
      bound.insert(bound.end(), arrays.begin(), arrays.end());
    }
    std::optional<kernels::Formula> prologue;
    // Packed weights take so few bytes that beyond this, repeating the left operand's maths outweighs a launch.
    const bool may_repeat = !packed() || terms <= 1 << 25;
    if (auto fused =
            may_repeat ? find_prologue(op.inputs[0], scheduler.bindings_left(bound), scheduler) : std::nullopt) {
      prologue = std::move(fused->formula);
      step.ops.insert(step.ops.end(), fused->ops.begin(), fused->ops.end());
    }
    step.note_reads(prologue ? prologue->memory() : std::vector{problem.a});
    step.note_reads(problem.b);
    step.flops = 2 * terms;
    step.set_kernel(name(), [=] { return record_matmul(problem, prologue, epilogue, dtype); });
    scheduler.add(std::move(step));
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor& a = call.inputs[0];
    Tensor b = call.inputs[1];
    Tensor g = call.cotangents[0];
    // Each product would copy long rows that are not aligned, as those of logits often are. One copy can serve both,
    // and the kernel that computes the cotangent can write it.
    const std::int64_t n = g.shape(-1);
    const bool pads = call.wanted[0] && call.wanted[1] && is_half(g.dtype()) && g.ndim() == 2 && n % 8 != 0 &&
                      n > 1024 && std::min(a.shape(0), a.shape(1)) >= 64;
    if (pads) {
      const std::int64_t spare = round_up(n, 64) - n;
      g = with_zeros(g, 1, spare);
      b = is_transposed(b) ? matrix_transpose(with_zeros(matrix_transpose(b), 0, spare)) : with_zeros(b, 1, spare);
    }
    // The cotangent of a transpose is computed as one, so that it ends up laid out like what was transposed.
    const auto laid_like = [](const Tensor& x, const Tensor& left, const Tensor& right) {
      if (!is_transposed(x)) return matmul(left, right);
      return matrix_transpose(matmul(matrix_transpose(right), matrix_transpose(left)));
    };
    return {call.wanted[0] ? laid_like(a, g, matrix_transpose(b)) : Tensor(),
            call.wanted[1] ? slice(laid_like(b, matrix_transpose(a), g), -1, {0, n}) : Tensor()};
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    const Tensor& a = call.inputs[0];
    const Tensor& b = call.inputs[1];
    // One matrix by many columns is one product.
    const bool by_columns = !call.batched[0] && a.ndim() == 2 && b.shape(-1) == 1;
    return {by_columns ? matrix_transpose(matmul(matrix_transpose(b), matrix_transpose(a))) : matmul(a, b)};
  }

 private:
  /// Every block computes all of a thin left operand again, which on a GPU costs less than a launch.
  static std::optional<graph::Fused> find_prologue(const graph::Use& a, int bindings, const Scheduler& scheduler) {
    const graph::ValueFacts& facts = scheduler.facts(a.value);
    const auto is_product = [&](int place) {
      return place >= 0 && dynamic_cast<const Matmul*>(scheduler.op(place).primitive.get()) != nullptr;
    };
    if (!kernels::is_thin(a.layout.shape.end()[-2]) || !scheduler.target().has_threads() || facts.stored ||
        !std::ranges::all_of(facts.users, is_product)) {
      return {};
    }
    graph::Fused fused =
        scheduler.fuse({a}, {.bindings = bindings, .row_reductions = true, .keep_shape = true, .force_roots = true});
    if (fused.ops.empty() || graph::count_bindings(fused.formula.memory(), scheduler.target()) > bindings) return {};
    // What can follow the previous product is computed there, once.
    const auto is_epilogue = [&](int value) { return is_product(scheduler.facts(value).producer); };
    if (!fused.formula.reduces_rows() && std::ranges::any_of(fused.sole_loads, is_epilogue)) return {};
    return fused;
  }
};

/// The same with the float32 accumulator as its result. The transforms refuse it.
class WideMatmul : public Matmul {
 public:
  std::string name() const override { return "wide_matmul"; }
  // NOLINTBEGIN(bugprone-parent-virtual-call): the plain rules give the operands' dtype.
  std::vector<Tensor> vjp(const Backward& call) const override { return Primitive::vjp(call); }
  std::vector<Tensor> batch(const Batch& call) const override { return Primitive::batch(call); }
  // NOLINTEND(bugprone-parent-virtual-call)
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

/// Both have at least two axes, and one dtype.
Tensor multiply_matrices(const Tensor& a, const Tensor& b) {
  const Shape batch = tensor::broadcast_shapes("matmul: the batch axes", batch_of(a), batch_of(b));
  const std::int64_t m = a.shape(-2);
  const std::int64_t k = a.shape(-1);
  const std::int64_t n = b.shape(-1);
  const Shape shape = joined(batch, m, n);
  require_shape("matmul", shape);
  if (k == 0) return constant(0, a.dtype(), shape, common_device("matmul", {a, b}));

  const auto product = [&](const Tensor& left, const Tensor& right, const Shape& result) {
    return apply(std::make_shared<Matmul>(), {left, right}, {{a.dtype(), result}}).front();
  };
  const std::int64_t rows = element_count(batch) * m;
  if (element_count(batch_of(b)) == 1 && compose(Layout::row_major({rows, k}), a.node()->layout)) {
    return reshape(product(reshape(a, {rows, k}), reshape(b, {k, n}), {rows, n}), shape);
  }
  return product(broadcast_to(a, joined(batch, m, k)), broadcast_to(b, joined(batch, k, n)), shape);
}

}  // namespace

Tensor tensor::linear(const Tensor& x, const PackedMatrix& w) {
  return apply_linear(std::make_shared<OfPacked<Matmul>>(kernels::Packed{w.packing, w.length}), x, w.words, x.dtype());
}

Tensor tensor::wide_linear(const Tensor& x, const PackedMatrix& w) {
  return apply_linear(std::make_shared<OfPacked<WideMatmul>>(kernels::Packed{w.packing, w.length}), x, w.words,
                      float32);
}

Tensor tensor::wide_linear(const Tensor& x, const Tensor& w) {
  return apply_linear(std::make_shared<WideMatmul>(), x, w, float32);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  require(a.ndim() > 0 && b.ndim() > 0 && a.shape(-1) == b.shape(b.ndim() == 1 ? 0 : -2), "matmul: shapes ", a.shape(),
          " and ", b.shape(), " cannot be multiplied");
  const std::vector<Tensor> operands = meet("matmul", Domain::any, {a, b});
  if (operands[0].dtype() == bool_) return astype(matmul(astype(a, int32), astype(b, int32)), bool_);
  Tensor result = multiply_matrices(a.ndim() == 1 ? expand_dims(operands[0], 0) : operands[0],
                                    b.ndim() == 1 ? expand_dims(operands[1], 1) : operands[1]);
  if (a.ndim() == 1) result = squeeze(result, -2);
  return b.ndim() == 1 ? squeeze(result, -1) : result;
}

}  // namespace tegula
