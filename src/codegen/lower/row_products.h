// Sums of products with one row, in which a matrix unit does the multiply-adds of each thread for it.
#pragma once

#include "codegen/lower/shared_memory.h"

namespace tegula::codegen {

/// `blocked`, a layout of a matrix along its rows, with the lanes that such products need on neighbouring rows.
Layout for_row_products(Layout blocked, const Shape& shape);

/// Whether threads that hold a `row` in this layout can add up its runs of so many `terms` that way.
bool suits_row_products(const Layout& row, std::int64_t terms);

/// The sums of each run of `terms` in `matrix` times `row`, or without a matrix in `row` alone. Both hold numbers of
/// the instruction's dtype, the matrix finite ones. The top bit of its rows counts registers.
Fragment sum_row_products(Emitter& out, const MatrixInstruction& mma, const Fragment* matrix, const Fragment& row,
                          std::int64_t terms);

}  // namespace tegula::codegen
