#include "tensor/ops/cumsum.h"

#include "kernels/cumsum.h"
#include "kernels/schedule/rows.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;

void tensor::add_cumsum(Launches& launches, const lang::Operand& input, const lang::Operand& output) {
  kernels::Cumsum cumsum{input, itemsize(output.dtype) >= 4     ? output.dtype
                                : is_narrow_float(output.dtype) ? float32
                                                                : int32};
  cumsum.splits = choose_splits(cumsum, launches.target());
  std::optional<lang::Operand> offsets;
  if (cumsum.splits > 1) {
    const Shape shape{input.shape[0], cumsum.splits, input.shape[2]};
    const lang::Operand totals = launches.scratch(cumsum.dtype, shape);
    launches.add("cumsum_parts", [&] { return kernels::sum_splits(cumsum, totals); });
    add_cumsum(launches, totals, offsets.emplace(launches.scratch(cumsum.dtype, shape)));
  }
  launches.add("cumsum", [&] { return kernels::cumsum(cumsum, offsets, output); });
}

namespace {

class Cumsum : public graph::Primitive {
 public:
  std::string name() const override { return "cumsum"; }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    Launches launches(scheduler);
    add_cumsum(launches, launches.input(op.inputs[0]), launches.result(op.results[0]));
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    return {flip(cumsum(flip(call.cotangents[0], 1), {.axis = 1}), 1)};
  }

  std::vector<Tensor> batch(const Batch& call) const override { return batch_along_first_axis(call); }
};

Tensor running_sums(const char* name, const Tensor& x, int axis, std::optional<Dtype> wanted) {
  const Dtype dtype = wanted.value_or(sum_dtype(x.dtype()));
  require(dtype != bool_, name, ": the sums cannot be bool");
  // The kernel widens integers as it loads them.
  const Tensor terms = wanted ? astype(x, dtype) : x;
  const Shape shape = around_axis(x.shape(), axis);
  if (x.size() == 0 || shape[1] == 1) return astype(x, dtype);
  return reshape(apply(std::make_shared<Cumsum>(), {reshape(terms, shape)}, {{dtype, shape}}).front(), x.shape());
}

}  // namespace

Tensor cumsum(const Tensor& x, const CumsumOptions& options) {
  const Tensor terms = options.axis ? x : reshape(x, {x.size()});
  return running_sums("cumsum", terms, resolve_axis("cumsum", options.axis.value_or(0), terms.ndim()), options.dtype);
}

Tensor cumulative_sum(const Tensor& x, const CumulativeSumOptions& options) {
  const char* const name = "cumulative_sum";
  require(options.axis || x.ndim() <= 1, name, ": needs an axis for a tensor of shape ", x.shape());
  const Tensor terms = x.ndim() == 0 ? reshape(x, {1}) : x;
  const int axis = resolve_axis(name, options.axis.value_or(0), terms.ndim());
  Tensor sums = running_sums(name, terms, axis, options.dtype);
  if (!options.include_initial) return sums;
  Shape first = sums.shape();
  first[axis] = 1;
  return concat({constant(0, sums.dtype(), first, common_device(name, {x})), sums}, axis);
}

}  // namespace tegula
