// How the sums of outer products that make a weight's gradient are cut into tiles.
#pragma once

#include "kernels/blocking.h"
#include "kernels/weight_gradient.h"

namespace tegula::kernels {

/// A block sums a tile of filters by channels, whose columns are strips that may each belong to another tap.
struct FilterGradientBlocking {
  ProductBlocking tile;
  std::int64_t strip = 1;
  /// The places of a step, as [images, height, width]. Without it they are any that follow each other in the batch.
  Shape box;
  /// Whether all strips have one tap, so that boxes may overhang the places on the side where that sees only zeros.
  bool has_one_tap = true;
};

/// With `splits` of 0, it chooses those too.
FilterGradientBlocking choose_blocking(const FilterGradient& problem, std::int64_t splits, const Target& target);
ProductBlocking choose_blocking(const ExpertGradient& problem, const Target& target);

}  // namespace tegula::kernels
