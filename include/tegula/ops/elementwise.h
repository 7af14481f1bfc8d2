// Elementwise maths. Operands broadcast and meet in their `result_type`; special values behave as in NumPy.
#pragma once

#include <optional>

#include "tegula/tensor.h"

namespace tegula {

/// Floats round to nearest even and integers wrap. A float becomes an integer by truncating and saturating, NaN as 0.
Tensor astype(const Tensor& x, Dtype dtype);
/// The same bits as another dtype of the same size. Neither may be bool.
Tensor bitcast(const Tensor& x, Dtype dtype);

Tensor negative(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor square(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor trunc(const Tensor& x);
/// Ties go to even.
Tensor round(const Tensor& x);

// These convert bools and integers to float32.
Tensor reciprocal(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor exp2(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);

enum class GeluApproximation : std::uint8_t { none, tanh };
struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::none;
};
Tensor gelu(const Tensor& x, const GeluOptions& options = {});
Tensor relu(const Tensor& x);

Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);
Tensor logical_not(const Tensor& x);
Tensor bitwise_invert(const Tensor& x);

Tensor add(const TensorLike& x, const TensorLike& y);
Tensor subtract(const TensorLike& x, const TensorLike& y);
Tensor multiply(const TensorLike& x, const TensorLike& y);
/// True division: bools and integers give float32.
Tensor divide(const TensorLike& x, const TensorLike& y);
/// The quotient rounds down, and the remainder has the divisor's sign. Integers give 0 for a divisor of 0.
Tensor floor_divide(const TensorLike& x, const TensorLike& y);
Tensor remainder(const TensorLike& x, const TensorLike& y);
/// An integer to a negative power is truncated towards zero.
Tensor pow(const TensorLike& x, const TensorLike& y);
/// NaN wins.
Tensor minimum(const TensorLike& x, const TensorLike& y);
Tensor maximum(const TensorLike& x, const TensorLike& y);

Tensor bitwise_and(const TensorLike& x, const TensorLike& y);
Tensor bitwise_or(const TensorLike& x, const TensorLike& y);
Tensor bitwise_xor(const TensorLike& x, const TensorLike& y);
Tensor bitwise_left_shift(const TensorLike& x, const TensorLike& y);
Tensor bitwise_right_shift(const TensorLike& x, const TensorLike& y);
Tensor logical_and(const TensorLike& x, const TensorLike& y);
Tensor logical_or(const TensorLike& x, const TensorLike& y);
Tensor logical_xor(const TensorLike& x, const TensorLike& y);

Tensor equal(const TensorLike& x, const TensorLike& y);
Tensor not_equal(const TensorLike& x, const TensorLike& y);
Tensor less(const TensorLike& x, const TensorLike& y);
Tensor less_equal(const TensorLike& x, const TensorLike& y);
Tensor greater(const TensorLike& x, const TensorLike& y);
Tensor greater_equal(const TensorLike& x, const TensorLike& y);

/// `x` where the bool `condition` holds, and `y` elsewhere.
Tensor where(const Tensor& condition, const TensorLike& x, const TensorLike& y);

struct ClipOptions {
  std::optional<TensorLike> min;
  std::optional<TensorLike> max;
};
Tensor clip(const Tensor& x, const ClipOptions& options);

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator~(const Tensor& x) { return bitwise_invert(x); }
inline Tensor operator!(const Tensor& x) { return logical_not(x); }
inline Tensor operator+(const TensorLike& x, const TensorLike& y) { return add(x, y); }
inline Tensor operator-(const TensorLike& x, const TensorLike& y) { return subtract(x, y); }
inline Tensor operator*(const TensorLike& x, const TensorLike& y) { return multiply(x, y); }
inline Tensor operator/(const TensorLike& x, const TensorLike& y) { return divide(x, y); }
inline Tensor operator%(const TensorLike& x, const TensorLike& y) { return remainder(x, y); }
inline Tensor operator&(const TensorLike& x, const TensorLike& y) { return bitwise_and(x, y); }
inline Tensor operator|(const TensorLike& x, const TensorLike& y) { return bitwise_or(x, y); }
inline Tensor operator^(const TensorLike& x, const TensorLike& y) { return bitwise_xor(x, y); }
inline Tensor operator<<(const TensorLike& x, const TensorLike& y) { return bitwise_left_shift(x, y); }
inline Tensor operator>>(const TensorLike& x, const TensorLike& y) { return bitwise_right_shift(x, y); }
inline Tensor operator==(const TensorLike& x, const TensorLike& y) { return equal(x, y); }
inline Tensor operator!=(const TensorLike& x, const TensorLike& y) { return not_equal(x, y); }
inline Tensor operator<(const TensorLike& x, const TensorLike& y) { return less(x, y); }
inline Tensor operator<=(const TensorLike& x, const TensorLike& y) { return less_equal(x, y); }
inline Tensor operator>(const TensorLike& x, const TensorLike& y) { return greater(x, y); }
inline Tensor operator>=(const TensorLike& x, const TensorLike& y) { return greater_equal(x, y); }
inline Tensor operator&&(const TensorLike& x, const TensorLike& y) { return logical_and(x, y); }
inline Tensor operator||(const TensorLike& x, const TensorLike& y) { return logical_or(x, y); }

}  // namespace tegula
