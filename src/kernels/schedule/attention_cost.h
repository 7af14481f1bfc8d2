// What the blockings of attention and of its derivative cost on matrix units. In both a block holds `rows`, and walks
// along other rows, `keys` a step.
#pragma once

#include <functional>

#include "kernels/schedule/attention.h"
#include "kernels/schedule/cost.h"

namespace tegula::kernels {

inline constexpr std::int64_t least_side = 16, most_side = 128;
/// All that a thread has if a producer needs some too.
inline constexpr std::int64_t most_registers = 240;

/// The least side of a tile that holds `size`, or else the greatest.
std::int64_t side_for(std::int64_t size);

/// What a block does, beside what its `Work` says.
struct Walk {
  Work work;                 ///< What it holds, loads and stores.
  std::int64_t columns = 0;  ///< The terms of the products that give scores, and the columns of the accumulators.
  std::int64_t rescaled_columns = 0;
  double held_bytes = 0;   ///< Of its own rows, that each step reads from shared memory.
  double score_maths = 1;  ///< Against that of softmax.
  std::int64_t parts = 1;  ///< In how many it takes a head.
  bool by_tma = false;
  /// Its threads load something, and wait for it, before their first step.
  bool loads_first = false;
  std::function<std::int64_t(std::int64_t run)> steps;
};

class AttentionCosts {
 public:
  /// The target must have a matrix instruction for the problem's dtype.
  AttentionCosts(const Attention& problem, const Target& target);

  const MatrixInstruction& widest() const { return widest_; }
  const MatrixInstruction& subgroup() const { return subgroup_; }
  bool by_warpgroups(const AttentionBlocking& tile) const {
    return widest_.scope == MatrixUnit::warpgroup && tile.rows >= widest_.m;
  }
  /// Of an operand that all queries share, a thread holds one row where it has at least two of scores.
  static std::int64_t loaded_rows(const lang::Operand& operand, const AttentionBlocking& tile);
  /// Those bytes of a tile of the block's own rows that the compiler keeps in registers, rather than in shared memory.
  std::int64_t bytes_in_registers(const AttentionBlocking& tile, std::int64_t columns) const;
  /// `work`, with a producer beside its threads.
  Work with_producer(Work work, bool by_tma) const;

  /// `tile`, with its places taken in turn by up to `slots` blocks.
  AttentionBlocking persistent(AttentionBlocking tile, std::int64_t slots) const;
  /// As many as still fill the device twice each, so that the short runs of the last even out its long ones.
  std::int64_t sections(const AttentionBlocking& tile, std::int64_t resident) const;

  double seconds(const AttentionBlocking& tile, const Walk& walk) const;

 private:
  Work step_work(const AttentionBlocking& tile, const Walk& walk) const;

  const Attention& problem_;
  const Target& target_;
  const MatrixInstruction& widest_;
  const MatrixInstruction& subgroup_;
};

}  // namespace tegula::kernels
