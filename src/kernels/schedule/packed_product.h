// The tiles of products with packed weights, on a target with threads.
#pragma once

#include <vector>

#include "kernels/schedule/product.h"
#include "lang/packing.h"

namespace tegula::kernels {

/// How many weights have their codes in 16 bytes.
std::int64_t weights_a_vector(const Packing& packing);

/// A block for each row, or the tiles that a matrix unit takes, with the fastest first. None if neither suits.
std::vector<RankedBlocking> rank_packed_blockings(const ProductSizes& sizes, const Packing& packing,
                                                  const Target& target);

/// Whether it is faster to unpack the weights into memory once, and then to take the plain product.
bool unpacks_first(const ProductSizes& sizes, const Packing& packing, const Target& target);

/// Whether two such products that share their left operand do better in one launch, where each has narrower tiles.
bool suits_sibling(ProductSizes sizes, const Packing& packing, const Target& target);

}  // namespace tegula::kernels
