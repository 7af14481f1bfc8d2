// The dtype in which operands meet. Plain numbers, and the tensors that stand for them, are weak.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/bits.h"
#include "tegula/tensor.h"

namespace tegula::tensor {

/// What an operator takes.
enum class Domain : std::uint8_t {
  any,
  numbers,     ///< Bools alone are refused.
  floats,      ///< The rest become float32.
  integers,    ///< Floats, and bools alone, are refused.
  bits,        ///< Floats are refused.
  truths,      ///< Everything becomes bool.
  comparable,  ///< Anything, and a number need not fit the dtype of the tensor.
};

/// `operands` as tensors of one dtype.
std::vector<Tensor> meet(std::string_view name, Domain domain, const std::vector<TensorLike>& operands);

/// The dtype that `dtype` is computed in.
constexpr Dtype widened(Dtype dtype) { return is_narrow_float(dtype) ? float32 : dtype; }
/// The dtype of a result that must be a float.
constexpr Dtype floating(Dtype dtype) { return is_floating(dtype) ? dtype : float32; }
/// The dtype of a sum or a product of many.
constexpr Dtype sum_dtype(Dtype dtype) {
  return is_floating(dtype) ? dtype : is_unsigned_integer(dtype) ? uint64 : int64;
}
/// The dtype of a number that meets no tensor.
inline Dtype default_dtype(Scalar value) { return value.dtype() == float64 ? float32 : value.dtype(); }

/// Refuses an integer beyond the range of an integer `dtype`.
void require_fit(std::string_view name, Scalar number, Dtype dtype);

bool is_weak(const TensorLike& x);
Tensor weak_if(bool weak, const Tensor& x);
/// The weak tensor that stands for a number.
Tensor weak_constant(Scalar value);
/// If `x` stands for a number, that number in `dtype`, rounded only once.
std::optional<Tensor> retype_number(const Tensor& x, Dtype dtype);

/// The sign of what a real number loses as an integer of `dtype`, or NaN.
Scalar excess_over(Scalar number, Dtype dtype);
/// The same for floats. Of one that stands for a number, it is found before that is rounded.
Tensor excess_over(const Tensor& x, Dtype dtype);

}  // namespace tegula::tensor
