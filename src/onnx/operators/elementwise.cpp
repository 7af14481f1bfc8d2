// Arithmetic, comparisons, casts and activations.
#include "onnx/operators.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

using Binary = Tensor (*)(const TensorLike&, const TensorLike&);

template <Tensor (*function)(const Tensor&)>
Values unary(Call& call) {
  return {function(call[0])};
}

template <Binary function>
Values binary(Call& call) {
  return {function(call[0], call[1])};
}

Tensor combine(const std::vector<Tensor>& operands, Binary function) {
  Tensor result = operands.front();
  for (std::size_t i = 1; i < operands.size(); ++i) result = function(result, operands[i]);
  return result;
}

template <Binary function>
Values variadic(Call& call) {
  return {combine(call.tensors(), function)};
}

/// A formula of several steps, rounded once.
template <Tensor (*formula)(const Call&, const Tensor&)>
Values activation(Call& call) {
  return {astype(formula(call, wide(call[0])), call[0].dtype())};
}

/// Integers round towards zero.
Values div(Call& call) {
  const Tensor x = call[0], y = call[1];
  return {is_floating(x.dtype()) ? x / y : floor_divide(x - fmod(x, y), y)};
}

Values power(Call& call) {
  const Tensor x = call[0];
  const std::optional<Scalar> exponent = call.known_number(1, x.ndim());
  if (exponent && exponent->to<double>() == 2) return {square(x)};
  if (is_floating(x.dtype()) || is_floating(call[1].dtype())) return {astype(pow(x, call[1]), x.dtype())};
  return {pow(x, astype(call[1], x.dtype()))};
}

Values bit_shift(Call& call) {
  const std::string direction = call.text("direction");
  if (direction != "LEFT" && direction != "RIGHT") refuse("direction=", direction);
  return {direction == "LEFT" ? call[0] << call[1] : call[0] >> call[1]};
}

Values is_inf(Call& call) {
  const Tensor x = call[0];
  return {isinf(x) && where(x < 0, call.flag("detect_negative", true), call.flag("detect_positive", true))};
}

Values clamp(Call& call) {
  ClipOptions bounds;
  if (call.has(1)) bounds.min = reshape(call[1], {});
  if (call.has(2)) bounds.max = reshape(call[2], {});
  return {clip(call[0], bounds)};
}

Values gaussian_unit(Call& call) {
  const std::string approximate = call.text("approximate", "none");
  if (approximate != "none" && approximate != "tanh") refuse("approximate=", approximate);
  return {gelu(call[0], {approximate == "tanh" ? GeluApproximation::tanh : GeluApproximation::none})};
}

Values dropout(Call& call) {
  const bool trains = call.has(2) && call.read_number(2).to<bool>();
  if (trains && (!call.has(1) || call.read_number(1).to<double>() != 0)) refuse("dropping at random, to train,");
  return {call[0], full_like(call[0], true, {.dtype = call.opset() < 10 ? call[0].dtype() : bool_})};
}

Tensor leaky_relu(const Call& call, const Tensor& x) { return where(x < 0, x * call.real("alpha", 0.01), x); }
Tensor thresholded_relu(const Call& call, const Tensor& x) { return where(x > call.real("alpha", 1), x, 0); }
Tensor elu(const Call& call, const Tensor& x) { return where(x < 0, call.real("alpha", 1) * expm1(x), x); }
Tensor celu(const Call& call, const Tensor& x) {
  const double alpha = call.real("alpha", 1);
  return where(x < 0, alpha * expm1(x / alpha), x);
}
Tensor selu(const Call& call, const Tensor& x) {
  return call.real("gamma", 1.0507009873554805) * where(x > 0, x, call.real("alpha", 1.6732632423543772) * expm1(x));
}
Tensor hard_sigmoid(const Call& call, const Tensor& x) {
  return clip(x * call.real("alpha", 0.2) + call.real("beta", 0.5), {0, 1});
}
Tensor hard_swish(const Call& /*call*/, const Tensor& x) { return x * clip(x * (1.0 / 6) + 0.5, {0, 1}); }
Tensor swish(const Call& call, const Tensor& x) { return x * sigmoid(x * call.real("alpha", 1)); }
Tensor mish(const Call& /*call*/, const Tensor& x) { return x * tanh(logaddexp(x, 0)); }
Tensor softsign(const Call& /*call*/, const Tensor& x) { return x / (1 + abs(x)); }
Tensor shrink(const Call& call, const Tensor& x) {
  const double bound = call.real("lambd", 0.5), bias = call.real("bias", 0);
  return where(x < -bound, x + bias, where(x > bound, x - bias, 0));
}

// `saturate` and `round_mode` bear only on the 8-bit floats, which are refused.
constexpr Operator rows[] = {
    {"Abs", unary<abs>},
    {"Acos", unary<acos>},
    {"Acosh", unary<acosh>},
    {"Add", binary<add>},
    {"And", binary<logical_and>},
    {"Asin", unary<asin>},
    {"Asinh", unary<asinh>},
    {"Atan", unary<atan>},
    {"Atanh", unary<atanh>},
    {"BitCast",
     [](Call& call) -> Values {
       const Tensor bits = call[0].dtype() == bool_ ? astype(call[0], uint8) : call[0];
       return {call.dtype("to") == bool_ ? bitcast(bits, uint8) != 0 : bitcast(bits, call.dtype("to"))};
     },
     "to"},
    {"BitShift", bit_shift, "direction"},
    {"BitwiseAnd", binary<bitwise_and>},
    {"BitwiseNot", unary<bitwise_invert>},
    {"BitwiseOr", binary<bitwise_or>},
    {"BitwiseXor", binary<bitwise_xor>},
    {"Cast", [](Call& call) -> Values { return {cast(call, call[0], call.dtype("to"))}; }, "round_mode saturate to"},
    {"CastLike",
     [](Call& call) -> Values {
       // The second input gives only its dtype, so a known number stays known.
       if (call.value(0).dtype() == call.value(1).dtype()) return {call.value(0)};
       return {cast(call, call[0], call.value(1).dtype())};
     },
     "round_mode saturate"},
    {"Ceil", unary<ceil>},
    {"Celu", activation<celu>, "alpha"},
    {"Clip", clamp},
    {"Cos", unary<cos>},
    {"Cosh", unary<cosh>},
    {"Div", div},
    {"Dropout", dropout, "ratio seed", 7},
    {"Elu", activation<elu>, "alpha"},
    {"Equal", binary<equal>},
    {"Erf", [](Call& call) -> Values { return {astype(erf(call[0]), call[0].dtype())}; }},
    {"Exp", unary<exp>},
    {"Floor", unary<floor>},
    {"Gelu", gaussian_unit, "approximate"},
    {"Greater", binary<greater>},
    {"GreaterOrEqual", binary<greater_equal>},
    {"HardSigmoid", activation<hard_sigmoid>, "alpha beta"},
    {"HardSwish", activation<hard_swish>},
    {"Identity", [](Call& call) -> Values { return {call.value(0)}; }},
    {"IsInf", is_inf, "detect_negative detect_positive"},
    {"IsNaN", unary<isnan>},
    {"LeakyRelu", activation<leaky_relu>, "alpha"},
    {"Less", binary<less>},
    {"LessOrEqual", binary<less_equal>},
    {"Log", unary<log>},
    {"Max", variadic<maximum>},
    {"Mean", [](Call& call) -> Values { return {combine(call.tensors(), add) / call.input_count()}; }},
    {"Min", variadic<minimum>},
    {"Mish", activation<mish>},
    {"Mod", [](Call& call) { return call.flag("fmod") ? binary<fmod>(call) : binary<remainder>(call); }, "fmod"},
    {"Mul", binary<multiply>},
    {"Neg", unary<negative>},
    {"Not", unary<logical_not>},
    {"Or", binary<logical_or>},
    {"Pow", power},
    {"PRelu", [](Call& call) -> Values { return {where(call[0] < 0, call[0] * call[1], call[0])}; }, "", 7},
    {"Reciprocal", unary<reciprocal>},
    {"Relu", unary<relu>},
    {"Round", unary<round>},
    {"Selu", activation<selu>, "alpha gamma"},
    {"Shrink", activation<shrink>, "bias lambd"},
    {"Sigmoid", unary<sigmoid>},
    {"Sign", unary<sign>},
    {"Sin", unary<sin>},
    {"Sinh", unary<sinh>},
    {"Softplus", [](Call& call) -> Values { return {logaddexp(call[0], 0)}; }},
    {"Softsign", activation<softsign>},
    {"Sqrt", unary<sqrt>},
    {"Sub", binary<subtract>},
    {"Sum", variadic<add>},
    {"Swish", activation<swish>, "alpha"},
    {"Tan", unary<tan>},
    {"Tanh", unary<tanh>},
    {"ThresholdedRelu", activation<thresholded_relu>, "alpha"},
    {"Where", [](Call& call) -> Values { return {where(call[0], call[1], call[2])}; }},
    {"Xor", binary<logical_xor>},
};

}  // namespace

Family elementwise_operators() { return rows; }

}  // namespace tegula::onnx
