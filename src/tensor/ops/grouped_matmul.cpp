#include "tegula/ops/grouped_matmul.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/grouped_matmul.h"
#include "kernels/weight_gradient.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/ops/launches.h"
#include "tensor/ops/packed.h"
#include "tensor/ops/parts.h"
#include "tensor/ops/product.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;
using graph::Scheduler;

namespace {

constexpr const char* operator_name = "grouped_matmul";

const char* to_string(IndexMode mode) { return mode == IndexMode::raise ? "raise" : "drop"; }
const char* raising_operator(IndexMode mode) { return mode == IndexMode::raise ? operator_name : ""; }

/// The experts that rows have chosen. Neighbouring rows may share one of `x`, which then has fewer.
struct Assignment {
  Tensor ids;  ///< [rows]
  std::int64_t experts;
  IndexMode mode;

  /// [rows, n], from `x` [m, k] and `w` [experts, k, n].
  Tensor multiply(const Tensor& x, const Tensor& w, const std::optional<kernels::Packed>& packed = {}) const;
  /// The adjoints of that: for `m` rows of `x`, and for `w`.
  Tensor input_gradient(const Tensor& d_out, const Tensor& w, std::int64_t m) const;
  Tensor weight_gradient(const Tensor& x, const Tensor& d_out) const;

  /// Those of a whole batch, whose third input is the ids. With `apart`, each example has experts of its own.
  static Assignment of_batch(const Batch& call, std::int64_t experts, IndexMode mode, bool apart);

 private:
  bool is_worth_routing(std::int64_t k, std::int64_t n) const;
  std::vector<Tensor> route(Dtype dtype) const;
};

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
    const kernels::Choices choices{launches.input(op.inputs[0]), experts_, raising_operator(mode_)};
    const kernels::Routes routes{launches.result(op.results[0]), launches.result(op.results[1])};
    const lang::Operand counts =
        launches.scratch(routes.order.dtype, kernels::counts_shape(choices, launches.target()));
    const std::int64_t height = kernels::segment_rows(choices.ids.shape.front(), experts_, dtype_, launches.target());
    launches.add("route_count", [&] { return kernels::count_groups(choices, counts); });
    launches.add("route_sort", [&] { return kernels::sort_groups(choices, counts, height, routes); });
  }

  // The products' own rules route the whole batch at once, so these results are never computed.
  std::vector<Tensor> batch(const Batch& call) const override {
    std::vector<Tensor> results;
    results.reserve(call.example_results.size());
    for (const Tensor& x : call.example_results) results.push_back(zeros_as(x, with_batch(call.size, x.shape())));
    return results;
  }

 private:
  std::int64_t experts_;
  IndexMode mode_;
  Dtype dtype_;
};

/// Its inputs are x, w, the flat ids, and perhaps the results of their `Route`. Its result is [ids, n].
class GroupedMatmul : public Product {
 public:
  explicit GroupedMatmul(IndexMode mode) : mode_(mode) {}

  std::string name() const override { return operator_name; }
  std::string parameters() const override { return str("mode=", to_string(mode_)); }

  void schedule(const graph::Op& op, Scheduler& scheduler) const override {
    const Shape shape = scheduler.type(op.results.front()).shape;
    std::vector<lang::Operand> others{scheduler.operand(op.inputs[0])};
    for (const graph::Use& input : std::span(op.inputs).subspan(op.inputs.size() == 3 ? 2 : 3)) {
      others.push_back(scheduler.operand(input));
    }
    auto [step, weights] = take_product(op, shape, others, scheduler, packed());

    kernels::GroupedMatmul problem{
        .x = others[0], .w = weights, .top = shape[0] / others[0].shape[0], .packed = packed()};
    const double terms = static_cast<double>(element_count(shape)) * problem.x.shape[1] * weights.size();
    if (others.size() == 2) {
      problem.routing = kernels::Choices{others[1], weights.front().shape[0], raising_operator(mode_)};
    } else {
      problem.routing = kernels::Routes{others[1], others[2]};
      if (!packed()) align_operands(problem.x, problem.w, shape[0], terms, scheduler);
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

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor &x = call.inputs[0], &w = call.inputs[1];
    const Assignment assignment{call.inputs[2], w.shape(0), mode_};
    std::vector cotangents{assignment.input_gradient(cotangent(call), w, x.shape(0)),
                           assignment.weight_gradient(x, cotangent(call))};
    cotangents.resize(call.inputs.size());
    return cotangents;
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    const Assignment assignment = Assignment::of_batch(call, call.example_inputs[1].shape(0), mode_, call.batched[1]);
    return {unfolded(call, assignment.multiply(folded(call, 0), call.batched[1] ? folded(call, 1) : call.inputs[1]))};
  }

 private:
  IndexMode mode_;
};

/// Its inputs are x, the cotangent of the product, the flat ids, and the rest of `kernels::ExpertGradient`.
class ExpertGradient : public graph::Primitive {
 public:
  explicit ExpertGradient(IndexMode mode) : mode_(mode) {}

  std::string name() const override { return "expert_gradient"; }
  std::string parameters() const override { return str("mode=", to_string(mode_)); }

  void schedule(const graph::Op& op, Scheduler& scheduler) const override {
    const auto input = [&](int place) { return scheduler.operand(op.inputs[place]); };
    const kernels::ExpertGradient problem{input(0), input(1), input(3), input(4)};
    const double flops = 2.0 * static_cast<double>(element_count(problem.d_out.shape)) * problem.x.shape[1];
    add_weight_gradient(op, problem, {problem.x, problem.d_out, problem.order, problem.groups}, flops, scheduler);
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor& x = call.inputs[0];
    const Tensor w = cotangent(call);
    const Assignment assignment{call.inputs[2], w.shape(0), mode_};
    return {assignment.input_gradient(call.inputs[1], w, x.shape(0)), assignment.multiply(x, w), {}, {}, {}};
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    const Assignment assignment = Assignment::of_batch(call, call.example_results.front().shape(0), mode_, true);
    return {unfolded(call, assignment.weight_gradient(folded(call, 0), folded(call, 1)))};
  }

 private:
  IndexMode mode_;
};

/// Sorting pays once experts have several rows each. It shows each row to each expert, so it cannot pay for a product
/// that is less work than that.
bool Assignment::is_worth_routing(std::int64_t k, std::int64_t n) const {
  return ids.size() > std::max<std::int64_t>(experts, 8) && k * n > experts;
}

std::vector<Tensor> Assignment::route(Dtype dtype) const {
  const Dtype position = ids.size() <= INT32_MAX / 2 ? int32 : int64;
  const std::int64_t segments = kernels::most_segments(ids.size(), experts, kernels::least_segment_rows);
  return apply(std::make_shared<Route>(experts, mode, dtype), {ids},
               {{position, {ids.size()}}, {position, {segments, kernels::segment_fields}}});
}

Tensor Assignment::multiply(const Tensor& x, const Tensor& w, const std::optional<kernels::Packed>& packed) const {
  std::vector inputs{x, w, ids};
  if (is_worth_routing(x.shape(1), w.shape(2))) std::ranges::copy(route(x.dtype()), std::back_inserter(inputs));
  const auto product =
      packed ? std::make_shared<OfPacked<GroupedMatmul>>(*packed, mode) : std::make_shared<GroupedMatmul>(mode);
  return apply(product, inputs, {{x.dtype(), {ids.size(), w.shape(2)}}}).front();
}

Tensor Assignment::input_gradient(const Tensor& d_out, const Tensor& w, std::int64_t m) const {
  const Tensor by_choice = multiply(d_out, matrix_transpose(w));
  return m == ids.size() ? by_choice : sum(reshape(by_choice, {m, -1, w.shape(1)}), {.axis = 1});
}

Tensor Assignment::weight_gradient(const Tensor& x, const Tensor& d_out) const {
  const std::int64_t m = x.shape(0), k = x.shape(1), n = d_out.shape(1);
  const graph::Type type{x.dtype(), {experts, k, n}};
  if (!is_worth_routing(k, n)) {
    // There are no more of these than experts, or they are small.
    const Tensor products = reshape(reshape(x, {m, 1, k, 1}) * reshape(d_out, {m, -1, 1, n}), {-1, k, n});
    return scatter_add(constant(0, type.dtype, type.shape), ids, products, {.mode = mode});
  }
  // Any segment of an expert tells where its rows are. One without rows has none.
  const std::vector<Tensor> routes = route(x.dtype());
  const Tensor owners = slice(routes[1], 1, {kernels::group_number, kernels::group_number + 1});
  const Tensor bounds = slice(routes[1], 1, {kernels::group_start, kernels::group_size + 1});
  const Tensor groups = max(where(owners == positions({experts, 1, 1}), bounds, 0), {.axis = 1});
  return apply(std::make_shared<ExpertGradient>(mode), {x, d_out, ids, routes[0], groups}, {type}).front();
}

Assignment Assignment::of_batch(const Batch& call, std::int64_t experts, IndexMode mode, bool apart) {
  if (!apart) return {folded(call, 2), experts, mode};
  // The lookup checks the ids. It gives 0 for those that it drops, so the experts count from 1 on the way.
  const Tensor numbers = positions({call.size, experts}) + 1;
  const Tensor ids = take_along_axis(numbers, batched(call, 2), {.axis = 1, .mode = mode}) - 1;
  return {reshape(ids, {-1}), call.size * experts, IndexMode::drop};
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

Tensor tensor::grouped_linear(const Tensor& x, const PackedMatrix& w, const Tensor& ids) {
  Shape shape = ids.shape();
  shape.push_back(w.words.shape(1));
  if (ids.size() == 0) return constant(0, x.dtype(), shape, x.device());
  const Assignment assignment{reshape(ids, {ids.size()}), w.words.shape(0), IndexMode::drop};
  return reshape(assignment.multiply(x, matrix_transpose(w.words), kernels::Packed{w.packing, w.length}), shape);
}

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

  return reshape(Assignment{reshape(ids, {rows}), experts, options.mode}.multiply(inputs[0], inputs[1]), shape);
}

}  // namespace tegula
