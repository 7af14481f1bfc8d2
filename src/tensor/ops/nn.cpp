// These layers are compositions, which fusion makes into one kernel each. Their own derivatives keep only the input
// or the result, where those of the parts would keep every step between.
#include "tegula/ops/nn.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "tegula/ops.h"
#include "tegula/transforms.h"
#include "tensor/ops/column_sums.h"
#include "tensor/ops/elementwise.h"
#include "tensor/ops/reduction.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;
using lang::Tile;

namespace {

const ReduceOptions rows{.axis = -1, .keepdims = true};

void require_rows(const char* name, const Tensor& x) {
  require(is_floating(x.dtype()), name, ": needs floats, not ", x.dtype());
  require(x.ndim() > 0, name, ": needs at least one axis");
}

Tensor wide(const Tensor& x) { return astype(x, widened(x.dtype())); }

/// Of numbers up to 0, for a result of `dtype`. Half precision has no use for the last digits, which take most of the
/// time.
Tensor exponential(const Tensor& x, Dtype dtype) {
  if (!is_half(dtype)) return exp(x);
  const auto compute = [](const std::vector<Tile>& tiles) { return lang::fast_exp2(tiles[0] * std::numbers::log2e); };
  return elementwise("fast_exp", {x}, x.dtype(), {compute, graph::expensive},
                     [](const Point& at) { return at.g * at.y; });
}

/// `finish` gets rows whose largest element is 0 and their exponentials, and `pull_back` the result and its cotangent.
Tensor over_shifted_rows(const char* name, const Tensor& x, int axis,
                         Tensor (*finish)(const Tensor& shifted, const Tensor& weights),
                         Tensor (*pull_back)(const Tensor& y, const Tensor& g)) {
  axis = resolve_axis(name, axis, x.ndim());
  require_rows(name, x);
  if (x.size() == 0) return x;
  const auto forward = [&](const std::vector<Tensor>& inputs) {
    const Tensor values = wide(inputs[0]), shifted = values - max(values, rows);
    return std::vector{astype(finish(shifted, exponential(shifted, x.dtype())), x.dtype())};
  };
  const auto backward = [pull_back](const Backward& call) {
    return std::vector{pull_back(widen_saved(call.results[0]), widen_saved(call.cotangents[0]))};
  };
  return swapaxes(with_vjp(name, {swapaxes(x, axis, -1)}, forward, backward).front(), axis, -1);
}

/// The weight or the bias of a norm.
Tensor along_rows(const char* name, const char* role, const Tensor& parameter, const Tensor& x) {
  require(parameter.shape() == Shape{x.shape(-1)}, name, ": the ", role, " has shape ", parameter.shape(),
          ", but the rows of ", x.shape(), " have length ", x.shape(-1));
  common_device(name, {x, parameter});
  return astype(parameter, widened(x.dtype()));
}

/// `(x - centre) * scale`, which the kernels of a norm's derivative each compute for themselves.
Tensor normalized(const Tensor& x, const Tensor& centre, const Tensor& scale) {
  const auto compute = [](const std::vector<Tile>& tiles) { return (tiles[0] - tiles[1]) * tiles[2]; };
  return elementwise("normalized", {x, centre, scale}, x.dtype(), {compute, graph::never_stored}, [](const Point& at) {
    return at.g * (at.input == 0 ? at.inputs[2] : at.input == 1 ? -at.inputs[2] : at.inputs[0] - at.inputs[1]);
  });
}

/// A norm takes this part of its rows, so that no difference overflows and no inverse of a deviation is subnormal.
constexpr double headroom = 0.25;

Tensor with_headroom(const Tensor& x) {
  const auto compute = [](const std::vector<Tile>& tiles) { return tiles[0] * headroom; };
  return elementwise("headroom", {x}, x.dtype(), {compute, graph::never_stored},
                     [](const Point& at) { return at.g * headroom; });
}

/// `1 / sqrt(mean(x²) + eps)` for each row, whose squares may neither overflow nor lose digits that count beside `eps`.
Tensor find_inverse_rms(const Tensor& x, double eps, bool squares_fit) {
  if (squares_fit || x.size() == 0) return rsqrt(mean(square(x), rows) + eps);
  // Any usual `eps` hides the squares that underflow, which spares a reduction for the largest element.
  if (eps >= 1e-30 && eps <= 1 && x.shape(-1) > 1) {
    const auto [sum, unit] = sum_squares_of_rows(x);
    const auto compute = [unit](const std::vector<Tile>& tiles) {
      const Tile is_scaled = tiles[0] < 0;
      const Tile inverse = lang::rsqrt(lang::abs(tiles[0]) * tiles[1] + lang::where(is_scaled, 0, tiles[2]));
      return lang::where(is_scaled, inverse * unit, inverse);
    };
    const std::vector inputs{sum, constant(1 / static_cast<double>(x.shape(-1)), x.dtype()), constant(eps, x.dtype())};
    return elementwise("inverse_rms", inputs, x.dtype(), {compute, graph::expensive});
  }
  const int widest = x.dtype() == float64 ? 1000 : 106;  // An exponent that leaves 20 bits above the subnormals.
  const double least = std::max(std::sqrt(std::abs(eps)), std::ldexp(1.0, -widest));
  const Tensor unit = reciprocal(clip(max(abs(x), rows), {least, std::ldexp(1.0, widest)}));
  return rsqrt(mean(square(x * unit), rows) + eps * unit * unit) * unit;
}

Tensor inverse_rms(const Tensor& x, double eps, bool squares_fit) {
  const auto forward = [=](const std::vector<Tensor>& inputs) {
    return std::vector{find_inverse_rms(inputs[0], eps, squares_fit)};
  };
  const auto backward = [](const Backward& call) {
    const Tensor &values = call.inputs[0], &y = call.results[0];
    return std::vector{call.cotangents[0] * y * y / -values.shape(-1) * (values * y)};
  };
  return with_vjp("inverse_rms", {x}, forward, backward).front();
}

/// Its inputs are x, and those of the weight and the bias that it has.
struct Norm {
  bool centres = false;
  bool has_weight = false;
  bool has_bias = false;
  double eps = 0;
  Dtype dtype = float32;  ///< Of x.

  /// Whether the dtype that x is computed in holds any sum of its squares.
  bool squares_fit() const { return dtype == float16; }
  Tensor average(const Tensor& x) const { return squares_fit() ? mean(x, rows) : mean_of_rows(x); }
  Tensor scale_of(const Tensor& x) const {
    return inverse_rms(x, squares_fit() ? eps : eps * headroom * headroom, squares_fit());
  }

  /// Rows with headroom, and moved near zero, where their mean keeps its digits. Their first element costs no
  /// reduction, but may lie √n deviations from the mean, which costs digits too. So rows longer than `longest` are
  /// moved by a first mean, unless they had no such digits in half precision.
  Tensor prepared(const Tensor& wide_rows, std::int64_t longest) const {
    Tensor x = squares_fit() ? wide_rows : with_headroom(wide_rows);
    if (!centres) return x;
    const Tensor fixed = stop_gradient(x);
    const Tensor first = slice(fixed, -1, {0, 1});
    return shift(x, x.shape(-1) > longest && !is_half(dtype) ? first + average(shift(fixed, first)) : first);
  }

  std::vector<Tensor> forward(const std::vector<Tensor>& inputs) const {
    Tensor y = prepared(wide(inputs[0]), 512);
    if (centres) y = y - average(y);
    y = y * scale_of(y);
    if (has_weight) y = y * inputs[1];
    return {astype(has_bias ? y + inputs.back() : y, inputs[0].dtype())};
  }

  std::vector<Tensor> backward(const Backward& call) const {
    // Here the error of a mean counts for less.
    const Tensor x = prepared(widen_saved(call.inputs[0]), 1024);
    const Tensor g = widen_saved(call.cotangents[0]);
    const Tensor centre = centres ? average(x) : zeros_as(x, {});
    const Tensor scale = scale_of(centres ? x - centre : x);
    const Tensor unit = normalized(x, centre, scale);
    const Tensor pulled = has_weight ? g * call.inputs[1] : g;
    const Tensor across = pulled - unit * mean(pulled * unit, rows);
    const Tensor of_prepared = (centres ? across - mean(pulled, rows) : across) * scale;
    std::vector terms{squares_fit() ? of_prepared : of_prepared * headroom};
    if (has_weight && call.wanted[1]) terms.push_back(g * unit);
    if (has_bias && call.wanted.back()) terms.push_back(g);

    std::vector<Tensor> cotangents = with_column_sums(terms);
    if (has_weight && !call.wanted[1]) cotangents.emplace(cotangents.begin() + 1);
    cotangents.resize(call.inputs.size());
    return cotangents;
  }
};

Tensor normalize(const char* name, bool centres, const Tensor& x, const LayerNormOptions& options) {
  require_rows(name, x);
  std::vector inputs{x};
  if (options.weight) inputs.push_back(along_rows(name, "weight", *options.weight, x));
  if (options.bias) inputs.push_back(along_rows(name, "bias", *options.bias, x));
  const Norm norm{centres, options.weight.has_value(), options.bias.has_value(), options.eps, x.dtype()};
  return with_vjp(name, inputs, std::bind_front(&Norm::forward, norm), std::bind_front(&Norm::backward, norm)).front();
}

/// Of positions and frequencies, in the dtype of the table.
Tensor angles(const Point& at) { return astype(at.inputs[0], at.y.dtype()) * astype(at.inputs[1], at.y.dtype()); }
Tensor cosine_slope(const Point& at) { return -at.g * at.other() * sin(angles(at)); }
Tensor sine_slope(const Point& at) { return at.g * at.other() * cos(angles(at)); }

/// The inputs are an element, its partner, the cosine, the sine, and the element's side of the pair.
Tensor turn_slope(const Point& at) {
  const Tensor product = at.g * at.inputs[at.input ^ 2];
  return at.input % 2 == 0 ? product : where(at.inputs[4] == 0, -product, product);
}

/// The cosine or the sine of each angle. All the layers of a model share them.
Tensor rope_table(const char* name, Tile (*function)(const Tile&), Slope slope, const Tensor& positions,
                  const Tensor& frequencies, Dtype dtype) {
  const auto compute = [=](const std::vector<Tile>& tiles) {
    return function(lang::astype(tiles[0], dtype) * lang::astype(tiles[1], dtype));
  };
  return elementwise(name, {expand_dims(positions, -1), frequencies}, dtype, {compute, graph::expensive}, slope);
}

}  // namespace

Tensor softmax(const Tensor& x, int axis) {
  const auto finish = [](const Tensor&, const Tensor& weights) { return weights * reciprocal(sum(weights, rows)); };
  const auto pull_back = [](const Tensor& y, const Tensor& g) { return y * (g - sum(g * y, rows)); };
  return over_shifted_rows("softmax", x, axis, finish, pull_back);
}

Tensor log_softmax(const Tensor& x, int axis) {
  const auto finish = [](const Tensor& shifted, const Tensor& weights) { return shifted - log(sum(weights, rows)); };
  const auto pull_back = [](const Tensor& y, const Tensor& g) { return g - exp(y) * sum(g, rows); };
  return over_shifted_rows("log_softmax", x, axis, finish, pull_back);
}

Tensor rms_norm(const Tensor& x, const RmsNormOptions& options) {
  return normalize("rms_norm", false, x, {.weight = options.weight, .eps = options.eps});
}

Tensor layer_norm(const Tensor& x, const LayerNormOptions& options) {
  return normalize("layer_norm", true, x, options);
}

Tensor rope(const Tensor& x, const Tensor& positions, const Tensor& inverse_frequencies, const RopeOptions& options) {
  const Dtype dtype = x.dtype();
  require(is_floating(dtype), "rope: needs floats, not ", dtype);
  require(x.ndim() > 0 && x.shape(-1) % 2 == 0, "rope: the last axis of shape ", x.shape(), " is not even");
  const std::int64_t half = x.shape(-1) / 2;
  require(inverse_frequencies.shape() == Shape{half}, "rope: a last axis of ", x.shape(-1), " needs ", half,
          " inverse frequencies, not shape ", inverse_frequencies.shape());
  common_device("rope", {x, positions, inverse_frequencies});
  const Shape leading(x.shape().begin(), x.shape().end() - 1);
  broadcast("rope: the positions", positions, leading);

  // The two sides of a pair get an axis of their own, so that reversing it gives each element's partner.
  const auto in_pairs = [&](const Tensor& array, Shape shape, std::int64_t sides, std::int64_t pairs) {
    shape.insert(shape.end(), {options.interleaved ? pairs : sides, options.interleaved ? sides : pairs});
    return view(array, Layout::row_major(shape));
  };
  const auto table = [&](const char* name, Tile (*function)(const Tile&), Slope slope) {
    const Tensor values = rope_table(name, function, slope, positions, inverse_frequencies, widened(dtype));
    return in_pairs(values, positions.shape(), 1, half);
  };
  const Tensor own = in_pairs(x, leading, 2, half);
  const Tensor partner = flip(own, options.interleaved ? -1 : -2);
  const Tensor side = in_pairs(tensor::positions({2}), {}, 2, 1);
  const auto turn = [dtype](const std::vector<Tile>& tiles) {
    const Tile across = lang::astype(tiles[1], widened(dtype)) * tiles[3];
    return lang::astype(lang::astype(tiles[0], widened(dtype)) * tiles[2] + lang::where(tiles[4] == 0, -across, across),
                        dtype);
  };
  const std::vector inputs{own, partner, table("rope_cos", lang::cos, cosine_slope),
                           table("rope_sin", lang::sin, sine_slope), side};
  return reshape(elementwise("rope", inputs, dtype, {turn, graph::expensive}, turn_slope), x.shape());
}

}  // namespace tegula
