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

/// How many rows a first launch should take. Where a last wave of large tiles would leave most of the device idle, the
/// rows that it covers do better in a launch of their own, with smaller tiles or split sums.
std::int64_t rows_of_first_launch(const ProductSizes& sizes, const Target& target);

}  // namespace tegula::kernels
