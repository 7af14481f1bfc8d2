#include "tegula/ops/loss.h"

#include "kernels/cross_entropy.h"
#include "lang/decay.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/ops/elementwise.h"
#include "tensor/ops/launches.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;

namespace {

constexpr const char* operator_name = "cross_entropy";

Tensor is_counted(const Tensor& targets, std::int64_t ignore_index) { return astype(targets, int64) != ignore_index; }

Tensor decay(const Tensor& x) {
  const auto compute = [](const std::vector<lang::Tile>& tiles) { return lang::decay(tiles[0]); };
  return elementwise("decay", {x}, x.dtype(), {compute, graph::expensive}, [](const Point& at) { return at.g * at.y; });
}

/// Its inputs and its results are those of `kernels::CrossEntropy`. Only its own derivative uses the last two, in which
/// `top` is a shift that cancels, and so counts as a constant.
class CrossEntropy : public graph::Primitive {
 public:
  enum Result : std::uint8_t { loss, top, log_total };

  explicit CrossEntropy(std::int64_t ignore_index) : ignore_index_(ignore_index) {}

  std::string name() const override { return operator_name; }
  std::string parameters() const override { return str("ignore_index=", ignore_index_); }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const auto result = [&](Result which) { return scheduler.operand(scheduler.whole(op.results[which])); };
    kernels::CrossEntropy problem{
        {}, scheduler.operand(op.inputs[1]), ignore_index_, result(loss), result(top), result(log_total)};
    const int bindings = scheduler.bindings_left({problem.targets, problem.loss, problem.top, problem.log_total});
    graph::Fused fused = scheduler.fuse({op.inputs[0]}, {.bindings = bindings, .keep_shape = true});
    problem.logits = std::move(fused.formula);
    graph::Step step{.ops = std::move(fused.ops), .writes = op.results};
    step.note_reads(problem.logits.memory());
    step.note_reads({problem.targets});
    step.set_kernel(name(), [problem] { return kernels::cross_entropy(problem); });
    scheduler.add(std::move(step));
  }

  // One kernel reads the logits and writes their gradient.
  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor &logits = call.inputs[0], &targets = call.inputs[1];
    const auto column = [](const Tensor& x) { return expand_dims(x, 1); };
    const Tensor slope = where(is_counted(targets, ignore_index_), cotangent(call, loss), 0);
    const Tensor shifted = astype(logits, slope.dtype()) - column(call.results[top]);
    const Tensor probabilities = decay(shifted - column(call.results[log_total]));
    const Tensor classes = positions({logits.shape(1)});
    const Tensor is_target = classes == column(astype(targets, classes.dtype()));
    // The target's probability less 1 follows from the loss, which has kept the digits of that difference.
    // Stacked, the factors of a row are stored, rather than found again by each thread that has some of it.
    const Tensor factors = stack({slope, slope * expm1(-call.results[loss])}, 1);
    Tensor gradient = where(is_target, slice(factors, 1, {1, 2}), probabilities * slice(factors, 1, {0, 1}));
    if (call.cotangents[log_total].has_value())
      gradient = gradient + probabilities * column(call.cotangents[log_total]);
    return {astype(gradient, logits.dtype()), {}};
  }

  std::vector<Tensor> batch(const Batch& call) const override { return batch_along_first_axis(call); }

 private:
  std::int64_t ignore_index_;
};

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options) {
  require(is_floating(logits.dtype()), operator_name, ": the logits must be floats, not ", logits.dtype());
  require(is_integer(targets.dtype()), operator_name, ": the targets must be integers, not ", targets.dtype());
  require(logits.ndim() > 0, operator_name, ": the logits need an axis of classes");
  const int axis = logits.ndim() == 1 ? 0 : 1;
  const std::int64_t classes = logits.shape(axis), rows = targets.size();
  Shape shape = logits.shape();
  shape.erase(shape.begin() + axis);
  require(targets.shape() == shape, operator_name, ": logits of shape ", logits.shape(), " have their classes on axis ",
          axis, " and need targets of shape ", shape, ", not ", targets.shape());
  require(classes > 0 || rows == 0, operator_name, ": logits of shape ", logits.shape(), " have no classes");
  common_device(operator_name, {logits, targets});

  const graph::Type type{widened(logits.dtype()), {rows}};
  const Tensor losses =
      apply(std::make_shared<CrossEntropy>(options.ignore_index),
            {reshape(move_axis(logits, axis, logits.ndim() - 1), {rows, classes}), reshape(targets, {rows})},
            {type, type, type})[CrossEntropy::loss];
  if (options.reduction == LossReduction::none) return astype(reshape(losses, shape), logits.dtype());
  if (options.reduction == LossReduction::sum) return astype(sum(losses), logits.dtype());
  return astype(sum(losses) / sum(astype(is_counted(targets, options.ignore_index), type.dtype)), logits.dtype());
}

}  // namespace tegula
