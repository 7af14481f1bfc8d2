// The cost of products whose operands TMA loads as boxes of an image, as a convolution's and its gradient's are.
#pragma once

#include <functional>
#include <vector>

#include "kernels/schedule/product.h"

namespace tegula::kernels {

/// Of the boxes of [images, height, width] that have `count` places and are `allowed`, the one that covers `places`
/// with least to spare, and of those the widest. Empty if there is none.
Shape choose_box(const Shape& places, std::int64_t count, const std::function<bool(const Shape&)>& allowed = {});

/// One way to cut such a product into tiles.
struct BoxProduct {
  Dtype dtype = float16;
  std::int64_t m = 1, k = 1;
  std::vector<std::int64_t> strips;  ///< The widths of a tile's parts, each with its own load and accumulator.
  bool left_along_k = true, right_along_k = true;  ///< In memory.
  bool gathers_left = false;          ///< The producer's threads copy its rows, and TMA only the right operand.
  std::int64_t tiles = 1, steps = 1;  ///< In all, and of each tile.
  std::int64_t operand_elements = 0, results = 0;  ///< Of the whole launch.
};

/// Adds it to `found` if it fits the device: with `splits`, or if that is 0 with each split of k that could pay.
void add_candidates(const BoxProduct& product, std::int64_t splits, const Target& target,
                    std::vector<RankedBlocking>& found);

/// The fastest of them, or another that the tuner asks for.
RankedBlocking pick(std::vector<RankedBlocking> candidates);

}  // namespace tegula::kernels
