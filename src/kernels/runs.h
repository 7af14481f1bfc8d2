// A scatter whose updates are sorted, so that those of one row lie in a run.
//
// Blocks take equal chunks of them, so one long run costs no more than many short ones. A run within a chunk goes to
// the target. Of the others a chunk leaves two parts over, which lie in runs again, for another launch.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/scatter.h"

namespace tegula::kernels {

struct Runs {
  lang::Operand rows;                  ///< [count]; a negative one is skipped.
  std::optional<lang::Operand> order;  ///< [count]: the update that each is of, unless those are sorted too.
  /// What the target's rows start as, if they do not hold that yet. Each is written once, so this spares a copy.
  std::optional<lang::Operand> original;
};

/// Copies the rows of the original that no run lands on. The runs must be those of all the updates, in ascending order,
/// and any that are skipped last.
Grid copy_other_rows(const Scatter& scatter, const Runs& runs);

/// Stores the last update of each run.
Grid replace_by_runs(const Scatter& scatter, const Runs& runs);

struct Leftovers {
  lang::Operand rows, updates;
};
std::int64_t count_chunks(const Scatter& scatter, const Runs& runs, const Target& target);
Grid combine_by_runs(const Scatter& scatter, const Runs& runs, const Leftovers& leftovers);

}  // namespace tegula::kernels
