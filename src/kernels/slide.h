#pragma once

#include <cstdint>

namespace tegula::kernels {

/// How a window moves along one axis: at place `i`, its tap `k` lies at `i * stride + k * dilation - padding`. Places
/// are those of the result and taps fall on the input, or the other way round if it is transposed.
struct Slide {
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;

  /// From the first tap to the last, both included.
  std::int64_t span() const { return (taps - 1) * dilation + 1; }
  /// How much of the padded axis the window covers from its first `places`.
  std::int64_t reach(std::int64_t places) const { return (places - 1) * stride + span(); }
  /// Whether each place sees only the element at that place.
  bool is_pointwise() const { return taps == 1 && stride == 1 && padding == 0; }
};

/// A window's way over an image. A signal is an image of one row.
struct Sweep {
  Slide down, across;
  bool transposed = false;
};

}  // namespace tegula::kernels
