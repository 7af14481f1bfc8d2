#include "tensor/ops/resampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/bits.h"
#include "core/extent.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;

namespace {

void require_extents(const char* name, const Tensor& x, int axis, double extent) {
  require(x.shape(axis) > 0 && extent >= 1 && extent <= max_resampled_extent, name, ": cannot resize axis ", axis,
          " of ", x.shape(), " to ", extent);
}

/// A view, whose derivative is a sum and no scatter.
Tensor repeat_each(const Tensor& x, int axis, std::int64_t count) {
  Shape repeated = x.shape(), merged = x.shape();
  repeated.insert(repeated.begin() + axis + 1, count);
  merged[axis] *= count;
  return reshape(broadcast_to(expand_dims(x, axis + 1), repeated), merged);
}

/// `step` is the distance in `x` between neighbours of the result. PyTorch chooses elements in float32.
Tensor pick_nearest(const Tensor& x, int axis, std::int64_t extent, double step, double offset) {
  const std::int64_t count = extent / x.shape(axis);
  bool repeats = count * x.shape(axis) == extent;
  std::vector<double> positions;
  for (std::int64_t i = 0; i < extent; ++i) {
    const auto source =
        static_cast<float>((static_cast<double>(i) + offset) * static_cast<double>(static_cast<float>(step)));
    positions.push_back(static_cast<double>(std::floor(source)));
    repeats = repeats && static_cast<std::int64_t>(source) == i / count;
  }
  return repeats ? repeat_each(x, axis, count) : take_clamped(x, axis, positions, {extent});
}

Tensor blend(const Tensor& x, int axis, std::int64_t extent, double step, const InterpolateOptions& options) {
  if (options.align_corners) {
    step = extent > 1 ? static_cast<double>(x.shape(axis) - 1) / static_cast<double>(extent - 1) : 0;
  }
  if (step == 1 && extent == x.shape(axis)) return x;
  const double offset = options.align_corners && !options.antialias ? 0 : 0.5;
  std::vector<double> sources(extent);
  for (std::int64_t i = 0; i < extent; ++i) sources[i] = (static_cast<double>(i) + offset) * step - offset;
  const bool is_cubic = options.mode == Interpolation::cubic;
  if (!options.antialias) return resample(x, axis, sources, {is_cubic});
  return resample(x, axis, sources, {is_cubic, -0.5, 1 / std::max(step, 1.0), true});
}

/// The last axis as `[count, widest window]`. A narrower window repeats its last element.
struct Windows {
  Tensor elements;
  std::optional<Tensor> lengths;  ///< `[count, 1]`, if they may differ.
};

Windows adaptive_windows(const Tensor& x, std::int64_t count) {
  const std::int64_t length = x.shape(-1);
  if (length % count == 0) {
    Shape shape = x.shape();
    shape.back() = count;
    shape.push_back(length / count);
    return {reshape(x, shape)};
  }
  const TensorOptions integers{int64, x.device()};
  const Tensor bounds = expand_dims(arange(count, integers), 1) * length;
  const Tensor starts = floor_divide(bounds, count), stops = floor_divide(bounds + (length + count - 1), count);
  const std::int64_t widest = ceil_div(length + count - std::gcd(length, count), count);
  const Tensor places = minimum(starts + arange(widest, integers), stops - 1);
  return {take(x, places, {.axis = -1, .mode = IndexMode::drop}), stops - starts};
}

Tensor window_means(const Windows& windows) {
  const auto& [elements, lengths] = windows;
  if (!lengths) return mean(elements, {.axis = -1});
  const Tensor is_inside = arange(elements.shape(-1), {.device = elements.device()}) < *lengths;
  return sum(where(is_inside, elements, 0), {.axis = -1}) / astype(squeeze(*lengths, 1), elements.dtype());
}

/// The first greatest element gets all of the cotangent.
Tensor window_maxima(const Windows& windows) {
  const Tensor first = argmax(windows.elements, {.axis = -1, .keepdims = true});
  return squeeze(take_along_axis(windows.elements, first, {.mode = IndexMode::drop}), -1);
}

Tensor adaptive_pool(const char* name, Tensor x, const Shape& sizes, Tensor (*reduce)(const Windows&)) {
  const int first = x.ndim() - static_cast<int>(sizes.size());
  require(first >= 1, name, ": needs channels and ", sizes.size(), " more axes, not shape ", x.shape());
  for (int axis = x.ndim() - 1; axis >= first; --axis) {
    require_extents(name, x, axis, static_cast<double>(sizes[axis - first]));
    x = swapaxes(reduce(adaptive_windows(swapaxes(x, axis, -1), sizes[axis - first])), axis, -1);
  }
  return x;
}

Tensor adaptive_mean(const char* name, const Tensor& x, const Shape& sizes) {
  const Dtype dtype = floating(x.dtype());
  return astype(adaptive_pool(name, astype(x, widened(dtype)), sizes, window_means), dtype);
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  constexpr const char* name = "interpolate";
  const auto& [size, scale_factor, mode, align_corners, antialias] = options;
  require(x.ndim() >= 3, name, ": needs a batch, channels and an axis to resize, not shape ", x.shape());
  require(size.empty() != scale_factor.empty(), name, ": needs either size or scale_factor");
  const auto given = std::ssize(size) + std::ssize(scale_factor);
  require(given == 1 || given == x.ndim() - 2, name, ": ", given, " sizes or factors do not suit shape ", x.shape());
  const bool blends = mode == Interpolation::linear || mode == Interpolation::cubic;
  require(blends || !(align_corners || antialias), name, ": align_corners and antialias need a linear or cubic mode");
  require(!blends || is_floating(x.dtype()), name, ": a linear or cubic mode needs floats, not ", x.dtype());

  Tensor y = x;
  for (int axis = 2; axis < x.ndim(); ++axis) {
    const int i = given == 1 ? 0 : axis - 2;
    const auto from = static_cast<double>(x.shape(axis));
    const double to = size.empty() ? std::floor(from * scale_factor[i]) : static_cast<double>(size[i]);
    require_extents(name, x, axis, to);
    const auto extent = static_cast<std::int64_t>(to);
    const double step = size.empty() ? 1 / scale_factor[i] : from / to;
    y = blends ? blend(y, axis, extent, step, options)
               : pick_nearest(y, axis, extent, step, mode == Interpolation::nearest ? 0 : 0.5);
  }
  return astype(y, x.dtype());
}

Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t size) {
  return adaptive_mean("adaptive_avg_pool1d", x, {size});
}

Tensor adaptive_avg_pool2d(const Tensor& x, const PerAxis<std::int64_t>& size) {
  return adaptive_mean("adaptive_avg_pool2d", x, {size.height, size.width});
}

Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t size) {
  return adaptive_pool("adaptive_max_pool1d", x, {size}, window_maxima);
}

Tensor adaptive_max_pool2d(const Tensor& x, const PerAxis<std::int64_t>& size) {
  return adaptive_pool("adaptive_max_pool2d", x, {size.height, size.width}, window_maxima);
}

}  // namespace tegula
