// How attention is cut into blocks and steps.
#pragma once

#include "kernels/attention.h"

namespace tegula::kernels {

struct AttentionBlocking {
  std::int64_t rows = 1;   ///< Queries of a block.
  std::int64_t keys = 1;   ///< Keys of a step.
  std::int64_t depth = 1;  ///< How much of `dim` one product takes.
  std::int64_t width = 1;  ///< How much of `value_dim` a block computes.
  lang::Hints hints;
  /// How many such blocks keep a compute unit busy.
  std::int64_t resident = 1;
  /// Queries are few, so a block's rows are those of all the heads that share keys.
  bool packed = false;
  /// Among how many blocks each row's keys are shared out.
  std::int64_t splits = 1;
  /// Heads, runs of rows, and runs of columns for each split.
  Grid grid;

  static AttentionBlocking choose(const Attention& problem, const Target& target);

  // In the derivative, `depth` and `width` cut both `dim` and `value_dim`, and nothing is packed.
  static AttentionBlocking for_query_gradient(const Attention& problem, const Target& target);
  /// A block has `keys`, and takes `rows` a step. The splits share out the query heads of a key head, and the grid is
  /// those shares, runs of keys, and runs of columns.
  static AttentionBlocking for_key_gradient(const Attention& problem, const Target& target);
};

}  // namespace tegula::kernels
