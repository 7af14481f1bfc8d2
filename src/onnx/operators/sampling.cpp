// Resize and GridSample. Resize works an axis at a time, from tables that follow from the shapes alone.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/operators.h"
#include "tegula/ops.h"
#include "tensor/ops/resampling.h"

namespace tegula::onnx {
namespace {

struct Stretch {
  int axis = 0;
  std::int64_t from = 0, to = 0;
  double scale = 1;
  bool follows_size = false;  ///< Whether `scale` is `to / from`.
  double region_start = 0, region_end = 1;
};

std::string transformation(const Call& call) { return call.text("coordinate_transformation_mode", "half_pixel"); }

/// Where in the input an element of the result lies.
template <class Real>
Real source_of(const std::string& mode, const Stretch& stretch, std::int64_t index) {
  constexpr Real half = 0.5;
  const auto from = static_cast<Real>(stretch.from), to = static_cast<Real>(stretch.to);
  const auto position = static_cast<Real>(index), scale = static_cast<Real>(stretch.scale);
  const Real centred = (position + half) / scale - half;
  if (mode == "half_pixel") return centred;
  if (mode == "half_pixel_symmetric") {
    const auto offset = static_cast<double>(from / 2 * (1 - to / (scale * from)));
    return static_cast<Real>(offset + static_cast<double>(position + half) / static_cast<double>(scale) - 0.5);
  }
  if (mode == "pytorch_half_pixel") return to > 1 ? centred : 0;
  if (mode == "tf_half_pixel_for_nn") return (position + half) / scale;
  if (mode == "asymmetric") return position / scale;
  if (mode == "align_corners") return to > 1 ? position * (from - 1) / (to - 1) : 0;
  if (mode != "tf_crop_and_resize") refuse("coordinate_transformation_mode=", mode);
  const auto start = static_cast<Real>(stretch.region_start), end = static_cast<Real>(stretch.region_end);
  return to > 1 ? start * (from - 1) + position * (end - start) * (from - 1) / (to - 1)
                : half * (start + end) * (from - 1);
}

/// Exporters and runtimes choose elements in float32, the type of the scales: 1 / float(1 / 3) is 3 only there.
float rounded_source_of(const std::string& mode, const std::string& rounding, const Stretch& stretch,
                        std::int64_t index) {
  if (mode != "asymmetric" || rounding != "floor" || !stretch.follows_size)
    return source_of<float>(mode, stretch, index);
  // PyTorch's "nearest" with a size. A division by the scale would at times round to another element.
  return static_cast<float>(index) * (static_cast<float>(stretch.from) / static_cast<float>(stretch.to));
}

double nearest(const std::string& mode, double source) {
  if (mode == "round_prefer_floor") return std::ceil(source - 0.5);
  if (mode == "round_prefer_ceil") return std::floor(source + 0.5);
  if (mode != "floor" && mode != "ceil") refuse("nearest_mode=", mode);
  return mode == "floor" ? std::floor(source) : std::ceil(source);
}

tensor::ResamplingFilter filter_of(const Call& call, const Stretch& stretch) {
  const std::string mode = call.text("mode");
  if (mode != "linear" && mode != "cubic") refuse("mode=", mode);
  return {mode == "cubic", call.real("cubic_coeff_a", -0.75), call.flag("antialias") ? std::min(stretch.scale, 1.0) : 1,
          call.flag("exclude_outside")};
}

std::vector<Stretch> stretches(Call& call) {
  const Shape shape = call.value(0).shape();
  Integers every(shape.size());
  std::iota(every.begin(), every.end(), 0);
  const std::vector<int> axes = resolve_axes(call.integers("axes", every), std::ssize(shape));
  const bool has_sizes = call.has(3) && call.value(3).size() > 0;
  const std::vector<double> given = call.read_reals(has_sizes ? 3 : 2);
  const bool crops = transformation(call) == "tf_crop_and_resize";
  const std::vector<double> region = crops ? call.read_reals(1) : std::vector<double>(2 * axes.size());
  require(given.size() == axes.size() && region.size() == 2 * axes.size(), "it needs a scale or a size for each of ",
          axes.size(), " axes, and two bounds to crop them");

  std::vector<Stretch> all;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto from = static_cast<double>(shape[axes[i]]);
    const double scale = !has_sizes ? given[i] : from == given[i] ? 1 : given[i] / from;
    all.push_back({axes[i], shape[axes[i]], 0, scale, has_sizes, region[i], region[i + axes.size()]});
  }
  const std::string policy = has_sizes ? call.text("keep_aspect_ratio_policy", "stretch") : "stretch";
  if (policy != "stretch" && !all.empty()) {
    if (policy != "not_larger" && policy != "not_smaller") refuse("keep_aspect_ratio_policy=", policy);
    const auto [least, most] = std::ranges::minmax(all, {}, &Stretch::scale);
    for (Stretch& stretch : all) {
      stretch.scale = policy == "not_larger" ? least.scale : most.scale;
      stretch.follows_size = false;
    }
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    Stretch& stretch = all[i];
    const float scaled = static_cast<float>(stretch.scale) * static_cast<float>(stretch.from);
    const double length = stretch.follows_size ? given[i] : has_sizes ? std::round(scaled) : scaled;
    require(std::isfinite(stretch.scale) && stretch.scale >= 0 && length >= 0 && length <= tensor::max_resampled_extent,
            "cannot scale axis ", stretch.axis, " of ", shape, " by ", stretch.scale);
    stretch.to = static_cast<std::int64_t>(length);
  }
  return all;
}

Values resize(Call& call) {
  const std::vector<Stretch> all = stretches(call);
  const std::string mode = transformation(call), rounding = call.text("nearest_mode", "round_prefer_floor");
  const Dtype dtype = call.value(0).dtype();
  Tensor x = call[0];
  const bool crops = mode == "tf_crop_and_resize", picks = call.text("mode", "nearest") == "nearest";
  // As in ONNX Runtime, a scale that changes no extent moves nothing.
  if (!crops && std::ranges::all_of(all, [](const Stretch& stretch) { return stretch.to == stretch.from; })) return {x};
  std::optional<Tensor> outside;
  for (const Stretch& stretch : all) {
    std::vector<double> sources;
    std::vector<bool> beyond;
    bool moves = stretch.to != stretch.from;
    for (std::int64_t i = 0; i < stretch.to; ++i) {
      const auto rounded = static_cast<double>(rounded_source_of(mode, rounding, stretch, i));
      const double source = sources.emplace_back(picks ? rounded : source_of<double>(mode, stretch, i));
      beyond.push_back(rounded < 0 || rounded > static_cast<double>(stretch.from - 1));
      moves = moves || std::abs(source - static_cast<double>(i)) > 1e-9;
    }
    if (!moves || (stretch.scale == 1 && !crops)) continue;
    if (crops) {
      const Tensor own = along(asarray(beyond, {stretch.to}, {.device = x.device()}), stretch.axis, x.ndim());
      outside = outside ? *outside || own : own;
    }
    if (picks || stretch.to == 0) {
      for (double& source : sources) source = nearest(rounding, source);
      x = tensor::take_clamped(x, stretch.axis, sources, {stretch.to});
    } else {
      if (!is_floating(dtype)) refuse("interpolating ", dtype);
      x = tensor::resample(x, stretch.axis, sources, filter_of(call, stretch));
    }
  }
  return {astype(outside ? where(*outside, call.real("extrapolation_value", 0), x) : x, dtype)};
}

/// An element that a sample draws on: its position, or -1 for a zero beyond the edge, and its weight.
struct Tap {
  Tensor position, weight;
};

/// Along one axis, for coordinates that run from -1 to 1.
std::vector<Tap> grid_taps(const Call& call, const Tensor& coordinates, std::int64_t extent) {
  const std::string mode = call.text("mode", "linear"), padding = call.text("padding_mode", "zeros");
  if (padding != "zeros" && padding != "border" && padding != "reflection") refuse("padding_mode=", padding);
  const auto last = static_cast<double>(extent - 1);
  const double edge = call.flag("align_corners") ? 0 : -0.5, width = last - 2 * edge;
  const auto brought_inside = [&](Tensor at) {
    if (padding == "reflection" && width > 0) at = edge + width - abs(remainder(at - edge, 2 * width) - width);
    return padding == "zeros" ? at : clip(at, {0, last});
  };
  const auto tap = [&](const Tensor& at, const Tensor& weight) {
    return Tap{astype(where(at >= 0 && at <= last, at, -1), int64), weight};
  };

  const Tensor source = (coordinates + 1) * (width / 2) + edge;
  if (mode == "nearest") return {tap(round(brought_inside(source)), ones_like(source))};
  if (mode == "linear" || mode == "bilinear") {
    const Tensor at = brought_inside(source), low = floor(at);
    return {tap(low, 1 - (at - low)), tap(low + 1, at - low)};
  }
  if (mode != "cubic" && mode != "bicubic") refuse("mode=", mode);
  std::vector<Tap> taps;
  for (const int step : {-1, 0, 1, 2}) {
    const Tensor at = floor(source) + step;
    taps.push_back(tap(brought_inside(at), tensor::cubic_weight(abs(at - source), step == 0 || step == 1, -0.75)));
  }
  return taps;
}

Values grid_sample(Call& call) {
  const Tensor x = call[0], grid = wide(call[1]);
  require_rank(x, 3, 5);
  const int rank = x.ndim() - 2;
  require(grid.ndim() == x.ndim() && grid.shape(-1) == rank, "a grid of ", grid.shape(), " does not suit ", x.shape());
  Shape shape(grid.shape().begin(), grid.shape().end() - 1);
  const Tensor points = reshape(grid, {shape[0], 1, extent_of(shape, 1, rank + 1), rank});

  // The last axis gathers every combination of the axes' taps. A grid names the last axis of `x` first.
  const Shape lone{shape[0], 1, points.shape(2), 1};
  Tap all{zeros(lone, {int64, x.device()}), ones(lone, {grid.dtype(), x.device()})};
  for (int axis = 2; axis < x.ndim(); ++axis) {
    const int column = x.ndim() - 1 - axis;
    std::vector<Tensor> positions, weights;
    for (const auto& [position, weight] : grid_taps(call, slice(points, 3, {column, column + 1}), x.shape(axis))) {
      positions.push_back(where(position < 0 || all.position < 0, -1, all.position * x.shape(axis) + position));
      weights.push_back(all.weight * weight);
    }
    all = {concat(positions, 3), concat(weights, 3)};
  }
  const Tensor table = reshape(x, {x.shape(0), x.shape(1), 1, extent_of(x.shape(), 2, x.ndim())});
  const Tensor taps = take_along_axis(table, all.position, {.mode = IndexMode::drop});
  shape.insert(shape.begin() + 1, x.shape(1));
  return {reshape(astype(taps.shape(3) == 1 ? taps : sum(taps * all.weight, {.axis = 3}), x.dtype()), shape)};
}

constexpr Operator rows[] = {
    {"GridSample", grid_sample, "align_corners mode padding_mode"},
    {"Resize", resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     11},
};

}  // namespace

Family sampling_operators() { return rows; }

}  // namespace tegula::onnx
