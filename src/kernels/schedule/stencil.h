// How a stencil is cut into tiles.
#pragma once

#include "kernels/stencil.h"

namespace tegula::kernels {

struct StencilBlocking {
  Shape extent;  ///< Of a tile: [channels, height, width].
  /// A block may take several tiles of one row each, one below the other. They share the loads of what they all see.
  bool shares_rows = false;
  std::int64_t rows = 1;
  /// Whether the taps along each axis are unrolled, so that all their loads are under way at once.
  bool unrolls_down = false, unrolls_across = false;
  lang::Hints hints;
};

StencilBlocking choose_blocking(const Stencil& problem, const Target& target);

/// Whether it pays to copy the weights first, so that their channels are adjacent.
bool prefers_copied_weights(const Stencil& problem, const Target& target);

}  // namespace tegula::kernels
