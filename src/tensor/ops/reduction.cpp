#include "tegula/ops/reduction.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/extent.h"
#include "graph/scheduler.h"
#include "kernels/reduce.h"
#include "tegula/ops.h"
#include "tegula/transforms.h"
#include "tensor/ops/elementwise.h"
#include "tensor/ops/factors.h"
#include "tensor/ops/reduction.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;
using kernels::Reducer;
using lang::Tile;

namespace {

/// The cotangent of `x` from the result `y` and its cotangent `g`, which have kept the reduced `axes`.
using Spread = Tensor (*)(const Tensor& x, const Tensor& y, const Tensor& g, const ReduceOptions& axes);

Tensor spread_sum(const Tensor& x, const Tensor&, const Tensor& g, const ReduceOptions&) {
  return broadcast_to(g, x.shape());
}

/// Ties share it evenly.
Tensor spread_extreme(const Tensor& x, const Tensor& y, const Tensor& g, const ReduceOptions& axes) {
  const Tensor wins = astype(x == y, x.dtype());
  return wins * (g / sum(wins, axes));
}

/// Reduces the last axes of a tuple of inputs. Its name stands for its reducer.
class Reduce : public graph::Primitive {
 public:
  Reduce(std::string name, Reducer reducer, int reduced_axes, Spread spread)
      : name_(std::move(name)), reducer_(std::move(reducer)), reduced_axes_(reduced_axes), spread_(spread) {}

  std::string name() const override { return name_; }

  graph::FusionRule fusion_rule() const override {
    graph::RowReductionRule rule{reducer_};
    if (reduced_axes_ != 1 || (reducer_.dtypes.size() != 1 && !reducer_.finish)) return {};
    return rule;
  }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    std::vector<lang::Operand> results;
    results.reserve(op.results.size());
    for (const int result : op.results) results.push_back(scheduler.operand(scheduler.whole(result)));
    graph::Fused fused = scheduler.fuse(op.inputs, {.bindings = scheduler.bindings_left(results)});

    // Fusion may have split axes.
    Shape kept = fused.formula.shape;
    while (element_count(kept) > element_count(results.front().shape)) kept.pop_back();
    kernels::Reduction reduction{std::move(fused.formula), static_cast<int>(kept.size()), reducer_};
    reduction.splits = choose_splits(reduction, scheduler.target());
    if (reduction.splits > 1) {
      graph::Step first = store_partials(reduction, kept, scheduler);
      const kernels::Formula partials = kernels::load_formula(first.maps.front().outputs);
      add(std::move(first), reduction, std::exchange(fused.ops, {}), scheduler);
      reduction.input = partials;
      reduction.reducer.terms.clear();
      reduction.splits = 1;
    }
    const int bindings = scheduler.bindings_left(reduction.input.memory());
    add(scheduler.take_epilogue(op.results, kept, bindings), reduction, fused.ops, scheduler);
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    if (spread_ == nullptr) return Primitive::vjp(call);
    const Tensor& x = call.inputs[0];
    Shape kept = call.results[0].shape();
    kept.resize(x.ndim(), 1);
    const ReduceOptions axes{kernels::axis_range(x.ndim() - reduced_axes_, x.ndim()), true};
    return {spread_(x, reshape(call.results[0], kept), reshape(call.cotangents[0], kept), axes)};
  }

  std::vector<Tensor> batch(const Batch& call) const override { return batch_along_new_axis(call); }

 private:
  graph::Step store_partials(const kernels::Reduction& reduction, Shape shape, graph::Scheduler& scheduler) const {
    shape.push_back(reduction.splits);
    kernels::Map map{.formula = {.shape = shape}};
    for (int i = 0; i < std::ssize(reducer_.dtypes); ++i) {
      const Dtype dtype = reducer_.dtypes[i];
      map.formula.results.push_back(map.formula.add({kernels::Formula::Given{i}}));
      map.outputs.push_back(graph::to_operand(scheduler.whole(scheduler.add_scratch({dtype, shape})), dtype));
    }
    return graph::Step::of_map("parts", std::move(map));
  }

  /// `step` holds the map that the reduction is to end with.
  void add(graph::Step step, kernels::Reduction reduction, const std::vector<int>& fused_ops,
           graph::Scheduler& scheduler) const {
    reduction.output = step.maps.front();
    step.ops.insert(step.ops.end(), fused_ops.begin(), fused_ops.end());
    step.note_reads(reduction.input.memory());
    step.set_kernel(name_, [reduction = std::move(reduction)] { return kernels::reduce(reduction); });
    scheduler.add(std::move(step));
  }

  std::string name_;
  Reducer reducer_;
  int reduced_axes_;
  Spread spread_;
};

/// The axes of one call.
class Partition {
 public:
  Partition(const char* name, const Tensor& x, const ReduceOptions& options) : name_(name) {
    std::vector<bool> reduces(x.ndim(), !options.axis.list());
    for (const int each : options.axis.list().value_or(std::vector<int>{})) {
      const int axis = resolve_axis(name, each, x.ndim());
      require(!reduces[axis], name, ": axis ", each, " is repeated");
      reduces[axis] = true;
    }
    for (const bool reduced : {false, true}) {
      for (int axis = 0; axis < x.ndim(); ++axis) {
        if (reduces[axis] != reduced) continue;
        order_.push_back(axis);
        (reduced ? reduced_ : kept_).push_back(x.shape(axis));
      }
    }
    for (int axis = 0; axis < x.ndim(); ++axis) {
      if (!reduces[axis] || options.keepdims) shape_.push_back(reduces[axis] ? 1 : x.shape(axis));
    }
  }

  const Shape& shape() const { return shape_; }
  /// How many elements meet in each of the result.
  std::int64_t length() const { return element_count(reduced_); }

  void require_elements(const Tensor& x) const {
    require(length() > 0, name_, ": has no value for the empty axes of shape ", x.shape());
  }

  /// The first of the elements that meet in each of the result, with the axes of `x`.
  Tensor first_of(const Tensor& x) const {
    std::vector<Slice> slices(x.ndim());
    for (std::size_t i = kept_.size(); i < order_.size(); ++i) slices[order_[i]].stop = 1;
    return slice(x, slices);
  }

  /// Each element's position among those that it meets, as a part for `reduce`.
  Tensor positions_in(const Tensor& x) const {
    std::vector<int> back(order_.size());
    for (int axis = 0; axis < x.ndim(); ++axis) back[order_[axis]] = axis;
    const Tensor counted = positions(reduced_, x.node()->value->device);
    return permute_dims(broadcast(name_, counted, permute_dims(x, order_).shape()), back);
  }

  /// Reduces a tuple, whose parts have one shape.
  std::vector<Tensor> reduce(const std::vector<Tensor>& parts, const char* primitive, const Reducer& reducer,
                             Spread spread = nullptr) const {
    std::vector<Tensor> tuple;
    std::vector<graph::Type> types;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Dtype dtype = reducer.dtypes[i];
      types.push_back({dtype, kept_});
      tuple.push_back(parts[i].size() == 0
                          ? constant(reducer.identities[i], dtype, kept_, parts[i].node()->value->device)
                          : permute_dims(parts[i], order_));
    }
    if (parts.front().size() > 0 && length() > 1) {
      tuple =
          apply(std::make_shared<Reduce>(primitive, reducer, static_cast<int>(reduced_.size()), spread), tuple, types);
    }
    for (Tensor& part : tuple) part = reshape(part, shape_);
    return tuple;
  }

 private:
  const char* name_;
  std::vector<int> order_;  // The kept axes, and then the reduced ones.
  Shape kept_, reduced_, shape_;
};

Tensor fold(const Partition& axes, const char* primitive, const Tensor& x, Scalar identity,
            Tile (*combine)(const Tile&, const Tile&), Spread spread = nullptr) {
  const auto combine_tuples = [combine](const std::vector<Tile>& a, const std::vector<Tile>& b) {
    return std::vector{combine(a[0], b[0])};
  };
  return axes.reduce({x}, primitive, {{x.dtype()}, {identity}, combine_tuples}, spread).front();
}

/// In the dtype that sums of `x` are kept in.
Tensor total(const Partition& axes, const Tensor& x) {
  return fold(axes, "sum", astype(x, widened(x.dtype())), 0, lang::operator+, spread_sum);
}

Tensor average(const Partition& axes, const Tensor& x, double correction = 0) {
  return total(axes, x) / std::max(static_cast<double>(axes.length()) - correction, 0.0);
}

std::vector<Tile> add_each(const std::vector<Tile>& a, const std::vector<Tile>& b) {
  std::vector<Tile> sums;
  sums.reserve(a.size());
  for (std::size_t i = 0; i < a.size(); ++i) sums.push_back(a[i] + b[i]);
  return sums;
}

/// A power of two that keeps a sum of `count` terms from overflowing.
double unit_for_sum(std::int64_t count) { return std::ldexp(0.5, -std::ilogb(count)); }

/// Numbers whose squares overflow have squares well within the range when they are this many times smaller.
double square_step(Dtype dtype) { return dtype == float64 ? 0x1p600 : 0x1p90; }

/// The sum of integers, rounded once to float32 unless it is too large for int64.
Tensor total_of_integers(const Partition& axes, const Tensor& x) {
  const Tensor integers = astype(x, int64);
  if (itemsize(x.dtype()) < 8 && axes.length() <= INT32_MAX) return astype(total(axes, integers), float32);
  const std::vector<Tensor> sums =
      axes.reduce({integers, astype(x, float32)}, "wide_sum", {{int64, float32}, {0, 0}, add_each});
  return where(abs(sums[1]) < 0x1p62, astype(sums[0], float32), sums[1]);
}

/// The product of numbers given as significands and exponents, in the same form, so that no partial product
/// overflows. `axes` keep their place.
std::vector<Tensor> scaled_product(const Partition& axes, const Tensor& significands, const Tensor& exponents) {
  const auto forward = [&](const std::vector<Tensor>& inputs) {
    const Reducer reducer{{significands.dtype(), uint64, int64}, {1, LongFloats::one, 0}, LongFloats::multiply};
    return LongFloats::round(axes.reduce(LongFloats::of(inputs[0], inputs[1]), "prod", reducer));
  };
  const auto backward = [](const Backward& call) {
    return std::vector{cotangent(call) * call.results[0] / call.inputs[0], Tensor()};
  };
  return with_vjp("prod", {significands, exponents}, forward, backward);
}

Tensor product_of_floats(const Tensor& x, const ReduceOptions& options) {
  const ReduceOptions keeping{options.axis, true};
  const Partition axes("prod", x, keeping);
  const auto forward = [&](const std::vector<Tensor>& inputs) {
    const Tensor exponents = exponent_of(inputs[0]);
    const std::vector<Tensor> product = scaled_product(axes, ldexp(inputs[0], -exponents), exponents);
    return std::vector{ldexp(product[0], product[1])};
  };
  const auto backward = [axes, keeping](const Backward& call) {
    const Factors each = Factors::of(call.inputs[0], exponent_of(call.inputs[0]));
    const std::vector<Tensor> product = scaled_product(axes, each.significand, each.exponent);
    const Factors all{product[0], product[1], astype(sum(astype(each.zero_count, float32), keeping), int32),
                      sum(each.zero_sum, keeping)};
    return std::vector{call.cotangents[0] * all.product_without(each)};
  };
  return reshape(with_vjp("prod", {x}, forward, backward).front(), Partition("prod", x, options).shape());
}

/// A comparison of short numbers costs less in a whole word.
Tensor in_words(const Tensor& x) {
  return astype(x, itemsize(x.dtype()) >= 4 ? x.dtype() : is_floating(x.dtype()) ? float32 : int32);
}

Extremum first_extreme(const char* name, const Tensor& x, const ReduceOptions& options, bool greatest) {
  const Partition axes(name, x, options);
  axes.require_elements(x);
  const auto combine = [greatest](const std::vector<Tile>& a, const std::vector<Tile>& b) {
    const Tile earlier = a[1] < b[1];
    const Tile by_number = (greatest ? a[0] > b[0] : a[0] < b[0]) || (a[0] == b[0] && earlier);
    const Tile wins =
        is_floating(a[0].dtype()) ? by_number || (lang::isnan(a[0]) && (earlier || !lang::isnan(b[0]))) : by_number;
    return std::vector{lang::where(wins, a[0], b[0]), lang::where(wins, a[1], b[1])};
  };
  const Tensor values = in_words(x);
  const Dtype dtype = values.dtype();
  const Dtype position = axes.length() <= INT32_MAX ? int32 : int64;
  const Reducer reducer{{dtype, position}, {greatest ? lowest(dtype) : highest(dtype), highest(position)}, combine};
  const std::vector<Tensor> best = axes.reduce({values, axes.positions_in(x)}, name, reducer);
  return {best[0], astype(best[1], int64)};
}

}  // namespace

Tensor tensor::shift(const Tensor& x, const Tensor& pivot) {
  const Dtype dtype = widened(floating(x.dtype()));
  const auto subtract = [dtype](const std::vector<Tile>& tiles) {
    const Tile &a = tiles[0], &b = tiles[1];
    if (is_floating(a.dtype()) || itemsize(a.dtype()) < 4) return lang::astype(a, dtype) - lang::astype(b, dtype);
    const Dtype distances = itemsize(a.dtype()) == 8 ? uint64 : uint32;
    const Tile distance = lang::astype(lang::bitcast(lang::maximum(a, b) - lang::minimum(a, b), distances), dtype);
    return lang::where(a < b, -distance, distance);
  };
  return elementwise("shift", {x, pivot}, dtype, {subtract, graph::never_stored},
                     [](const Point& at) { return at.input == 0 ? at.g : -at.g; });
}

Tensor tensor::mean_of_rows(const Tensor& x) {
  const Partition axes("mean", x, {.axis = -1, .keepdims = true});
  if (axes.length() < 2) return average(axes, x);
  const double unit = unit_for_sum(axes.length());
  const Reducer reducer{
      {x.dtype(), x.dtype()},
      {0, 0},
      add_each,
      {std::identity(), [unit](const Tile& a) { return a * unit; }},
      [unit](const std::vector<Tile>& sums) { return lang::where(lang::isfinite(sums[0]), sums[0] * unit, sums[1]); }};
  const Spread spread = [](const Tensor& terms, const Tensor&, const Tensor& g, const ReduceOptions&) {
    return broadcast_to(g * unit_for_sum(terms.shape(-1)), terms.shape());
  };
  return axes.reduce({x}, str("sum_over_", static_cast<std::int64_t>(1 / unit)).c_str(), reducer, spread).front() *
         (1 / (static_cast<double>(axes.length()) * unit));
}

ScaledSquares tensor::sum_squares_of_rows(const Tensor& x) {
  const double unit = 1 / square_step(x.dtype());
  const auto squares = [](const Tile& a) { return a * a; };
  // Only a reduction with one result is fused, so its sign tells which sum that is.
  const Reducer reducer{
      {x.dtype(), x.dtype()},
      {0, 0},
      add_each,
      {squares, [=](const Tile& a) { return squares(a * unit); }},
      [](const std::vector<Tile>& sums) { return lang::where(lang::isinf(sums[0]), -sums[1], sums[0]); }};
  const Partition axes("norm", x, {.axis = -1, .keepdims = true});
  return {axes.reduce({x}, "sum_of_squares", reducer).front(), unit};
}

Tensor tensor::euclidean_norm(const Tensor& x) {
  // One pass sums the squares at three scales, of which one suits any norm.
  const double step = square_step(x.dtype());
  const auto forward = [step](const std::vector<Tensor>& inputs) {
    const Tensor& values = inputs[0];
    const Dtype dtype = values.dtype();
    const std::vector<Tensor> sums = Partition("norm", values, {})
                                         .reduce({square(values * step), square(values), square(values * (1 / step))},
                                                 "sums_of_squares", {{dtype, dtype, dtype}, {0, 0, 0}, add_each});
    return std::vector{
        where(isfinite(sums[0]), sqrt(sums[0]) / step, where(isfinite(sums[1]), sqrt(sums[1]), sqrt(sums[2]) * step))};
  };
  const auto backward = [](const Backward& call) {
    return std::vector{call.cotangents[0] * (call.inputs[0] / where(call.results[0] == 0, 1, call.results[0]))};
  };
  return with_vjp("norm", {x}, forward, backward).front();
}

Tensor sum(const Tensor& x, const ReduceOptions& options) {
  const Dtype dtype = sum_dtype(x.dtype());
  return astype(total({"sum", x, options}, astype(x, dtype)), dtype);
}

Tensor prod(const Tensor& x, const ReduceOptions& options) {
  const Dtype dtype = sum_dtype(x.dtype());
  if (is_floating(dtype)) return astype(product_of_floats(astype(x, widened(dtype)), options), dtype);
  return fold({"prod", x, options}, "prod", astype(x, dtype), 1, lang::operator*);
}

Tensor mean(const Tensor& x, const ReduceOptions& options) {
  const Partition axes("mean", x, options);
  if (is_floating(x.dtype())) return astype(average(axes, x), x.dtype());
  return total_of_integers(axes, x) / static_cast<double>(axes.length());
}

Tensor var(const Tensor& x, const VarOptions& options) {
  const Partition axes("var", x, {options.axis, true});
  const Tensor shifted = shift(x, axes.first_of(stop_gradient(x)));
  const Tensor squares = square(shifted - average(axes, shifted));
  return astype(average({"var", x, {options.axis, options.keepdims}}, squares, options.correction),
                floating(x.dtype()));
}

Tensor logsumexp(const Tensor& x, const ReduceOptions& options) {
  const Dtype dtype = floating(x.dtype());
  const Partition axes("logsumexp", x, options);
  // One pass, over pairs of the largest term so far and the sum of the others' exponentials in units of that term's.
  const auto combine = [](const std::vector<Tile>& a, const std::vector<Tile>& b) {
    const Tile ratio = lang::where(a[0] == b[0], 1, lang::exp(-lang::abs(a[0] - b[0])));
    const Tile leads = a[0] > b[0];
    return std::vector{lang::maximum(a[0], b[0]),
                       lang::where(leads, a[1], b[1]) + (1 + lang::where(leads, b[1], a[1])) * ratio};
  };
  const auto forward = [&](const std::vector<Tensor>& inputs) {
    const Tensor wide = astype(inputs[0], widened(dtype));
    const Reducer reducer{{wide.dtype(), wide.dtype()}, {lowest(wide.dtype()), -1}, combine};
    const std::vector<Tensor> pair = axes.reduce({wide, zeros_as(wide, wide.shape())}, "logsumexp", reducer);
    return std::vector{pair[0] + log1p(pair[1])};
  };
  // Far from zero the result has lost the logarithm's digits, so these weights need not add up to 1.
  const auto backward = [kept = Partition("logsumexp", x, {options.axis, true})](const Backward& call) {
    const Tensor weights = exp(widen_saved(call.inputs[0]) - reshape(stop_gradient(call.results[0]), kept.shape()));
    const Tensor whole = total(kept, weights);
    return std::vector{reshape(call.cotangents[0], kept.shape()) * (weights / where(isnan(whole), 1, whole))};
  };
  return astype(with_vjp("logsumexp", {x}, forward, backward).front(), dtype);
}

Tensor max(const Tensor& x, const ReduceOptions& options) {
  const Partition axes("max", x, options);
  axes.require_elements(x);
  const Tensor values = in_words(x);
  return astype(fold(axes, "max", values, lowest(values.dtype()), lang::maximum, spread_extreme), x.dtype());
}

Tensor min(const Tensor& x, const ReduceOptions& options) {
  const Partition axes("min", x, options);
  axes.require_elements(x);
  const Tensor values = in_words(x);
  return astype(fold(axes, "min", values, highest(values.dtype()), lang::minimum, spread_extreme), x.dtype());
}

Extremum tensor::max_with_position(const Tensor& x, const ReduceOptions& options) {
  return first_extreme("argmax", x, options, true);
}

Tensor argmax(const Tensor& x, const ReduceOptions& options) { return max_with_position(x, options).position; }
Tensor argmin(const Tensor& x, const ReduceOptions& options) {
  return first_extreme("argmin", x, options, false).position;
}

Tensor any(const Tensor& x, const ReduceOptions& options) {
  return fold({"any", x, options}, "any", astype(x, bool_), false, lang::operator|);
}

Tensor all(const Tensor& x, const ReduceOptions& options) {
  return fold({"all", x, options}, "all", astype(x, bool_), true, lang::operator&);
}

}  // namespace tegula
