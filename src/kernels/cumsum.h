// Running sums along the middle axis of an array of three.
#pragma once

#include <cstdint>
#include <optional>

#include "lang/trace.h"

namespace tegula::kernels {

/// The axis is cut into splits that blocks take side by side. If there are several, `sum_splits` runs first, and the
/// running sums of what it gives are the `offsets`.
struct Cumsum {
  lang::Operand input;
  Dtype dtype = float32;  ///< Of the sums: 32 or 64 bits.
  std::int64_t splits = 1;
};

/// `totals` has an element for each split in place of the axis.
Grid sum_splits(const Cumsum& cumsum, const lang::Operand& totals);
Grid cumsum(const Cumsum& cumsum, const std::optional<lang::Operand>& offsets, const lang::Operand& output);

}  // namespace tegula::kernels
