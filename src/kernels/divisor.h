// Division by a number that is known at launch. A GPU has no instruction for it, so this multiplies where it can.
#pragma once

#include <optional>
#include <vector>

#include "core/extent.h"
#include "lang/trace.h"

namespace tegula::kernels {

class Divisor {
 public:
  /// For numbers from 0 to below `bound`.
  explicit Divisor(std::int64_t divisor, std::int64_t bound = INT64_MAX) : divisor_(lang::index_parameter(divisor)) {
    const Target& target = lang::target();
    is_wide_ = target.hides_latency() && target.has_int64 && divisor_.dtype() == int32 && divisor <= 1 << 30;
    if (!is_wide_ && bound > 1 << 14) return;
    const std::int64_t scale = is_wide_ ? ceil_pow2(divisor) << 31 : ceil_pow2(bound * divisor);
    factor_.emplace(lang::parameter(ceil_div(scale, divisor), is_wide_ ? uint32 : divisor_.dtype()));
    shift_.emplace(lang::index_parameter(exact_log2(is_wide_ ? ceil_pow2(divisor) : scale)));
  }

  const lang::Tile& value() const { return divisor_; }

  friend lang::Tile operator/(const lang::Tile& number, const Divisor& by) {
    if (!by.factor_ || !by.shift_) return number / by.divisor_;
    if (!by.is_wide_) return number * *by.factor_ >> *by.shift_;
    return astype(astype(astype(number, uint32) << 1, uint64) * astype(*by.factor_, uint64) >> 32, int32) >> *by.shift_;
  }

 private:
  lang::Tile divisor_;
  bool is_wide_ = false;  // Whether the product has 64 bits.
  std::optional<lang::Tile> factor_, shift_;
};

/// The position of the element with a row-major `number` in an array of `shape`.
inline std::vector<lang::Tile> unravel(const lang::Tile& number, const Shape& shape) {
  std::vector<lang::Tile> backwards;
  std::optional<lang::Tile> rest = number;
  for (std::size_t axis = shape.size() - 1; axis > 0; --axis) {
    const Divisor extent(shape[axis]);
    const lang::Tile outer = *rest / extent;
    backwards.push_back(*rest - outer * extent.value());
    rest.emplace(outer);
  }
  backwards.push_back(*rest);
  return {backwards.rbegin(), backwards.rend()};
}

/// As `Tiling::origin`, for a kernel that asks often.
inline std::vector<lang::Tile> tile_origin(const lang::Tile& number, Shape shape, Shape extent) {
  extent.insert(extent.begin(), shape.size() - extent.size(), 1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = ceil_div(shape[axis], extent[axis]);
  std::vector<lang::Tile> origin = unravel(number, shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) origin[axis] *= extent[axis];
  return origin;
}

}  // namespace tegula::kernels
