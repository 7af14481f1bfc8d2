// The tiles of a product of one row on a GPU, with weights whose neighbours along k lie side by side.
#pragma once

#include <optional>
#include <vector>

#include "kernels/schedule/product.h"
#include "lang/packing.h"

namespace tegula::kernels {

/// Whether `rank_row_blockings` describes this product on this target. Any other keeps to a rule.
bool ranks_rows(const ProductSizes& sizes, const std::optional<Packing>& packing, const Target& target);

/// Whether a skinny product does better to compute its left operand in every block than to leave that to a launch.
bool repays_prologue(ProductSizes sizes, const std::optional<Packing>& packing, const Target& target);

/// Each of `sizes.m` rows has blocks of its own. The fastest comes first.
std::vector<RankedBlocking> rank_row_blockings(const ProductSizes& sizes, const std::optional<Packing>& packing,
                                               const Target& target);

}  // namespace tegula::kernels
