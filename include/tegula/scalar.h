#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tegula/dtype.h"

namespace tegula {

/// A number on the host. It has a kind but no width, and takes its dtype from the tensor or tile that it meets.
class Scalar {
 public:
  Scalar(bool value) : dtype_(bool_), integer_(value) {}
  Scalar(std::signed_integral auto value) : dtype_(int64), integer_(value) {}
  Scalar(std::unsigned_integral auto value)
      : dtype_(static_cast<std::int64_t>(value) < 0 ? uint64 : int64), integer_(static_cast<std::int64_t>(value)) {}
  Scalar(std::floating_point auto value) : dtype_(float64), real_(static_cast<double>(value)) {}

  /// The dtype that it is held in: bool, int64, float64, or uint64 for what int64 cannot hold.
  Dtype dtype() const { return dtype_; }

  /// The value after a `static_cast`.
  template <class T>
    requires std::is_arithmetic_v<T>
  T to() const {
    if (dtype_ == float64) return static_cast<T>(real_);
    return dtype_ == uint64 ? static_cast<T>(static_cast<std::uint64_t>(integer_)) : static_cast<T>(integer_);
  }

 private:
  Dtype dtype_;
  std::int64_t integer_ = 0;
  double real_ = 0;
};

}  // namespace tegula
