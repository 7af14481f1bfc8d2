#include "tegula/ops/elementwise.h"

#include <algorithm>
#include <numbers>

#include "core/bits.h"
#include "graph/scheduler.h"
#include "tensor/ops/elementwise.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;
using namespace std::numbers;
using graph::expensive;
using lang::Tile;

namespace {

/// Its name stands for its function.
class Elementwise : public graph::Primitive {
 public:
  Elementwise(std::string name, graph::ElementwiseRule rule, Slope slope)
      : name_(std::move(name)), rule_(std::move(rule)), slope_(slope) {}

  std::string name() const override { return name_; }
  graph::FusionRule fusion_rule() const override { return rule_; }
  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override { scheduler.add_fusible(op); }

  std::vector<Tensor> vjp(const Backward& call) const override {
    if (slope_ == nullptr) return Primitive::vjp(call);
    std::vector<Tensor> cotangents(call.inputs.size());
    for (int i = 0; i < std::ssize(cotangents); ++i) {
      if (call.wanted[i]) cotangents[i] = times_slope(call.cotangents[0], call.inputs, i, call.results[0]);
    }
    return cotangents;
  }

  std::vector<Tensor> jvp(const Forward& call) const override {
    if (slope_ == nullptr) return {};
    Tensor sum;
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      if (call.tangents[i].has_value()) accumulate(sum, times_slope(call.tangents[i], call.inputs, i, call.results[0]));
    }
    return {sum.has_value() ? astype(sum, call.results[0].dtype()) : sum};
  }

  std::vector<Tensor> batch(const Batch& call) const override { return batch_along_new_axis(call); }

 private:
  Tensor times_slope(const Tensor& g, const std::vector<Tensor>& inputs, int input, const Tensor& y) const {
    const auto wide = [](const Tensor& x) { return is_narrow_float(x.dtype()) ? widen_saved(x) : x; };
    Point at{inputs, wide(y), wide(g), input};
    for (Tensor& x : at.inputs) x = wide(x);
    const Tensor product = slope_(at);
    return product.has_value() && product.node() == at.g.node() ? g : product;
  }

  std::string name_;
  graph::ElementwiseRule rule_;
  Slope slope_;
};

Tensor same_slope(const Point& at) { return at.g; }
Tensor no_slope(const Point&) { return {}; }

Tensor whole_number(const char* name, const Tensor& x, Unary function) {
  return is_floating(x.dtype()) ? unary(name, Domain::floats, x, function, no_slope) : x;
}

Tensor test(const char* name, const Tensor& x, Unary function) {
  const auto compute = [function](const std::vector<Tile>& tiles) { return function(tiles[0]); };
  return weak_if(is_weak(x), elementwise(name, {meet(name, Domain::floats, {x}).front()}, bool_, {compute}));
}

Tensor pow_slope(const Point& at) {
  const Tensor& base = at.inputs[0];
  const Tensor& exponent = at.inputs[1];
  // Where the slope is 0 by convention, a base of 1 keeps infinities out of its own derivative too.
  if (at.input == 1) return at.g * at.y * log(where(base == 0 && exponent >= 0, 1, base));
  const Tensor lower = pow(where(exponent == 0 && !isfinite(reciprocal(base)), 1, base), exponent - 1);
  // Taking 1 from a large exponent leaves it even in float32, long before it does in float64.
  const Tensor lost_parity = base < 0 && exponent - 1 == exponent && abs(exponent) < 0x1p53;
  return at.g * exponent * where(lost_parity, -lower, lower);
}

bool is_weak_integer(const TensorLike& x) {
  return is_weak(x) && is_integer(x.tensor() ? x.tensor()->dtype() : x.scalar()->dtype());
}

Tile whole_pow(const Tile& base, const Tile& exponent) {
  lang::check(exponent >= 0, "pow: an integer to the power of {} is a fraction; make the base a float", {exponent});
  return lang::pow(base, exponent);
}

Tensor shared_if_tied(const Point& at) { return where(at.x() == at.other(), 0.5 * at.g, at.g); }

/// A tie goes to the tensor that is clipped.
Tensor clip_min_slope(const Point& at) {
  return where(at.input == 0 ? at.x() >= at.other() : at.x() > at.other(), at.g, 0);
}
Tensor clip_max_slope(const Point& at) {
  return where(at.input == 0 ? at.x() <= at.other() : at.x() < at.other(), at.g, 0);
}

}  // namespace

Tensor tensor::elementwise(std::string name, const std::vector<Tensor>& inputs, Dtype dtype,
                           graph::ElementwiseRule rule) {
  return elementwise(std::move(name), inputs, dtype, std::move(rule), nullptr);
}

Tensor tensor::elementwise(std::string name, const std::vector<Tensor>& inputs, Dtype dtype,
                           graph::ElementwiseRule rule, Slope slope) {
  Shape shape;
  for (const Tensor& input : inputs) shape = broadcast_shapes(name, shape, input.shape());
  std::vector<Tensor> spread;
  spread.reserve(inputs.size());
  for (const Tensor& input : inputs) spread.push_back(broadcast(name, input, shape));
  return apply(std::make_shared<Elementwise>(std::move(name), std::move(rule), slope), spread, {{dtype, shape}})
      .front();
}

Tensor tensor::unary(const char* name, Domain domain, const Tensor& x, Unary function, Slope slope, int cost) {
  const Tensor input = meet(name, domain, {x}).front();
  const auto compute = [function, dtype = input.dtype()](const std::vector<Tile>& tiles) {
    return lang::astype(function(lang::astype(tiles[0], widened(dtype))), dtype);
  };
  return weak_if(is_weak(x), elementwise(name, {input}, input.dtype(), {compute, cost}, slope));
}

std::vector<Tensor> tensor::meet_in_float32(const char* name, Domain domain, const TensorLike& x, const TensorLike& y) {
  const auto widen = [](const TensorLike& z) { return is_weak(z) ? z : astype(*z.tensor(), float32); };
  return meet(name, domain, {widen(x), widen(y)});
}

Tensor tensor::binary(const char* name, Domain domain, const TensorLike& x, const TensorLike& y, Binary function,
                      Slope slope, int cost) {
  std::vector<Tensor> inputs = meet(name, domain, {x, y});
  const Dtype dtype = domain == Domain::comparable ? bool_ : inputs.front().dtype();
  if ((is_half(dtype) || is_float8(inputs.front().dtype())) && is_weak(x) != is_weak(y)) {
    inputs = meet_in_float32(name, domain, x, y);
  }
  const auto compute = [function, dtype](const std::vector<Tile>& tiles) {
    return lang::astype(function(tiles[0], tiles[1]), dtype);
  };
  return weak_if(is_weak(x) && is_weak(y), elementwise(name, inputs, dtype, {compute, cost}, slope));
}

Tensor tensor::copy(const Tensor& x, const std::optional<Device>& device) {
  // If each reader repeated a transpose, none would have the order that the copy was made for.
  const Strides& strides = x.node()->layout.strides;
  const bool transposes = !strides.empty() && strides.back() > 1 && std::ranges::count(strides, 1) > 0;
  const graph::ElementwiseRule same{[](const std::vector<Tile>& tiles) { return tiles[0]; },
                                    transposes ? expensive : 0};
  return apply(std::make_shared<Elementwise>("copy", same, same_slope), {x}, {{x.dtype(), x.shape()}}, device).front();
}

Tensor tensor::widen_saved(const Tensor& x) {
  const auto widen = [](const std::vector<Tile>& tiles) { return lang::astype(tiles[0], widened(tiles[0].dtype())); };
  return elementwise("widen_saved", {x}, widened(x.dtype()), {widen, graph::never_stored}, same_slope);
}

Tensor astype(const Tensor& x, Dtype dtype) {
  if (x.dtype() == dtype) return weak_if(false, x);
  if (std::optional<Tensor> number = retype_number(x, dtype)) return *std::move(number);
  return elementwise("astype", {x}, dtype,
                     {[dtype](const std::vector<Tile>& tiles) { return lang::astype(tiles[0], dtype); }}, same_slope);
}

Tensor bitcast(const Tensor& x, Dtype dtype) {
  require(itemsize(x.dtype()) == itemsize(dtype) && x.dtype() != bool_ && dtype != bool_,
          "bitcast: needs numbers of one size, not ", x.dtype(), " and ", dtype);
  return elementwise("bitcast", {x}, dtype,
                     {[dtype](const std::vector<Tile>& tiles) { return lang::bitcast(tiles[0], dtype); }});
}

Tensor negative(const Tensor& x) {
  return unary("negative", Domain::numbers, x, [](const Tile& a) { return -a; }, [](const Point& at) { return -at.g; });
}
Tensor abs(const Tensor& x) {
  return unary("abs", Domain::any, x, lang::abs, [](const Point& at) { return at.g * sign(at.x()); });
}
Tensor sign(const Tensor& x) {
  return unary(
      "sign", Domain::numbers, x,
      [](const Tile& a) {
        return lang::where(a > 0, 1, is_unsigned_integer(a.dtype()) ? a : lang::where(a < 0, -1, a));
      },
      no_slope);
}
Tensor square(const Tensor& x) {
  return unary(
      "square", Domain::any, x, [](const Tile& a) { return a * a; },
      [](const Point& at) { return 2 * (at.g * at.x()); });
}
Tensor floor(const Tensor& x) { return whole_number("floor", x, lang::floor); }
Tensor ceil(const Tensor& x) { return whole_number("ceil", x, lang::ceil); }
Tensor trunc(const Tensor& x) { return whole_number("trunc", x, lang::trunc); }
Tensor round(const Tensor& x) { return whole_number("round", x, lang::round); }

Tensor reciprocal(const Tensor& x) {
  return real(
      "reciprocal", x, [](const Tile& a) { return 1 / a; }, [](const Point& at) { return -at.g * at.y * at.y; });
}
Tensor sqrt(const Tensor& x) {
  return real("sqrt", x, lang::sqrt, [](const Point& at) { return at.g / (2 * at.y); });
}
Tensor rsqrt(const Tensor& x) {
  return real("rsqrt", x, lang::rsqrt, [](const Point& at) { return -0.5 * at.g * at.y * at.y * at.y; });
}
Tensor exp(const Tensor& x) {
  return real("exp", x, lang::exp, [](const Point& at) { return at.g * at.y; });
}
Tensor exp2(const Tensor& x) {
  return real("exp2", x, lang::exp2, [](const Point& at) { return at.g * at.y * ln2; });
}
Tensor expm1(const Tensor& x) {
  return real("expm1", x, lang::expm1, [](const Point& at) { return at.g * exp(at.x()); });
}
Tensor log(const Tensor& x) {
  return real("log", x, lang::log, [](const Point& at) { return at.g / at.x(); });
}
Tensor log2(const Tensor& x) {
  return real("log2", x, lang::log2, [](const Point& at) { return at.g / (at.x() * ln2); });
}
Tensor log10(const Tensor& x) {
  return real(
      "log10", x, [](const Tile& a) { return lang::log(a) * log10e; },
      [](const Point& at) { return at.g * log10e / at.x(); });
}
Tensor log1p(const Tensor& x) {
  return real("log1p", x, lang::log1p, [](const Point& at) { return at.g / (at.x() + 1); });
}
Tensor sin(const Tensor& x) {
  return real("sin", x, lang::sin, [](const Point& at) { return at.g * cos(at.x()); });
}
Tensor cos(const Tensor& x) {
  return real("cos", x, lang::cos, [](const Point& at) { return -at.g * sin(at.x()); });
}
Tensor tan(const Tensor& x) {
  return real(
      "tan", x, [](const Tile& a) { return lang::sin(a) / lang::cos(a); },
      [](const Point& at) { return at.g * (1 + square(at.y)); });
}
Tensor erf(const Tensor& x) {
  static constexpr double flat = 40;  // Beyond this the slope is 0, and that of the square would overflow.
  return real("erf", x, lang::erf,
              [](const Point& at) { return at.g * (2 * inv_sqrtpi) * exp(-square(clip(at.x(), {-flat, flat}))); });
}
Tensor isnan(const Tensor& x) { return test("isnan", x, lang::isnan); }
Tensor isinf(const Tensor& x) { return test("isinf", x, lang::isinf); }
Tensor isfinite(const Tensor& x) { return test("isfinite", x, lang::isfinite); }
Tensor logical_not(const Tensor& x) { return unary("logical_not", Domain::truths, x, lang::operator!); }
Tensor bitwise_invert(const Tensor& x) { return unary("bitwise_invert", Domain::bits, x, lang::operator~); }

Tensor add(const TensorLike& x, const TensorLike& y) {
  return binary("add", Domain::any, x, y, lang::operator+, same_slope);
}
Tensor subtract(const TensorLike& x, const TensorLike& y) {
  return binary("subtract", Domain::numbers, x, y, lang::operator-,
                [](const Point& at) { return at.input == 0 ? at.g : -at.g; });
}
Tensor multiply(const TensorLike& x, const TensorLike& y) {
  return binary("multiply", Domain::any, x, y, lang::operator*, [](const Point& at) { return at.g * at.other(); });
}
Tensor divide(const TensorLike& x, const TensorLike& y) {
  return binary(
      "divide", Domain::floats, x, y, lang::operator/,
      [](const Point& at) { return at.input == 0 ? at.g / at.other() : -at.g * (at.y / at.x()); }, 2);
}
Tensor floor_divide(const TensorLike& x, const TensorLike& y) {
  return binary("floor_divide", Domain::numbers, x, y, lang::floor_divide, no_slope, expensive);
}
Tensor remainder(const TensorLike& x, const TensorLike& y) {
  return binary(
      "remainder", Domain::numbers, x, y, lang::remainder,
      [](const Point& at) { return at.input == 0 ? at.g : -at.g * floor_divide(at.other(), at.x()); }, expensive);
}
Tensor minimum(const TensorLike& x, const TensorLike& y) {
  return binary("minimum", Domain::any, x, y, lang::minimum,
                [](const Point& at) { return where(at.x() > at.other(), 0, shared_if_tied(at)); });
}
Tensor maximum(const TensorLike& x, const TensorLike& y) {
  return binary("maximum", Domain::any, x, y, lang::maximum,
                [](const Point& at) { return where(at.x() < at.other(), 0, shared_if_tied(at)); });
}

Tensor bitwise_and(const TensorLike& x, const TensorLike& y) {
  return binary("bitwise_and", Domain::bits, x, y, lang::operator&);
}
Tensor bitwise_or(const TensorLike& x, const TensorLike& y) {
  return binary("bitwise_or", Domain::bits, x, y, lang::operator|);
}
Tensor bitwise_xor(const TensorLike& x, const TensorLike& y) {
  return binary("bitwise_xor", Domain::bits, x, y, lang::operator^);
}
Tensor bitwise_left_shift(const TensorLike& x, const TensorLike& y) {
  return binary("bitwise_left_shift", Domain::integers, x, y, lang::operator<<);
}
Tensor bitwise_right_shift(const TensorLike& x, const TensorLike& y) {
  return binary("bitwise_right_shift", Domain::integers, x, y, lang::operator>>);
}
Tensor logical_and(const TensorLike& x, const TensorLike& y) {
  return binary("logical_and", Domain::truths, x, y, lang::operator&);
}
Tensor logical_or(const TensorLike& x, const TensorLike& y) {
  return binary("logical_or", Domain::truths, x, y, lang::operator|);
}
Tensor logical_xor(const TensorLike& x, const TensorLike& y) {
  return binary("logical_xor", Domain::truths, x, y, lang::operator^);
}

Tensor pow(const TensorLike& x, const TensorLike& y) {
  // Outside `jit`, Python makes a fraction of two such numbers if the exponent is negative.
  if (is_weak_integer(x) && is_weak_integer(y)) {
    if (y.tensor()) return binary("whole_pow", Domain::numbers, x, y, whole_pow, nullptr, expensive);
    if (x.tensor() && y.scalar()->to<double>() < 0) return pow(x, y.scalar()->to<double>());
  }
  if (y.scalar() == nullptr || y.scalar()->to<double>() != 2)
    return binary("pow", Domain::numbers, x, y, lang::pow, pow_slope, expensive);
  return weak_if(is_weak(x), square(meet("pow", Domain::numbers, {x, y}).front()));
}

Tensor where(const Tensor& condition, const TensorLike& x, const TensorLike& y) {
  require(condition.dtype() == bool_, "where: the condition must be bool, not ", condition.dtype());
  const std::vector<Tensor> choices = meet("where", Domain::any, {x, y});
  return elementwise(
      "where", {condition, choices[0], choices[1]}, choices[0].dtype(),
      {[](const std::vector<Tile>& tiles) { return lang::where(tiles[0], tiles[1], tiles[2]); }},
      [](const Point& at) { return at.input == 1 ? where(at.inputs[0], at.g, 0) : where(at.inputs[0], 0, at.g); });
}

Tensor clip(const Tensor& x, const ClipOptions& options) {
  const Tensor raised =
      options.min ? binary("clip_min", Domain::any, x, *options.min, lang::maximum, clip_min_slope) : x;
  return options.max ? binary("clip_max", Domain::any, raised, *options.max, lang::minimum, clip_max_slope) : raised;
}

}  // namespace tegula
