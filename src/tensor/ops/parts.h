// Sums that several blocks share. Each stores its part, and a further launch adds the parts up in order.
#pragma once

#include "graph/scheduler.h"
#include "kernels/reduce.h"
#include "tensor/promotion.h"

namespace tegula::tensor {

/// Where `splits` blocks put their parts of `result`, with an axis for them first. One needs no room of its own.
inline lang::Operand parts_of(int result, std::int64_t splits, graph::Scheduler& scheduler) {
  graph::Type type = scheduler.type(result);
  type.shape.insert(type.shape.begin(), splits);
  const int value = splits == 1 ? result : scheduler.add_scratch({widened(type.dtype), type.shape});
  return scheduler.operand({value, graph::Layout::row_major(type.shape)});
}

/// `parts` with the axis of the splits last.
inline lang::Operand splits_last(const lang::Operand& parts) {
  kernels::Regrouping order;
  for (int axis = 1; axis <= std::ssize(parts.shape); ++axis)
    order.push_back({axis % static_cast<int>(parts.shape.size())});
  return kernels::regroup(parts, order);
}

/// Adds the launch that rounds the sums of `parts` to `dtype`, and gives them to the map of `last`.
inline void add_up(const lang::Operand& parts, Dtype dtype, graph::Step last, graph::Scheduler& scheduler) {
  const auto add = [](const std::vector<lang::Tile>& a, const std::vector<lang::Tile>& b) {
    return std::vector{a[0] + b[0]};
  };
  const kernels::Reduction total{.input = kernels::load_formula({splits_last(parts)}),
                                 .kept_axes = static_cast<int>(parts.shape.size()) - 1,
                                 .reducer = {{parts.dtype}, {0}, add},
                                 .output = last.maps.front(),
                                 .rounded_to = dtype};
  last.note_reads({parts});
  last.set_kernel("sum", [total] { return kernels::reduce(total); });
  scheduler.add(std::move(last));
}

/// Makes `result` of its `parts_of`.
inline void add_up(const lang::Operand& parts, int result, graph::Scheduler& scheduler) {
  if (parts.slot == result || !scheduler.facts(result).stored) return;
  const graph::Type type = scheduler.type(result);
  add_up(parts, type.dtype, scheduler.take_epilogue({result}, type.shape, scheduler.bindings_left({parts})), scheduler);
}

/// Adds the launches of one of the kernels of `kernels/weight_gradient.h`.
template <class Problem>
void add_weight_gradient(const graph::Op& op, const Problem& problem, const std::vector<lang::Operand>& reads,
                         double flops, graph::Scheduler& scheduler) {
  const lang::Operand parts = parts_of(op.results.front(), choose_splits(problem, scheduler.target()), scheduler);
  graph::Step step{.writes = {parts.slot}, .flops = flops};
  step.note_reads(reads);
  step.set_kernel(op.primitive->name(), [problem, parts] { return weight_gradient(problem, parts); });
  scheduler.add(std::move(step));
  add_up(parts, op.results.front(), scheduler);
}

}  // namespace tegula::tensor
