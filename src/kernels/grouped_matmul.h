#pragma once

#include <variant>
#include <vector>

#include "kernels/routing.h"
#include "kernels/weights.h"
#include "kernels/window.h"

namespace tegula::kernels {

/// Products of the rows of `x` [m, k] with their experts in each of `w` [experts, k, n]. All share a dtype, which is
/// not bool; the `w` share a shape. Nothing may be empty.
struct GroupedMatmul {
  lang::Operand x;
  std::vector<lang::Operand> w;
  /// How many neighbouring rows of the result come from one row of `x`.
  std::int64_t top = 1;
  /// With bare choices each row has blocks of its own, which suits a handful.
  std::variant<Choices, Routes> routing;
  /// Gets a window of [m * top, n], and one sum for each of `w`, in float32 for half precision.
  Epilogue epilogue;
  std::optional<Packed> packed;  ///< For all of `w`.
};

/// How many rows a segment must have. It depends on no size of the weights, so that many products can share routes.
std::int64_t segment_rows(std::int64_t rows, std::int64_t experts, Dtype dtype, const Target& target);

/// Records the kernel, within `lang::trace`.
Grid grouped_matmul(const GroupedMatmul& problem);

}  // namespace tegula::kernels
