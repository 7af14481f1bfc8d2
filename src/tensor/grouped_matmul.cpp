#include "tegula/ops/grouped_matmul.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/grouped_matmul.h"
#include "tegula/ops/elementwise.h"
#include "tegula/ops/manipulation.h"
#include "tensor/apply.h"
#include "tensor/launches.h"
#include "tensor/product.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;
using graph::Scheduler;

namespace {

constexpr const char* operator_name = "grouped_matmul";

const char* to_string(IndexMode mode) { return mode == IndexMode::raise ? "raise" : "drop"; }

/// From flat ids to the two arrays of `kernels::Routes`, for products in `dtype`. It is an operation of its own so
/// that products on the same ids share it.
class Route : public graph::Primitive {
 public:
  Route(std::int64_t experts, IndexMode mode, Dtype dtype) : experts_(experts), mode_(mode), dtype_(dtype) {}

  std::string name() const override { return "route"; }
  std::string parameters() const override {
    return str("experts=", experts_, ", mode=", to_string(mode_), ", for=", dtype_);
  }

  void schedule(const graph::Op& op, Scheduler& scheduler) const override {
    Launches launches(scheduler);
    const kernels::Choices choices{launches.input(op.inputs[0]), experts_, mode_};
    const kernels::Routes routes{launches.result(op.results[0]), launches.result(op.results[1])};
    const lang::Operand counts =
        launches.scratch(routes.order.dtype, kernels::counts_shape(choices, launches.target()));
    const std::int64_t height = kernels::segment_rows(choices.ids.shape.front(), experts_, dtype_, launches.target());
    launches.add("route_count", [&] { return kernels::count_groups(choices, counts); });
    launches.add("route_sort", [&] { return kernels::sort_groups(choices, counts, height, routes); });
  }

 private:
  std::int64_t experts_;
  IndexMode mode_;
  Dtype dtype_;
};

/// Its inputs are x, w, and either the flat ids or the results of their `Route`. Its result is [ids, n].
class GroupedMatmul : public graph::Primitive {
 public:
  explicit GroupedMatmul(IndexMode mode) : mode_(mode) {}

  std::string name() const override { return operator_name; }
  std::string parameters() const override { return str("mode=", to_string(mode_)); }

  void schedule(const graph::Op& op, Scheduler& scheduler) const override {
    const Shape shape = scheduler.type(op.results.front()).shape;
    std::vector<lang::Operand> others{scheduler.operand(op.inputs[0])};
    for (const graph::Use& input : std::span(op.inputs).subspan(2)) others.push_back(scheduler.operand(input));
    auto [step, weights] = take_product(op, shape, others, scheduler);

    kernels::GroupedMatmul problem{.x = others[0], .w = weights, .top = shape[0] / others[0].shape[0]};
    const double terms = static_cast<double>(element_count(shape)) * problem.x.shape[1] * weights.size();
    if (others.size() == 2) {
      problem.routing = kernels::Choices{others[1], weights.front().shape[0], mode_};
    } else {
      problem.routing = kernels::Routes{others[1], others[2]};
      align_operands(problem.x, problem.w, shape[0], terms, scheduler);
    }
    others.front() = problem.x;
    step.note_reads(others);
    step.note_reads(problem.w);
    step.flops = 2 * terms;
    step.set_kernel(name(), [problem, epilogue = step.maps.front()] {
      kernels::GroupedMatmul fused = problem;
      fused.epilogue = rounding_epilogue(epilogue, problem.x.dtype);
      return kernels::grouped_matmul(fused);
    });
    scheduler.add(std::move(step));
  }

 private:
  IndexMode mode_;
};

/// Sorting pays once experts have several rows each. It shows each row to each expert, so it cannot pay for a product
/// that is less work than that.
bool is_worth_routing(std::int64_t rows, const Shape& w) {
  return rows > std::max<std::int64_t>(w[0], 8) && w[1] * w[2] > w[0];
}

std::vector<Tensor> route(const Tensor& ids, std::int64_t experts, IndexMode mode, Dtype dtype) {
  const Dtype position = ids.size() <= INT32_MAX / 2 ? int32 : int64;
  const std::int64_t segments = kernels::most_segments(ids.size(), experts, kernels::least_segment_rows);
  return apply(std::make_shared<Route>(experts, mode, dtype), {ids},
               {{position, {ids.size()}}, {position, {segments, kernels::segment_fields}}});
}

void require_operands(const Tensor& x, const Tensor& w, const Tensor& ids) {
  const auto demand = [&](bool condition, std::string_view problem) {
    require(condition, operator_name, ": ", problem, "; x is ", x.shape(), ", w is ", w.shape(), " and ids is ",
            ids.shape());
  };
  demand(x.ndim() == 2 && w.ndim() == 3, "x needs the axes [M, K], and w [E, K, N]");
  demand(x.shape(1) == w.shape(1), "x and w differ in K");
  demand((ids.ndim() == 1 || ids.ndim() == 2) && ids.shape(0) == x.shape(0), "ids needs the axes [M] or [M, top]");
  demand(w.shape(0) < INT32_MAX, "there are too many experts");
  require(is_integer(ids.dtype()), operator_name, ": the ids must be integers, not ", ids.dtype());
}

}  // namespace

Tensor grouped_matmul(const Tensor& x, const Tensor& w, const Tensor& ids, const GroupedMatmulOptions& options) {
  require_operands(x, w, ids);
  const std::optional<Device> device = common_device(operator_name, {x, w, ids});
  std::vector<Tensor> inputs = meet(operator_name, Domain::any, {x, w});
  const Dtype dtype = inputs[0].dtype();
  if (dtype == bool_) return astype(grouped_matmul(astype(x, int32), astype(w, int32), ids, options), bool_);
  const std::int64_t experts = w.shape(0), n = w.shape(2), rows = ids.size();
  Shape shape = ids.shape();
  shape.push_back(n);
  require_shape(operator_name, shape);

  if (experts == 0 && rows > 0 && options.mode == IndexMode::raise) {
    fail(ErrorCode::out_of_range, operator_name, ": every id is out of range for 0 experts");
  }
  if (experts == 0 || element_count(shape) == 0) return constant(0, dtype, shape, device);
  // An empty sum is one of zeros, which leaves the ids to be checked.
  if (x.shape(1) == 0) {
    inputs = {constant(0, dtype, {x.shape(0), 1}, device), constant(0, dtype, {experts, 1, n}, device)};
  }

  const Tensor flat = reshape(ids, {rows});
  const std::vector<Tensor> routing =
      is_worth_routing(rows, w.shape()) ? route(flat, experts, options.mode, dtype) : std::vector{flat};
  inputs.insert(inputs.end(), routing.begin(), routing.end());
  return reshape(apply(std::make_shared<GroupedMatmul>(options.mode), inputs, {{dtype, {rows, n}}}).front(), shape);
}

}  // namespace tegula
