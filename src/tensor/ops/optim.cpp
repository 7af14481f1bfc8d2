#include "tegula/optim.h"

#include <cmath>
#include <map>

#include "graph/scheduler.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/ops/reduction.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula::optim {

using namespace tensor;

namespace {

std::vector<Tensor> together(const std::vector<Tensor>& tensors);

/// Its results are its inputs, which have one shape, all computed by one map.
class Together : public graph::Primitive {
 public:
  std::string name() const override { return "update"; }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    kernels::Map map;
    for (const int result : op.results) map.outputs.push_back(scheduler.operand(scheduler.whole(result)));
    const int bindings = scheduler.bindings_left(map.outputs);
    graph::Fused fused = scheduler.fuse(op.inputs, {.bindings = bindings, .keep_shape = true});
    if (graph::count_bindings(fused.formula.memory(), scheduler.target()) > bindings) {
      for (std::size_t i = 0; i < op.inputs.size(); ++i) {
        scheduler.add(scheduler.write(op.inputs[i], scheduler.whole(op.results[i])));
      }
      return;
    }
    map.formula = std::move(fused.formula);
    graph::Step step = graph::Step::of_map(name(), std::move(map));
    step.ops = std::move(fused.ops);
    // With a second reader, which launches nothing, no product takes the map as its epilogue. There it could not work
    // in place, and would keep the product's operands alive until the end of the program.
    scheduler.add({.reads = step.reads});
    scheduler.add(std::move(step));
  }

  std::vector<Tensor> vjp(const Backward& call) const override { return call.cotangents; }
  std::vector<Tensor> jvp(const Forward& call) const override { return call.tangents; }
  std::vector<Tensor> batch(const Batch& call) const override {
    std::vector<Tensor> inputs(call.inputs.size());
    for (int i = 0; i < std::ssize(inputs); ++i) inputs[i] = batched(call, i);
    return together(inputs);
  }
};

std::vector<Tensor> together(const std::vector<Tensor>& tensors) {
  std::vector<graph::Type> types;
  types.reserve(tensors.size());
  for (const Tensor& x : tensors) types.push_back({x.dtype(), x.shape()});
  return tensor::apply(std::make_shared<Together>(), tensors, types);
}

void require_amount(std::string_view caller, const char* option, double value) {
  require(value >= 0, caller, ": ", option, " must be at least 0, not ", value);
}

/// A number that is not negative, or a tensor of size 1, as a tensor of rank 0.
Tensor amount(std::string_view caller, const char* option, const TensorLike& value, Dtype dtype) {
  if (const Scalar* number = value.scalar()) {
    require_amount(caller, option, number->to<double>());
    return constant(*number, dtype);
  }
  require(value.tensor()->size() == 1, caller, ": ", option, " must be one number, but has shape ",
          value.tensor()->shape());
  return reshape(astype(*value.tensor(), dtype), {});
}

void require_parameters(const std::string& caller, const detail::Leaves& parameters) {
  require(!parameters.tensors.empty(), caller, ": there are no parameters");
  for (std::size_t i = 0; i < parameters.tensors.size(); ++i) {
    const Dtype dtype = parameters.tensors[i].dtype();
    require(is_floating(dtype), caller, ": parameter '", parameters.names[i], "' must be floating, not ", dtype);
  }
}

/// `1 - beta` to the power `step`, which float32 would round too coarsely near 1.
Tensor bias_correction(double beta, const Tensor& step) {
  return beta == 0 ? ones_like(step) : -expm1(step * std::log(beta));
}

}  // namespace

Optimizer::Optimizer(std::string name, double lr, int moments, Rules rules)
    : name_(std::move(name)), lr_(lr), moments_(moments), rules_(std::move(rules)) {
  require_amount(name_, "lr", lr);
}

State Optimizer::init_leaves(const detail::Leaves& parameters) const {
  require_parameters(name_, parameters);
  State state{zeros({}, {.dtype = int32, .device = parameters.tensors.front().device()}), {}};
  state.second.resize(moments_);
  for (std::vector<Tensor>& moment : state.second) {
    for (const Tensor& x : parameters.tensors) moment.push_back(zeros_like(x, {.dtype = widened(x.dtype())}));
  }
  return state;
}

void Optimizer::update_leaves(detail::Leaves& parameters, const std::vector<Tensor>& gradients, State& state,
                              const std::optional<TensorLike>& lr) const {
  require_parameters(name_, parameters);
  auto& [step, moments] = state;
  const std::string misfit = name_ + ": the state is not one that init gives for these parameters: ";
  require(is_integer(step.dtype()) && step.ndim() == 0, misfit, "its step is ", step.dtype(), step.shape());
  require(std::ssize(moments) == moments_, misfit, "it has ", moments.size(), " moments, not ", moments_);
  for (const std::vector<Tensor>& moment : moments) {
    require(moment.size() == gradients.size(), misfit, "it is for ", moment.size(), ", not ", gradients.size());
  }

  step = step + 1;
  std::map<Dtype, Rule> rules;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    Tensor& parameter = parameters.tensors[i];
    const Tensor& gradient = gradients[i];
    require(is_floating(gradient.dtype()) && gradient.shape() == parameter.shape(), name_, ": parameter '",
            parameters.names[i], "' is ", parameter.dtype(), parameter.shape(), ", but its gradient is ",
            gradient.dtype(), gradient.shape());
    const Dtype wide = widened(parameter.dtype());
    std::vector<Tensor> next;
    for (const std::vector<Tensor>& moment : moments) {
      require(moment[i].dtype() == wide && moment[i].shape() == parameter.shape(), misfit, "a moment of '",
              parameters.names[i], "' is ", moment[i].dtype(), moment[i].shape(), ", not ", wide, parameter.shape());
      next.push_back(moment[i]);
    }

    Rule& rule = rules[wide];
    if (!rule) rule = rules_(astype(step, wide), amount(name_, "lr", lr.value_or(lr_), wide));
    const Tensor moved = rule(astype(parameter, wide), astype(gradient, wide), next);
    // Each result takes the memory of the first donated input that it reads and that none before it has taken.
    next.push_back(astype(moved, parameter.dtype()));
    next = together(next);
    for (int moment = 0; moment < moments_; ++moment) moments[moment][i] = next[moment];
    parameter = next.back();
  }
}

SGD::SGD(const SGDOptions& options)
    : Optimizer("SGD", options.lr, options.momentum > 0 ? 1 : 0, [options](const Tensor&, const Tensor& lr) -> Rule {
        return [options, lr](const Tensor& parameter, const Tensor& gradient, std::vector<Tensor>& moments) {
          const Tensor slope = options.weight_decay > 0 ? gradient + parameter * options.weight_decay : gradient;
          if (moments.empty()) return parameter - lr * slope;
          const Tensor& velocity = moments[0] = moments[0] * options.momentum + slope;
          return parameter - lr * (options.nesterov ? slope + velocity * options.momentum : velocity);
        };
      }) {
  require_amount("SGD", "momentum", options.momentum);
  require_amount("SGD", "weight_decay", options.weight_decay);
  require(options.momentum > 0 || !options.nesterov, "SGD: nesterov needs a momentum above 0");
}

AdamW::AdamW(const AdamWOptions& options)
    : Optimizer("AdamW", options.lr, 2, [options](const Tensor& step, const Tensor& lr) -> Rule {
        // With the corrections in these numbers, an element costs one root and one division.
        const Tensor root = sqrt(bias_correction(options.betas[1], step));
        const Tensor rate = lr * root / bias_correction(options.betas[0], step);
        const Tensor eps = root * options.eps;
        const Tensor kept = 1 - lr * options.weight_decay;
        return [=, betas = options.betas](const Tensor& parameter, const Tensor& slope, std::vector<Tensor>& moments) {
          const Tensor& first = moments[0] = moments[0] * betas[0] + slope * (1 - betas[0]);
          const Tensor& second = moments[1] = moments[1] * betas[1] + square(slope) * (1 - betas[1]);
          return parameter * kept - rate * (first / (sqrt(second) + eps));
        };
      }) {
  for (const double beta : options.betas) {
    require(beta >= 0 && beta < 1, "AdamW: each of betas must be at least 0 and below 1, not ", beta);
  }
  require_amount("AdamW", "eps", options.eps);
  require_amount("AdamW", "weight_decay", options.weight_decay);
}

std::pair<std::vector<Tensor>, Tensor> clip_grad_norm(std::vector<Tensor> gradients, const TensorLike& max_norm) {
  const char* const name = "clip_grad_norm";
  require(!gradients.empty(), name, ": there are no gradients");
  std::vector<Tensor> norms;
  for (const Tensor& gradient : gradients) {
    require(is_floating(gradient.dtype()), name, ": a gradient must be floating, not ", gradient.dtype());
    norms.push_back(euclidean_norm(astype(gradient, widened(gradient.dtype()))));
  }
  Tensor norm = euclidean_norm(stack(norms));
  const Tensor scale = minimum(amount(name, "max_norm", max_norm, norm.dtype()) / (norm + 1e-6), 1);
  for (Tensor& gradient : gradients) {
    gradient = astype(gradient * astype(scale, widened(gradient.dtype())), gradient.dtype());
  }
  return {std::move(gradients), std::move(norm)};
}

}  // namespace tegula::optim
