// A convolution as a matrix product whose operands are never built: each step loads some channels of one tap.
#pragma once

#include "kernels/map.h"
#include "kernels/slide.h"

namespace tegula::kernels {

/// Any strides are right, and as a rule it is fastest where the channels of `x` are adjacent. Nothing may be empty.
struct Convolution {
  lang::Operand x;  ///< [batch, groups, height, width, channels]
  lang::Operand w;  ///< [groups, taps down, taps across, filters, channels]
  Sweep sweep;
  /// Is given the result, as [batch, groups, filters, height, width].
  Map output;
  /// How many blocks share each sum. With more than one, the output has one more axis, at its end, and is given the
  /// parts of the sums, unrounded.
  std::int64_t splits = 1;
  /// Each group is so many smaller ones, whose weights lie along the diagonal of its own. The rest are zeros.
  std::int64_t merged_groups = 1;
};

/// Enough to fill the device, where the result is small and its sums are long.
std::int64_t choose_splits(Convolution problem, Target target);

/// Records the kernel, within `lang::trace`.
Grid convolution(Convolution problem);

}  // namespace tegula::kernels
