// The tiles of products with packed weights, on a target with threads.
#pragma once

#include <optional>

#include "kernels/blocking.h"
#include "lang/packing.h"

namespace tegula::kernels {

/// How many weights have their codes in 16 bytes.
std::int64_t weights_a_vector(const Packing& packing);

/// The cheapest of a block for each row, and the tiles that a matrix unit takes. Nothing if neither suits the product.
std::optional<ProductBlocking> packed_blocking(const ProductSizes& sizes, const Packing& packing, const Target& target);

}  // namespace tegula::kernels
