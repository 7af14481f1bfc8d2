#include "tensor/ops/column_sums.h"

#include <algorithm>

#include "kernels/column_sums.h"
#include "kernels/matmul.h"
#include "tegula/ops/manipulation.h"
#include "tegula/ops/reduction.h"
#include "tensor/apply.h"
#include "tensor/ops/launches.h"
#include "tensor/transforms/rules.h"

namespace tegula::tensor {
namespace {

using lang::Operand;

/// The same results from ordinary operators, which keep the axes before `first_axis` too.
std::vector<Tensor> sum_apart(std::vector<Tensor> terms, int first_axis) {
  const ReduceOptions columns{.axis = kernels::axis_range(first_axis, terms.front().ndim() - 1)};
  for (Tensor& term : std::span(terms).subspan(1)) term = sum(term, columns);
  return terms;
}

Operand in_shape(const Operand& dense, const Shape& shape) {
  return graph::plain_operand(dense.slot, dense.dtype, graph::Layout::row_major(shape));
}

class ColumnSums : public graph::Primitive {
 public:
  std::string name() const override { return "column_sums"; }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const int count = static_cast<int>(op.inputs.size());
    std::vector<Operand> arrays;
    arrays.reserve(op.inputs.size() + op.results.size());
    for (const graph::Use& input : op.inputs) arrays.push_back(scheduler.operand(input));
    for (const int result : op.results) arrays.push_back(Launches(scheduler).result(result));
    if (scheduler.bindings_left(arrays) >= 0) return add_launches(op, 0, count, scheduler);
    for (int term = 0; term < count; ++term) add_launches(op, term, term + 1, scheduler);
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    std::vector<Tensor> cotangents = call.cotangents;
    for (Tensor& cotangent : cotangents) {
      if (cotangent.has_value()) cotangent = broadcast_to(cotangent, call.inputs.front().shape());
    }
    return cotangents;
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    std::vector<Tensor> terms(call.inputs.size());
    for (int i = 0; i < std::ssize(terms); ++i) terms[i] = batched(call, i);
    return sum_apart(terms, 1);
  }

 private:
  /// For the terms from `begin` up to `end`.
  void add_launches(const graph::Op& op, int begin, int end, graph::Scheduler& scheduler) const {
    Launches launches(scheduler);
    const Shape shape = op.inputs.front().layout.shape;
    const std::int64_t length = shape.back(), parts = kernels::count_parts(shape, scheduler.target());
    kernels::ColumnSums problem;
    kernels::Map sums{.formula = {.shape = {1, length}}};
    for (int term = std::max(begin, 1); term < end; ++term) {
      sums.formula.results.push_back(sums.formula.add({kernels::Formula::Given{term - std::max(begin, 1)}}));
      const Operand& result = sums.outputs.emplace_back(in_shape(launches.result(op.results[term]), {1, length}));
      problem.parts.push_back(parts > 1 ? launches.scratch(result.dtype, {parts, length}) : result);
    }

    std::vector<Operand> bound = problem.parts;
    if (begin == 0) bound.push_back(launches.result(op.results.front()));
    graph::Fused fused = scheduler.fuse({op.inputs.begin() + begin, op.inputs.begin() + end},
                                        {.bindings = scheduler.bindings_left(bound),
                                         .row_reductions = kernels::holds_whole_rows(length, scheduler.target()),
                                         .keep_shape = true});
    problem.input = std::move(fused.formula);
    bound = problem.input.memory();
    bound.insert(bound.end(), problem.parts.begin(), problem.parts.end());
    graph::Step step = begin == 0 ? scheduler.take_epilogue({op.results.front()}, shape, scheduler.bindings_left(bound))
                                  : graph::Step::of_map("", {.formula = {.shape = shape}});
    problem.output = step.maps.front();
    // With an epilogue it runs later than the operation stands, and so must the launch that adds the parts.
    graph::Step adding = graph::Step::of_map("", sums);
    if (!step.ops.empty()) adding.ops = {std::ranges::max(step.ops)};
    step.ops.insert(step.ops.end(), fused.ops.begin(), fused.ops.end());
    step.note_reads(problem.input.memory());
    for (const Operand& part : problem.parts) step.writes.push_back(part.slot);
    step.set_kernel(name(), [problem] { return kernels::column_sums(problem); });
    scheduler.add(std::move(step));
    if (parts == 1 || problem.parts.empty()) return;

    for (Operand& part : problem.parts) part = in_shape(part, {parts, 1, length});
    adding.note_reads(problem.parts);
    adding.set_kernel("add_parts",
                      [parts = problem.parts, sums] { return kernels::add_parts(parts, kernels::Writer(sums)); });
    scheduler.add(std::move(adding));
  }
};

}  // namespace

std::vector<Tensor> with_column_sums(const std::vector<Tensor>& terms) {
  const Tensor& first = terms.front();
  if (terms.size() == 1 || first.ndim() < 2 || first.size() == 0) return sum_apart(terms, 0);
  std::vector<graph::Type> types(terms.size(), {first.dtype(), {first.shape(-1)}});
  types.front().shape = first.shape();
  return tensor::apply(std::make_shared<ColumnSums>(), terms, types);
}

}  // namespace tegula::tensor
