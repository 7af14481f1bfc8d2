// How kernels that are matrix products at heart cut their work into tiles.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "lang/trace.h"

namespace tegula::kernels {

/// `batch` products of [m, k] by [k, n].
struct ProductSizes {
  std::int64_t m = 1, n = 1, k = 1;
  std::int64_t batch = 1;
  std::int64_t products = 1;  ///< How many right operands share the left one.
  Dtype dtype = float32;
  bool k_is_contiguous = false;  ///< In the right operand.
  bool aligned = false;          ///< The rows of both operands start on 16 bytes.
  bool has_prologue = false;     ///< Each block computes the left operand anew.
  std::optional<Dtype> right;    ///< Of the right operand in memory, if it is not `dtype`.
  Precision precision = Precision::full;
  /// Among how many blocks each sum is split, or 0 for whatever is fastest.
  std::int64_t splits = 1;
  bool reads_in_epilogue = false;  ///< What follows the product loads a tile of its own.
  bool in_strips = false;          ///< The kernel cuts its tile by `strip_widths`.
  /// If it is not 0, k is runs of this length, as a window's taps are, and no step lies in two.
  std::int64_t k_run = 0;
  std::int64_t left_reuse = 1;  ///< How often each element of the left operand's memory stands in its matrix.
};

/// A block sums an [m, n] tile, `k` terms a step.
struct ProductBlocking {
  std::int64_t m = 1, n = 1, k = 1;
  lang::Hints hints;
  std::int64_t splits = 1;
};

/// The target's instruction for such a product, or null.
const MatrixInstruction* matrix_instruction_for(const ProductSizes& sizes, const Target& target);

ProductBlocking choose_blocking(const ProductSizes& sizes, const Target& target);

/// Threads pad a tile to a power of two, so one of another width is best taken as two that are, side by side.
std::vector<std::int64_t> strip_widths(std::int64_t n, const Target& target);

/// Whether a product has so few rows that reading its right operand is all of its cost.
bool is_skinny(std::int64_t rows);

bool has_aligned_rows(const lang::Operand& x);

/// The tile row and column of a block. Neighbouring blocks cover a band of rows, so that they share operands in cache.
std::pair<lang::Tile, lang::Tile> place_in_bands(const lang::Tile& block, const lang::Tile& rows,
                                                 const lang::Tile& columns);

}  // namespace tegula::kernels
