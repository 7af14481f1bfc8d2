// The kernel of windows that stay within one channel: pooling, and depthwise convolutions.
#pragma once

#include <optional>

#include "kernels/map.h"
#include "kernels/slide.h"

namespace tegula::kernels {

enum class Pooling : std::uint8_t { sum, max };

/// Nothing may be empty.
struct Stencil {
  lang::Operand x;  ///< [batch, channels, height, width]
  /// [channels, filters, taps down, taps across]: the factors of a sum's terms. Without it there is one filter.
  std::optional<lang::Operand> w;
  Sweep sweep;
  Pooling pooling = Pooling::sum;
  Dtype dtype = float32;  ///< Of the result.
  Map output;             ///< Is given the result, as [batch, channels, filters, height, width].
  /// [batch, channels, places down, places across], int32: the one tap of each window that a sum is to take.
  std::optional<lang::Operand> choices;
};

/// Records the kernel, within `lang::trace`.
Grid stencil(Stencil problem);

}  // namespace tegula::kernels
