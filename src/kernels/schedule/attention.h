// How attention is cut into blocks and steps.
#pragma once

#include "kernels/attention.h"

namespace tegula::kernels {

struct AttentionBlocking {
  std::int64_t rows = 1;  ///< Queries of a block.
  std::int64_t keys = 1;  ///< Keys of a step.
  /// How much of `dim` a block takes at a time, and how much of `value_dim` it computes. Each bit that is set in them
  /// is a tile of its own, so that a head of 80 is 64 + 16.
  std::int64_t depth = 1, width = 1;
  lang::Hints hints;
  /// A block's rows are those of all the heads that share keys.
  bool packed = false;
  /// Among how many blocks each row's keys are shared out.
  std::int64_t splits = 1;
  /// Heads, runs of rows, and runs of columns for each split.
  Grid grid;
  /// Blocks start in so many sections of the heads, one after the other, whose keys stay in the cache meanwhile.
  std::int64_t sections = 1;
  /// If not 0, so many blocks take the places of `grid` in turn, and load for the next while they finish one.
  std::int64_t persistent_blocks = 0;
  /// Those take a short run of rows with each long one, so that under a causal mask all have as much to do.
  bool paired = false;
  /// The last step moves back so as to end at `key_length`. Then no view is narrowed, as TMA needs.
  bool ends_at_length = false;
  /// Instructions set the pace, so it pays to spare one for each score, and to read masks a step ahead.
  bool compute_bound = false;

  /// The grid, from the tile and the splits.
  void cover(const Attention& problem);

  static AttentionBlocking choose(const Attention& problem, const Target& target);
};

struct RankedAttention {
  AttentionBlocking blocking;
  double seconds = 0;
};

/// The blockings that `target`'s matrix units could take, the fastest first.
std::vector<RankedAttention> rank_blockings(const Attention& problem, const Target& target);

/// How many keys the windows of all queries together reach.
std::int64_t keys_in_reach(const Attention& problem);

// What the schedules of attention and of its derivative share.

/// The least extent of at most two tiles that holds `size` columns.
std::int64_t in_two_tiles(std::int64_t size);
/// For so many `rows` of heads as large as the larger of `dim` and `value_dim`, on a target without matrix units.
AttentionBlocking multiply_add_blocking(const Attention& problem, std::int64_t rows, const Target& target);

}  // namespace tegula::kernels
