// The activation functions of neural networks, in forms that fit the epilogue of a product.
#include <numbers>

#include "tegula/ops/elementwise.h"
#include "tensor/elementwise.h"

namespace tegula {

using namespace tensor;
using namespace std::numbers;
using graph::dear;
using lang::Tile;

namespace {

/// Never overflows, and keeps its precision far out on the left.
Tile logistic(const Tile& x) {
  const Tile small = lang::exp(-lang::abs(x));
  // An exact division branches on a GPU, which makes a product's epilogue spill. From 1 to 2, this is as good.
  const Tile divisor = 1 + small;
  return lang::where(x < 0, small, 1) * lang::rsqrt(divisor * divisor);
}

/// (1 + tanh(u)) / 2 is the logistic function of 2u, which for GELU is `gelu_scale * x * (1 + gelu_cubic * x²)`.
constexpr double gelu_scale = 2 * sqrt2 * inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;

Tensor silu_slope(const Point& at) {
  const Tensor gate = sigmoid(at.x());
  return at.g * gate * (1 + at.x() * (1 - gate));
}

/// Takes half the instructions of `erf`. The polynomial is a minimax fit of the logarithm of the normal distribution's
/// tail, which it gives to a relative 1e-5 up to 4, and 1e-4 as far as float16 reaches.
Tile gelu_of_half(const Tile& x) {
  const Tile size = lang::abs(x);
  Tile exponent = size * -1.3093026e-6;
  for (const double term : {5.2840034e-5, -8.7408993e-4, 8.3301722e-3, -0.053675561, -0.45868228, -1.1511849}) {
    exponent = (exponent + term) * size;
  }
  const Tile tail = lang::fast_exp2(exponent - 1);
  return x * lang::where(x < 0, tail, 1 - tail);
}

/// The normal density at 0.
constexpr double peak = inv_sqrtpi / sqrt2;

/// The normal distribution function, plus x times its density.
Tile gelu_derivative(const std::vector<Tile>& tiles) {
  const Tile& x = tiles[0];
  if (x.dtype() == float64) return 0.5 + 0.5 * lang::erf(x * (1 / sqrt2)) + peak * x * lang::exp(-0.5 * x * x);
  // `erf` beside `exp` makes a product's epilogue spill. Abramowitz and Stegun's 7.1.26 needs only the one exponential,
  // and is within 1.5e-7.
  const Tile size = lang::abs(x);
  const Tile divisor = 1 + size * (0.3275911 / sqrt2);
  const Tile t = lang::rsqrt(divisor * divisor);
  Tile series = t * (1.061405429 / 2);
  for (const double term : {-1.453152027, 1.421413741, -0.284496736, 0.254829592}) series = (series + term / 2) * t;
  const Tile on_the_left = (series - peak * size) * lang::exp(-0.5 * x * x);
  return lang::where(x < 0, on_the_left, 1 - on_the_left);
}

Tensor gelu_slope(const Point& at) {
  const auto curvature = [](const Point& again) {
    const Tensor squared = square(again.x());
    return peak * exp(-0.5 * squared) * (2 - squared) * again.g;
  };
  return elementwise("gelu_derivative", {at.x()}, at.x().dtype(), {gelu_derivative, dear}, curvature) * at.g;
}

/// In this order it fits the registers of a product's epilogue.
Tensor gelu_tanh_slope(const Point& at) {
  const Tensor squared = square(at.x());
  const auto cubic = [&](double factor) { return (squared * (factor * gelu_scale) + gelu_scale) * at.x(); };
  const Tensor gate = sigmoid(cubic(gelu_cubic));
  return gate * (1 + (1 - gate) * cubic(3 * gelu_cubic)) * at.g;
}

}  // namespace

Tensor sigmoid(const Tensor& x) {
  return real("sigmoid", x, logistic, [](const Point& at) { return at.g * at.y * (1 - at.y); });
}
Tensor silu(const Tensor& x) {
  return real("silu", x, [](const Tile& a) { return a * logistic(a); }, silu_slope);
}

Tensor gelu(const Tensor& x, const GeluOptions& options) {
  if (options.approximate == GeluApproximation::none) {
    const Unary by_erf = [](const Tile& a) { return a * (0.5 + 0.5 * lang::erf(a * (1 / sqrt2))); };
    return real("gelu", x, is_half(x.dtype()) ? gelu_of_half : by_erf, gelu_slope);
  }
  return real(
      "gelu_tanh", x, [](const Tile& a) { return a * logistic(a * (1 + gelu_cubic * a * a) * gelu_scale); },
      gelu_tanh_slope);
}

Tensor relu(const Tensor& x) {
  return unary(
      "relu", Domain::numbers, x, [](const Tile& a) { return lang::maximum(a, 0); },
      [](const Point& at) { return where(at.y <= 0, 0, at.g); });
}

}  // namespace tegula
