// A causal depthwise convolution of a few taps, on a text that arrives in pieces.
#pragma once

#include <cstdint>

#include "tegula/lang.h"

namespace tegula::kernels {

struct ShortConvolution {
  /// For an input [batch, tokens, channels].
  ShortConvolution(const Shape& shape, std::int64_t taps, bool silu, const Target& target);

  std::int64_t taps;
  bool silu;
  std::int64_t rows, columns;  ///< Of a block's tile.
  Grid grid;
};

/// `weights` is [taps, channels]. At `rows` [batch], `histories` [rows, taps - 1, channels] has the inputs before `x`,
/// and gets those that end with the first `counts` [batch] tokens of `x`.
void short_convolution(const ShortConvolution& plan, const lang::View& x, const lang::View& weights,
                       const lang::View& counts, const lang::View& rows, const lang::View& histories,
                       const lang::View& out);

}  // namespace tegula::kernels
