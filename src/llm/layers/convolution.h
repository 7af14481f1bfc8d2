#pragma once

#include <cstdint>

#include "llm/layers/step.h"
#include "llm/loader.h"

namespace tegula::llm {

/// Mixes each channel of a token with that of the few tokens before it, which are its state.
struct ShortConvolution {
  Tensor weights;  ///< [taps, channels]
  int slot = 0;
  bool silu = false;  ///< Of the result.

  /// `x` is [batch, width, channels].
  Tensor operator()(const Tensor& x, Step& step) const;
};

ShortConvolution load_short_convolution(const Loader& layer, const Name& name, std::int64_t channels,
                                        std::int64_t taps);

/// The most tokens that it can mix.
inline constexpr std::int64_t max_taps = 16;

}  // namespace tegula::llm
