// The tiles of a product on a target with threads: those that it could take, ranked by their cost.
#pragma once

#include <vector>

#include "kernels/blocking.h"

namespace tegula::kernels {

struct RankedBlocking {
  ProductBlocking blocking;
  double seconds = 0;
};

/// The fastest comes first.
std::vector<RankedBlocking> rank_blockings(const ProductSizes& sizes, const Target& target);

}  // namespace tegula::kernels
