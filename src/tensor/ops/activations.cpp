// The activation functions of neural networks, in forms that fit the epilogue of a product.
#include <initializer_list>
#include <numbers>
#include <span>

#include "lang/decay.h"
#include "tegula/lang_library.h"
#include "tegula/ops/elementwise.h"
#include "tensor/ops/elementwise.h"

namespace tegula {

using namespace tensor;
using namespace std::numbers;
using graph::expensive;
using lang::Tile;

namespace {

/// (1 + tanh(u)) / 2 is the logistic function of 2u, which for GELU is `gelu_scale * x * (1 + gelu_cubic * x²)`.
constexpr double gelu_scale = 2 * sqrt2 * inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;

/// From `x`, since a result that has rounded to 1 no longer tells the slope.
Tensor sigmoid_derivative(const Tensor& x) {
  const Unary density = [](const Tile& a) {
    const Tile small = lang::decay(-lang::abs(a));
    const Tile divisor = (1 + small) * (1 + small);
    return small * lang::rsqrt(divisor * divisor);
  };
  return real("sigmoid_derivative", x, density, [](const Point& at) { return -at.g * at.y * tanh(0.5 * at.x()); });
}

Tensor silu_slope(const Point& at) { return at.g * (sigmoid(at.x()) + at.x() * sigmoid_derivative(at.x())); }

/// Beyond this the derivatives of GELU are constant in any dtype, and powers of `x` would only overflow.
constexpr double gelu_flat = 40;

/// The polynomial without a constant term whose other `terms` are given from the highest down.
Tile polynomial(const Tile& x, std::initializer_list<double> terms) {
  Tile sum = lang::astype(*terms.begin(), x.dtype());
  for (const double term : std::span(terms).subspan(1)) sum = lang::fma(sum, x, term);
  return sum * x;
}

/// GELU from the normal distribution's `tail` beyond `|x|`, which keeps the digits that `1 + erf` loses on the left.
Tile gelu_by_tail(const Tile& x, const Tile& tail) { return x * lang::where(x < 0, tail, 1 - tail); }

// These two take half the instructions of `erf`. Each polynomial is a minimax fit of the tail's logarithm.

/// To a relative 1e-5 up to 4, and 1e-4 as far as float16 reaches.
Tile gelu_of_float16(const Tile& x) {
  const Tile exponent = polynomial(
      lang::abs(x), {-1.3093026e-6, 5.2840034e-5, -8.7408993e-4, 8.3301722e-3, -0.053675561, -0.45868228, -1.1511849});
  return gelu_by_tail(x, lang::fast_exp2(exponent - 1));
}

/// To a relative 3e-4 up to 3, and 3e-3 as far as bfloat16 reaches.
Tile gelu_of_bfloat16(const Tile& x) {
  const Tile exponent = polynomial(
      lang::abs(x), {-4.7659055e-7, 2.4715713e-5, -5.360484e-4, 6.4336201e-3, -0.048488456, -0.46504791, -1.1486172});
  return gelu_by_tail(x, lang::fast_exp2(exponent - 1));
}

/// `1 / (1 + slope * size)`, in which the tail over `exp(-x² / 2)` is nearly a polynomial, as in Abramowitz and
/// Stegun's 7.1.26. A GPU avoids the division, as in `logistic`.
Tile tail_variable(const Tile& size, double slope) {
  const Tile divisor = lang::fma(size, slope, 1);
  return lang::target().has_threads() ? lang::rsqrt(divisor * divisor) : 1 / divisor;
}

/// The polynomial is a minimax fit of minus that ratio, to a relative 1e-7 near 0. Far out, the exponent's roundings
/// cost up to 8e-6.
Tile gelu_of_float32(const Tile& x) {
  const Tile size = lang::abs(lang::minimum(x, gelu_flat));
  const Tile series = polynomial(tail_variable(size, 0.23), {0.0757264851, -0.276688611, 0.248819651, -0.266696933,
                                                             0.0078963432, -0.108358547, -0.0887648335, -0.0919335398});
  return lang::fma(series * size, lang::fast_exp2(size * size * (-0.5 * log2e)), lang::maximum(x, 0));
}

/// The normal density at 0.
constexpr double peak = inv_sqrtpi / sqrt2;

/// The normal distribution function for float64. On the far left it is Laplace's continued fraction.
Tile normal_distribution(const Tile& x) {
  Tile fraction = -x;
  for (int depth = 32; depth > 0; --depth) fraction = depth / fraction - x;
  return lang::where(x < -3.5, peak * lang::exp(-0.5 * x * x) / fraction, 0.5 + 0.5 * lang::erf(x * (1 / sqrt2)));
}

Unary exact_gelu(Dtype dtype) {
  if (dtype == float64) return [](const Tile& x) { return x * normal_distribution(x); };
  return dtype == float16 ? gelu_of_float16 : dtype == bfloat16 ? gelu_of_bfloat16 : gelu_of_float32;
}

/// The normal distribution function, plus x times its density.
Tile gelu_derivative(const Tile& x) {
  if (x.dtype() == float64) return normal_distribution(x) + peak * x * lang::exp(-0.5 * x * x);
  // `erf` beside `exp` makes a product's epilogue spill. This minimax fit of the tail needs only the one exponential,
  // and gives the derivative to a relative 1e-6 far out on the left.
  const Tile size = lang::abs(x);
  const Tile series = polynomial(tail_variable(size, 0.295),
                                 {-0.0855325134, 0.257274968, -0.0622779686, 0.165754968, 0.106200122, 0.11858018});
  const Tile on_the_left = (series - peak * size) * lang::exp(-0.5 * x * x);
  return lang::where(x < 0, on_the_left, 1 - on_the_left);
}

Tensor gelu_curvature(const Point& at) {
  const Tensor squared = square(clip(at.x(), {-gelu_flat, gelu_flat}));
  return peak * exp(-0.5 * squared) * (2 - squared) * at.g;
}

Tensor gelu_slope(const Point& at) { return real("gelu_derivative", at.x(), gelu_derivative, gelu_curvature) * at.g; }

/// In this order it fits the registers of a product's epilogue.
Tile gelu_tanh_derivative(const Tile& given) {
  const Tile x = lang::minimum(lang::maximum(given, -gelu_flat), gelu_flat);
  const auto cubic = [&](double factor) { return (x * x * (factor * gelu_scale) + gelu_scale) * x; };
  const Tile gate = lang::sigmoid(cubic(gelu_cubic));
  return gate * (1 + (1 - gate) * cubic(3 * gelu_cubic));
}

Tensor gelu_tanh_curvature(const Point& at) {
  const Tensor x = clip(at.x(), {-gelu_flat, gelu_flat});
  const auto quadratic = [&](double factor) { return gelu_scale * (1 + factor * gelu_cubic * square(x)); };
  const Tensor inner = x * quadratic(1);
  return sigmoid_derivative(inner) * (2 * quadratic(6) - x * square(quadratic(3)) * tanh(0.5 * inner)) * at.g;
}

Tensor gelu_tanh_slope(const Point& at) {
  return real("gelu_tanh_derivative", at.x(), gelu_tanh_derivative, gelu_tanh_curvature) * at.g;
}

}  // namespace

Tensor sigmoid(const Tensor& x) {
  return real("sigmoid", x, lang::sigmoid, [](const Point& at) { return at.g * sigmoid_derivative(at.x()); });
}
Tensor tanh(const Tensor& x) {
  return real("tanh", x, lang::tanh, [](const Point& at) { return at.g * (4 * sigmoid_derivative(2 * at.x())); });
}
Tensor silu(const Tensor& x) {
  return real("silu", x, [](const Tile& a) { return a * lang::sigmoid(a); }, silu_slope);
}

Tensor gelu(const Tensor& x, const GeluOptions& options) {
  if (options.approximate == GeluApproximation::none) return real("gelu", x, exact_gelu(x.dtype()), gelu_slope);
  return real(
      "gelu_tanh", x, [](const Tile& a) { return a * lang::sigmoid(a * (1 + gelu_cubic * a * a) * gelu_scale); },
      gelu_tanh_slope);
}

Tensor relu(const Tensor& x) {
  return unary(
      "relu", Domain::numbers, x, [](const Tile& a) { return lang::maximum(a, 0); },
      [](const Point& at) { return where(at.y <= 0, 0, at.g); });
}

}  // namespace tegula
