// Products whose partial results may be zero, or lie beyond the range of their dtype.
#pragma once

#include <cstdint>
#include <vector>

#include "tegula/lang.h"
#include "tegula/tensor.h"

namespace tegula::tensor {

/// The int32 `n` for which `x / 2ⁿ` lies from 1 up to 2, kept to where both `2ⁿ` and `2⁻ⁿ` are normal.
lang::Tile exponent_of(const lang::Tile& x);
Tensor exponent_of(const Tensor& x);

/// `x * 2ⁿ`, for float32 or float64.
lang::Tile ldexp(const lang::Tile& x, const lang::Tile& n);
Tensor ldexp(const Tensor& x, const Tensor& n);

/// Floats with 64 bits of significand, since the roundings of a long product add up. They are multiplied as integers,
/// which no driver regroups. Each is a tuple:
/// - a float that is ±1, ±0, infinite or NaN;
/// - a uint64 significand, whose highest bit is set;
/// - an int64 exponent.
struct LongFloats {
  static constexpr std::uint64_t one = std::uint64_t{1} << 63;

  /// Of `x * 2ⁿ`, where `x` is not subnormal.
  static std::vector<Tensor> of(const Tensor& x, const Tensor& n);
  static std::vector<lang::Tile> multiply(const std::vector<lang::Tile>& a, const std::vector<lang::Tile>& b);
  /// A float from 1 to 2 in size, unless it is 0 or not finite, and an int32 exponent, which saturates.
  static std::vector<Tensor> round(const std::vector<Tensor>& tuple);
};

/// Factors, or their product, in a form from which one can be divided out.
struct Factors {
  Tensor significand;  ///< Never 0. These meet by multiplication, and the others by addition.
  Tensor exponent;
  Tensor zero_count;
  Tensor zero_sum;  ///< Always 0, but its derivative is not.

  /// With `2^exponent` taken out of each.
  static Factors of(const Tensor& x, const Tensor& exponent);
  Tensor product_without(const Factors& one) const;
};

}  // namespace tegula::tensor
