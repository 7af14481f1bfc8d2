// Scatters that combine the updates in tiles, each block in a table of its own.
#pragma once

#include <optional>

#include "kernels/scatter.h"

namespace tegula::kernels {

/// Blocks share out the updates, and each has a table of the whole target. This gives the type of those [blocks, rows],
/// if they suit. Without `any_order` the updates of one row must meet in the same order on every run.
std::optional<ir::Type> choose_tables(const Scatter& scatter, bool any_order, const Target& target);
Grid fill_tables(const Scatter& scatter, const Destinations& destinations, const lang::Operand& tables);
Grid merge_tables(const Scatter& scatter, const lang::Operand& tables);

/// Blocks share out the target instead, and each picks its own from all the updates. That suits single threads with
/// large caches. This gives the extent of a block's part.
std::optional<Shape> choose_part(const Scatter& scatter, const Target& target);
Grid list_rows(const Destinations& destinations, const lang::Operand& rows);
/// The target starts as `original`, which may be itself.
Grid scatter_by_parts(const Scatter& scatter, const lang::Operand& rows, const lang::Operand& original,
                      const Shape& part);

}  // namespace tegula::kernels
