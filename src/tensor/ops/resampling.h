// Resizing an axis, from tables that follow from the shapes alone.
#pragma once

#include <cstdint>
#include <vector>

#include "tegula/tensor.h"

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
Tensor take_clamped(const Tensor& x, int axis, const std::vector<double>& positions, const Shape& shape);

/// The values of floats `x` at `sources`, in at least float32.
Tensor resample(const Tensor& x, int axis, const std::vector<double>& sources, const ResamplingFilter& filter);

}  // namespace tegula::tensor
