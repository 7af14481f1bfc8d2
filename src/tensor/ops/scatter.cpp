#include "kernels/scatter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/long_float.h"
#include "kernels/runs.h"
#include "kernels/tables.h"
#include "tegula/ops.h"
#include "tensor/ops/elementwise.h"
#include "tensor/ops/factors.h"
#include "tensor/ops/sorting.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;
using kernels::Combination;
using lang::Operand;

namespace {

/// The launches of one scatter. The first that writes the result takes over the target's memory, or a copy of it.
class ScatterPlan {
 public:
  ScatterPlan(graph::Scheduler& scheduler, std::string name, graph::Step::Overwrite target)
      : launches_(scheduler),
        name_(std::move(name)),
        overwrites_{target},
        in_place_(scheduler.may_overwrite(target.from)) {}

  void add(kernels::Scatter scatter, const kernels::Destinations& destinations, bool any_order) {
    if (const std::optional<ir::Type> type = choose_tables(scatter, any_order, launches_.target())) {
      const Operand tables = launches_.scratch(type->dtype, type->shape);
      launches_.add(name_ + "_tables", [&] { return fill_tables(scatter, destinations, tables); });
      update_target([&] { return merge_tables(scatter, tables); });
    } else if (const std::optional<Shape> part = choose_part(scatter, launches_.target())) {
      const Operand rows = launches_.scratch(destinations.dtype(), destinations.indices.shape);
      launches_.add(name_ + "_rows", [&] { return list_rows(destinations, rows); });
      const Operand original = in_place_ ? scatter.target : without_copy(scatter);
      update_target([&] { return scatter_by_parts(scatter, rows, original, *part); });
    } else if (any_order && suits_atomics(scatter, launches_.target())) {
      update_target([&] { return scatter_atomically(scatter, destinations); });
    } else {
      kernels::Runs runs = add_sorting(scatter, destinations);
      if (spares_copy(scatter)) {
        runs.original = without_copy(scatter);
        update_target([&] { return copy_other_rows(scatter, runs); });
      }
      add_runs(scatter, runs);
    }
  }

 private:
  /// Whether finding the rows that no update lands on costs less than copying the others too.
  bool spares_copy(const kernels::Scatter& scatter) const {
    const Shape& shape = scatter.target.shape;
    const Target& target = launches_.target();
    constexpr int scratch_arrays = 4;
    const int bindings = 2 * graph::count_bindings({scatter.target}, target) +
                         graph::count_bindings({scatter.updates}, target) + scratch_arrays;
    return !in_place_ && target.has_threads() && bindings <= target.max_bindings && shape[2] >= 64 &&
           scatter.updates.shape[1] >= shape[1];
  }

  /// The target as it was, for launches that write every element of the result.
  Operand without_copy(const kernels::Scatter& scatter) {
    Operand original = scatter.target;
    original.slot = std::exchange(overwrites_, {}).front().from;
    return original;
  }

  void update_target(const std::function<Grid()>& kernel) {
    launches_.add(name_, kernel, std::exchange(overwrites_, {}));
  }

  /// Scalars are sorted along with their destinations, which spares reading them at random afterwards.
  kernels::Runs add_sorting(kernels::Scatter& scatter, const kernels::Destinations& destinations) {
    const std::int64_t count = destinations.indices.shape[0];
    const bool moves_updates = scatter.has_scalar_rows();
    const Dtype payload_dtype = moves_updates ? scatter.wide_dtype() : position_dtype(count);
    const Operand rows = launches_.scratch(destinations.dtype(), {1, count});
    const Operand payload = launches_.scratch(payload_dtype, {1, count});
    // A skipped update has every bit set, and needs a number of its own unless it is an error, which spoils the result.
    const std::int64_t last_row = destinations.rows() - (destinations.raising_operator.empty() ? 0 : 1);
    const auto keys = [&](const kernels::Window& window) {
      return broadcast_to(destinations.at(window.origin[1], window.extent.back()), window.extent);
    };
    add_sort(launches_,
             {.shape = {1, count},
              .keys = keys,
              .bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(last_row | 1))),
              .payload = moves_updates ? source_of(kernels::regroup(scatter.updates, {{0}, {1}})) : nullptr,
              .sorted_keys = rows,
              .sorted_payload = payload},
             destinations.dtype(), payload_dtype);
    if (!moves_updates) return {kernels::regroup(rows, {{1}}), kernels::regroup(payload, {{1}})};
    scatter.updates = kernels::regroup(payload, {{0}, {1}, {}});
    return {kernels::regroup(rows, {{1}})};
  }

  void add_runs(const kernels::Scatter& scatter, const kernels::Runs& runs) {
    if (scatter.combination == Combination::replace)
      return update_target([&] { return replace_by_runs(scatter, runs); });
    const std::int64_t chunks = count_chunks(scatter, runs, launches_.target());
    const Shape& shape = scatter.updates.shape;
    const kernels::Leftovers left{launches_.scratch(runs.rows.dtype, {2 * chunks}),
                                  launches_.scratch(scatter.wide_dtype(), {shape[0], 2 * chunks, shape[2]})};
    update_target([&] { return combine_by_runs(scatter, runs, left); });
    if (chunks > 1)
      add_runs({scatter.combination, scatter.target, left.updates}, {.rows = left.rows, .original = runs.original});
  }

  Launches launches_;
  std::string name_;
  std::vector<graph::Step::Overwrite> overwrites_;
  bool in_place_;
};

Tensor apply_updates(const char* name, Combination combination, const Tensor& target, const Tensor& indices,
                     const TensorLike& given, const ScatterOptions& options);

/// A scatter along the middle one of three axes, by which its derivatives are found.
struct Scattering {
  Tensor target, indices, updates;
  ScatterOptions options;

  /// What lies at the destination of each update.
  Tensor gather(const Tensor& x) const {
    return indices.ndim() == 1 ? take(x, indices, {1, options.mode}) : take_along_axis(x, indices, {1, options.mode});
  }
  Tensor add(const Tensor& x, const Tensor& terms) const { return scatter_add(x, indices, terms, options); }

  /// The cotangents of the target and of the updates, from the result `y` and its cotangent `g`.
  std::pair<Tensor, Tensor> pull_back(Combination combination, const Tensor& y, const Tensor& g) const {
    if (combination == Combination::add) return {g, gather(g)};
    if (combination == Combination::replace) return {scatter(g, indices, 0, options), where(is_last(), gather(g), 0)};
    if (combination == Combination::multiply) return pull_back_product(g);
    // Ties share it evenly.
    const Tensor stays = astype(target == y, widened(g.dtype()));
    const Tensor wins = astype(updates == gather(y), stays.dtype());
    const Tensor share = g / add(stays, wins);
    return {stays * share, wins * gather(share)};
  }

  std::pair<Tensor, Tensor> pull_back_product(const Tensor& g) const {
    const auto multiply = [&](const Tensor& x, const Tensor& terms) { return scatter_mul(x, indices, terms, options); };
    const auto nonzero = [](const Tensor& x) { return where(x == 0, 1, widen_saved(x)); };
    // Exponents are set aside only for a product that leaves the dtype's range, and so that what remains can leave it
    // only on the same side.
    const Tensor plain = multiply(nonzero(target), nonzero(updates));
    const auto factors = [](const Tensor& x, const Tensor& product) {
      const Tensor exponent = exponent_of(widen_saved(x));
      return Factors::of(widen_saved(x), where(isinf(product), exponent, where(isinf(4 / product), exponent + 1, 0)));
    };
    const Factors first = factors(target, plain), each = factors(updates, gather(plain));
    const Factors all{multiply(first.significand, each.significand), add(first.exponent, each.exponent),
                      add(first.zero_count, each.zero_count), add(first.zero_sum, each.zero_sum)};
    const Factors met{gather(all.significand), gather(all.exponent), gather(all.zero_count), gather(all.zero_sum)};
    return {g * all.product_without(first), gather(g) * met.product_without(each)};
  }

  /// Whether no later update has the same destination.
  Tensor is_last() const {
    const bool by_slice = indices.ndim() == 1;
    const Tensor order = positions(by_slice ? Shape{1, indices.size(), 1} : indices.shape());
    const Tensor none = zeros_as(order, by_slice ? Shape{1, target.shape(1), 1} : target.shape());
    return gather(scatter_max(none, indices, order, options)) == order;
  }
};

/// Its inputs are the whole target, the flattened indices, and the updates as [outer, count, inner].
class Scatter : public graph::Primitive {
 public:
  Scatter(std::string name, Combination combination, const ScatterOptions& options, bool by_element, Shape target)
      : name_(std::move(name)),
        combination_(combination),
        options_(options),
        by_element_(by_element),
        target_(std::move(target)) {}

  std::string name() const override { return name_; }
  std::string parameters() const override {
    return str(by_element_ ? "elements" : "slices", " of ", target_,
               options_.mode == IndexMode::raise ? ", mode=raise" : ", mode=drop",
               options_.deterministic ? "" : ", in any order",
               combination_ == Combination::multiply_long ? ", of long floats" : "");
  }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const Operand indices = scheduler.operand(op.inputs[1]);
    kernels::Destinations destinations{.indices = indices,
                                       .outer = by_element_ ? target_[0] : 1,
                                       .extent = target_[1],
                                       .inner = by_element_ ? target_[2] : 1,
                                       .raising_operator = options_.mode == IndexMode::raise ? name_ : ""};
    destinations.length = indices.shape[0] / destinations.outer / destinations.inner;
    const Shape shape = by_element_ ? Shape{1, destinations.rows(), 1} : target_;
    const int result = op.results.front();
    ScatterPlan(scheduler, name_, {op.inputs[0].value, result})
        .add({combination_, scheduler.operand({result, Layout::row_major(shape)}), scheduler.operand(op.inputs[2])},
             destinations, !options_.deterministic);
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    const std::vector<Tensor>& inputs = call.inputs;
    const Shape rows = rows_of(inputs[2]);
    const Scattering scattering{reshape(inputs[0], target_), by_element_ ? reshape(inputs[1], rows) : inputs[1],
                                reshape(inputs[2], rows), along_middle()};
    const auto [of_target, of_updates] =
        scattering.pull_back(combination_, reshape(call.results[0], target_), reshape(call.cotangents[0], target_));
    return {reshape(of_target, inputs[0].shape()), {}, reshape(of_updates, inputs[2].shape())};
  }

  /// The batch joins the outer axis.
  std::vector<Tensor> batch(const Batch& call) const override {
    const Shape rows = rows_of(call.example_inputs[2]);
    const auto fold = [&](const Tensor& x, const Shape& shape) { return reshape(x, {-1, shape[1], shape[2]}); };
    Tensor indices = call.inputs[1];
    if (by_element_ || call.batched[1]) {
      const Shape each = by_element_ ? rows : Shape{1, rows[1], 1};
      indices = reshape(batched(call, 1), with_batch(call.size, each));
      indices = fold(broadcast_to(indices, with_batch(call.size, rows)), rows);
    }
    const Tensor result = apply_updates(name_.c_str(), combination_, fold(batched(call, 0), target_), indices,
                                        fold(batched(call, 2), rows), along_middle());
    return {reshape(result, with_batch(call.size, call.example_results[0].shape()))};
  }

 private:
  Shape rows_of(const Tensor& updates) const {
    return {target_[0], updates.size() / target_[0] / target_[2], target_[2]};
  }
  ScatterOptions along_middle() const { return {1, options_.mode, options_.deterministic}; }

  std::string name_;
  Combination combination_;
  ScatterOptions options_;
  bool by_element_;
  Shape target_;  // Around its axis.
};

/// The roundings of a product of more float32 could pass 1e-5.
constexpr std::int64_t most_plain_factors = 128;

Tensor convert(const char* name, const Tensor& x, Dtype dtype, Unary function) {
  return elementwise(name, {x}, dtype,
                     {[function](const auto& tiles) { return function(tiles[0]); }, graph::expensive});
}

Tensor converted_updates(const char* name, const Tensor& target, const TensorLike& updates) {
  const Tensor given = is_weak(updates) ? meet(name, Domain::any, {target, updates})[1] : *updates.tensor();
  require(is_floating(target.dtype()) || !is_floating(given.dtype()), name, ": a target of ", target.dtype(),
          " cannot take updates of ", given.dtype());
  return astype(given, target.dtype());
}

Tensor apply_updates(const char* name, Combination combination, const Tensor& target, const Tensor& indices,
                     const TensorLike& given, const ScatterOptions& options) {
  const int axis = resolve_axis(name, options.axis, target.ndim());
  require(is_integer(indices.dtype()), name, ": the indices must be integers, not ", indices.dtype());
  const Tensor updates = converted_updates(name, target, given);
  common_device(name, {target, indices, updates});

  Shape shape = target.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  const bool by_element =
      indices.ndim() == target.ndim() && (updates.ndim() == 0 || updates.shape() == indices.shape());
  require(by_element || updates.ndim() == 0 || updates.shape() == shape, name, ": indices of shape ", indices.shape(),
          " on axis ", options.axis, " of a target of shape ", target.shape(), " need updates of shape ", shape,
          ", not ", updates.shape());
  if (by_element) shape = indices.shape();
  require_shape(name, shape);
  for (int other = 0; by_element && other < target.ndim(); ++other) {
    if (other == axis || indices.shape(other) == target.shape(other)) continue;
    require(indices.shape(other) < target.shape(other), name, ": indices of shape ", indices.shape(),
            " are longer on axis ", other, " than a target of shape ", target.shape());
    const Tensor part = slice(target, other, {.stop = indices.shape(other)});
    return update_slice(target, apply_updates(name, combination, part, indices, updates, options),
                        std::vector<TensorLike>(target.ndim(), 0));
  }

  if (element_count(shape) == 0) return target;
  if (target.size() == 0) {
    if (options.mode == IndexMode::drop) return target;
    fail(ErrorCode::out_of_range, name, ": every index is out of range for an axis of length 0");
  }
  // On bools a sum is an or, and a product an and, which is what it already is on 0 and 1.
  if (target.dtype() == bool_ && combination == Combination::add) combination = Combination::maximum;
  const Shape around = around_axis(target.shape(), axis);
  const Shape rows = by_element ? Shape{1, indices.size(), 1} : Shape{around[0], indices.size(), around[2]};
  const std::vector inputs{whole(target), reshape(indices, {indices.size()}),
                           reshape(broadcast(name, updates, shape), rows)};
  const auto scatter = std::make_shared<Scatter>(name, combination, options, by_element, around);
  const bool is_long_product = combination == Combination::multiply && widened(target.dtype()) == float32 &&
                               (by_element ? indices.shape(axis) : indices.size()) > most_plain_factors;
  if (!is_long_product) return apply(scatter, inputs, {{target.dtype(), target.shape()}}).front();

  const auto forward = [&](const std::vector<Tensor>& given_inputs) {
    const auto lengthen = [](const Tensor& x) {
      return convert("long_float", astype(x, float32), uint64, kernels::long_float::from_float32);
    };
    const std::vector<Tensor> product =
        apply(std::make_shared<Scatter>(name, Combination::multiply_long, options, by_element, around),
              {lengthen(given_inputs[0]), given_inputs[1], lengthen(given_inputs[2])}, {{uint64, target.shape()}});
    return std::vector{
        astype(convert("short_float", product[0], float32, kernels::long_float::to_float32), target.dtype())};
  };
  return with_vjp(name, inputs, forward, [scatter](const Backward& call) { return scatter->vjp(call); }).front();
}

/// One more than the largest of `x`, which may hold nothing negative.
std::int64_t bins_needed(const Tensor& x) {
  if (x.size() == 0) return 0;
  require(!x.node()->value->symbolic, "bincount: needs a length inside jit, where the largest value is not known");
  const auto ends = astype(stack({min(x), max(x)}), int64).to_vector<std::int64_t>();
  require(ends[0] >= 0 || is_unsigned_integer(x.dtype()), "bincount: cannot count the negative value ", ends[0]);
  require(ends[1] >= 0 && ends[1] < INT64_MAX, "bincount: the value ", static_cast<std::uint64_t>(ends[1]),
          " needs too many bins");
  return ends[1] + 1;
}

}  // namespace

Tensor scatter_add(const Tensor& target, const Tensor& indices, const TensorLike& updates,
                   const ScatterOptions& options) {
  return apply_updates("scatter_add", Combination::add, target, indices, updates, options);
}

Tensor scatter_mul(const Tensor& target, const Tensor& indices, const TensorLike& updates,
                   const ScatterOptions& options) {
  return apply_updates("scatter_mul", Combination::multiply, target, indices, updates, options);
}

Tensor scatter_max(const Tensor& target, const Tensor& indices, const TensorLike& updates,
                   const ScatterOptions& options) {
  return apply_updates("scatter_max", Combination::maximum, target, indices, updates, options);
}

Tensor scatter_min(const Tensor& target, const Tensor& indices, const TensorLike& updates,
                   const ScatterOptions& options) {
  return apply_updates("scatter_min", Combination::minimum, target, indices, updates, options);
}

Tensor scatter(const Tensor& target, const Tensor& indices, const TensorLike& updates, const ScatterOptions& options) {
  return apply_updates("scatter", Combination::replace, target, indices, updates, options);
}

Tensor bincount(const Tensor& x, const BincountOptions& options) {
  const char* const name = "bincount";
  require(x.ndim() == 1 && is_integer(x.dtype()), name, ": needs integers of rank 1, not ", x.dtype(), x.shape());
  const std::optional<Tensor>& weights = options.weights;
  require(!weights || weights->shape() == x.shape(), name, ": the weights have shape ", weights.value_or(x).shape(),
          " and the values ", x.shape());
  require(options.minlength >= 0, name, ": minlength cannot be ", options.minlength);
  require(options.length.value_or(options.minlength) >= options.minlength, name, ": length ",
          options.length.value_or(0), " is less than minlength ", options.minlength);
  const Shape shape{options.length ? *options.length : std::max(bins_needed(x), options.minlength)};
  require_shape(name, shape);

  const Dtype dtype = weights ? sum_dtype(weights->dtype()) : int64;
  const Tensor bins = constant(0, weights ? dtype : position_dtype(x.size()), shape, common_device(name, {x}));
  const TensorLike terms = weights ? TensorLike(*weights) : TensorLike(1);
  return astype(apply_updates(name, Combination::add, bins, x, terms, {.mode = IndexMode::drop}), dtype);
}

}  // namespace tegula
