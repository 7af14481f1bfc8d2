// The tiles of a product on a target that runs each block as one stream of vector instructions.
#pragma once

#include "kernels/blocking.h"

namespace tegula::kernels {

ProductBlocking vector_blocking(const ProductSizes& sizes, const Target& target);

/// For a product with so few rows that reading its right operand is all of its cost.
ProductBlocking skinny_vector_blocking(const ProductSizes& sizes, const Target& target);

}  // namespace tegula::kernels
