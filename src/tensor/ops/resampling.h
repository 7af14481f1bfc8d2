// Resizing an axis, from tables that follow from the shapes alone. It is inline because ONNX's library, which
// uses it too, links only to what is public.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "core/text.h"
#include "tegula/ops.h"
#include "tensor/promotion.h"

namespace tegula::tensor {

inline constexpr std::int64_t max_resampled_extent = 1 << 24;

/// Keys's kernel up to a distance of 1, and from there to 2.
template <class Number>
Number cubic_weight(const Number& distance, bool is_near, double a) {
  if (is_near) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

struct ResamplingFilter {
  bool is_cubic = false;
  double cubic_coefficient = -0.75;
  double squeeze = 1;             ///< The filter is so many times as narrow, or below 1 wider.
  bool excludes_outside = false;  ///< Otherwise the edge repeats.
};

/// The slices at whole `positions`, or at the nearest edge. They are arranged in `shape`.
inline Tensor take_clamped(const Tensor& x, int axis, const std::vector<double>& positions, const Shape& shape) {
  std::vector<std::int64_t> indices;
  indices.reserve(positions.size());
  const auto last = static_cast<double>(x.shape(axis) - 1);
  for (const double at : positions) indices.push_back(static_cast<std::int64_t>(at > 0 ? std::min(at, last) : 0));
  return take(x, asarray(indices, shape, {int32, x.device()}), {.axis = axis, .mode = IndexMode::drop});
}

/// The values of floats `x` at `sources`, in at least float32.
inline Tensor resample(const Tensor& x, int axis, const std::vector<double>& sources, const ResamplingFilter& filter) {
  const double radius = std::ceil((filter.is_cubic ? 2 : 1) / filter.squeeze);
  if (2 * radius * static_cast<double>(sources.size()) > 4 * max_resampled_extent) {
    fail(ErrorCode::unsupported, "interpolate: shrinking an axis of ", x.shape(axis), " needs too large a filter");
  }
  const auto reach = static_cast<std::int64_t>(radius);
  std::vector<double> positions, weights;
  for (const double source : sources) {
    for (std::int64_t tap = 1 - reach; tap <= reach; ++tap) {
      const double at = positions.emplace_back(std::floor(source) + static_cast<double>(tap));
      const double distance = std::abs(at - source) * filter.squeeze;
      const double weight = filter.is_cubic
                                ? cubic_weight(std::min(distance, 2.0), distance <= 1, filter.cubic_coefficient)
                                : std::max(1 - distance, 0.0);
      weights.push_back(filter.excludes_outside && (at < 0 || at >= static_cast<double>(x.shape(axis))) ? 0 : weight);
    }
    const std::span own = std::span(weights).last(2 * reach);
    const double total = std::accumulate(own.begin(), own.end(), 0.0);
    for (double& weight : own) weight /= total == 0 ? 1 : total;
  }
  Shape shape{std::ssize(sources), 2 * reach};
  const Tensor taps = take_clamped(x, axis, positions, shape);
  shape.resize(taps.ndim() - axis, 1);
  return sum(taps * asarray(weights, shape, {widened(x.dtype()), x.device()}), {.axis = axis + 1});
}

}  // namespace tegula::tensor
