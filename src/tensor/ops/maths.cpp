#include "tegula/ops/maths.h"

#include <numbers>

#include "tegula/ops/elementwise.h"
#include "tensor/ops/elementwise.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;
using lang::Tile;
using std::numbers::ln2;
using std::numbers::pi;

namespace {

using Tiles = std::vector<Tile>;

/// Narrow floats are computed in float32, and rounded once.
Tensor compose(const char* name, const std::vector<TensorLike>& operands, Tile (*function)(const Tiles&), Slope slope,
               Domain domain = Domain::floats) {
  std::vector<Tensor> inputs = meet(name, domain, operands);
  const Dtype dtype = inputs.front().dtype();
  if (is_float8(dtype) && is_weak(operands.front()) != is_weak(operands.back())) {
    inputs = meet_in_float32(name, domain, operands.front(), operands.back());
  }
  const auto compute = [function, dtype](Tiles tiles) {
    for (Tile& tile : tiles) tile = lang::astype(tile, widened(dtype));
    return lang::astype(function(tiles), dtype);
  };
  const bool weak = is_weak(operands.front()) && is_weak(operands.back());
  return weak_if(weak, elementwise(name, inputs, dtype, {compute, graph::expensive}, slope));
}

Tile has_sign_bit(const Tile& x) { return lang::bitcast(x, x.dtype() == float64 ? int64 : int32) < 0; }

Tile with_sign_of(const Tile& x, const Tile& magnitude) { return lang::where(has_sign_bit(x), -magnitude, magnitude); }

/// Of a ratio from 0 to 1. Halving the angle twice leaves a tangent below 0.2, whose series is short.
Tile small_arctangent(Tile ratio) {
  for (int i = 0; i < 2; ++i) ratio = ratio / (1 + lang::sqrt(1 + ratio * ratio));
  const int terms = ratio.dtype() == float64 ? 11 : 5;
  Tile series = lang::astype(0, ratio.dtype());
  for (int term = terms - 1; term >= 0; --term) series = 1.0 / (2 * term + 1) - ratio * ratio * series;
  return 4 * ratio * series;
}

Tile angle(const Tile& y, const Tile& x) {
  const Tile up = lang::abs(y), across = lang::abs(x);
  const Tile low = lang::minimum(up, across), high = lang::maximum(up, across);
  const Tile small = small_arctangent(lang::where(high == 0, 0, lang::where(lang::isinf(low), 1, low / high)));
  const Tile acute = lang::where(up > across, pi / 2 - small, small);
  return with_sign_of(y, lang::where(has_sign_bit(x), pi - acute, acute));
}

/// `sqrt(1 - x²)`, precise near ±1.
Tile other_side(const Tile& x) { return lang::sqrt((1 - x) * (1 + x)); }

/// `exp(x) / 2`, which is finite a little further than `exp(x)`.
Tile half_exp(const Tile& x) {
  // Not a product of two roots and a half, which drivers regroup.
  const Tile is_large = x > 20;
  return lang::exp(lang::where(is_large, x - 1, x)) *
         lang::where(is_large, std::numbers::e / 2, lang::full({}, 0.5, x.dtype()));
}

/// As a product it is precise near ±1, but the derivative of a product would not be near 0.
Tensor one_less_square(const Tensor& x) {
  return unary(
      "one_less_square", Domain::floats, x, [](const Tile& a) { return (1 - a) * (1 + a); },
      [](const Point& at) { return -2 * at.g * at.x(); });
}

/// `1 / sqrt(x² + y²)` without those squares, which leave the dtype's range long before it does. It is 0 at the origin.
Tensor inverse_radius(const TensorLike& x, const TensorLike& y) {
  return compose(
      "inverse_radius", {x, y},
      [](const Tiles& a) {
        const Tile high = lang::maximum(lang::abs(a[0]), lang::abs(a[1]));
        const Tile ratio = lang::minimum(lang::abs(a[0]), lang::abs(a[1])) / high;
        return lang::where(high == 0, 0, lang::rsqrt(1 + ratio * ratio) / high);
      },
      [](const Point& at) { return -at.g * (at.x() * at.y) * at.y * at.y; });
}

/// The derivative of `atan2(y, x)` by `y`, which is `x / (x² + y²)`.
Tensor turning_rate(const Tensor& y, const TensorLike& x) {
  const Tensor inverse = inverse_radius(y, x);
  return x * inverse * inverse;
}

Tensor atan2_slope(const Point& at) { return (at.input == 0 ? at.g : -at.g) * turning_rate(at.x(), at.other()); }

Tensor fmod_slope(const Point& at) {
  if (at.input == 0) return at.g;
  // A plain quotient may round up to the next whole number.
  return -at.g * sign(at.other()) * sign(at.x()) * floor_divide(abs(at.other()), abs(at.x()));
}

/// From here on, 1 vanishes beside a square in any dtype.
constexpr double huge = 1e9;

}  // namespace

Tensor asin(const Tensor& x) {
  return compose(
      "asin", {x}, [](const Tiles& a) { return angle(a[0], other_side(a[0])); },
      [](const Point& at) { return at.g * rsqrt(one_less_square(at.x())); });
}

Tensor acos(const Tensor& x) {
  return compose(
      "acos", {x}, [](const Tiles& a) { return angle(other_side(a[0]), a[0]); },
      [](const Point& at) { return -at.g * rsqrt(one_less_square(at.x())); });
}

Tensor atan(const Tensor& x) {
  return compose(
      "atan", {x}, [](const Tiles& a) { return angle(a[0], lang::astype(1, a[0].dtype())); },
      [](const Point& at) { return at.g * turning_rate(at.x(), 1); });
}

Tensor atan2(const TensorLike& y, const TensorLike& x) {
  return compose("atan2", {y, x}, [](const Tiles& a) { return angle(a[0], a[1]); }, atan2_slope);
}

Tensor sinh(const Tensor& x) {
  return compose(
      "sinh", {x},
      [](const Tiles& a) {
        const Tile size = lang::abs(a[0]);
        const Tile grown = lang::expm1(size);
        return with_sign_of(a[0], lang::where(size > 20, half_exp(size), 0.5 * (grown + grown / (grown + 1))));
      },
      [](const Point& at) { return at.g * cosh(at.x()); });
}

Tensor cosh(const Tensor& x) {
  return compose(
      "cosh", {x}, [](const Tiles& a) { return half_exp(a[0]) + half_exp(-a[0]); },
      [](const Point& at) { return at.g * sinh(at.x()); });
}

Tensor asinh(const Tensor& x) {
  return compose(
      "asinh", {x},
      [](const Tiles& a) {
        const Tile size = lang::abs(a[0]);
        const Tile moderate = lang::log1p(size + size * size / (1 + lang::sqrt(1 + size * size)));
        return with_sign_of(a[0], lang::where(size > huge, lang::log(size) + ln2, moderate));
      },
      [](const Point& at) { return at.g * inverse_radius(at.x(), 1); });
}

Tensor acosh(const Tensor& x) {
  return compose(
      "acosh", {x},
      [](const Tiles& a) {
        const Tile excess = a[0] - 1;
        return lang::where(a[0] > huge, lang::log(a[0]) + ln2,
                           lang::log1p(excess + lang::sqrt(excess) * lang::sqrt(excess + 2)));
      },
      [](const Point& at) { return at.g * rsqrt(abs(at.x()) - 1) * rsqrt(abs(at.x()) + 1); });
}

Tensor atanh(const Tensor& x) {
  return compose(
      "atanh", {x}, [](const Tiles& a) { return 0.5 * (lang::log1p(a[0]) - lang::log1p(-a[0])); },
      [](const Point& at) { return at.g / one_less_square(at.x()); });
}

Tensor logaddexp(const TensorLike& x, const TensorLike& y) {
  return compose(
      "logaddexp", {x, y},
      [](const Tiles& a) {
        const Tile gap = lang::where(a[0] == a[1], 0, lang::abs(a[0] - a[1]));  // Infinities may be equal.
        return lang::maximum(a[0], a[1]) + lang::log1p(lang::exp(-gap));
      },
      [](const Point& at) { return at.g * sigmoid(at.x() - at.other()); });
}

Tensor fmod(const TensorLike& x, const TensorLike& y) {
  const auto truncated = [](const Tiles& a) {
    if (is_floating(a[0].dtype())) return with_sign_of(a[0], lang::remainder(lang::abs(a[0]), lang::abs(a[1])));
    const Tile rest = lang::remainder(a[0], a[1]);
    return lang::where(rest != 0 && (a[0] < 0) != (a[1] < 0), rest - a[1], rest);
  };
  return compose("fmod", {x, y}, truncated, fmod_slope, Domain::numbers);
}

}  // namespace tegula
