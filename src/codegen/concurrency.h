// What a kernel's atomics ask of the blocks that run it together.
#pragma once

#include "codegen/facts.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// Whether a block may wait for another.
bool may_spin(const ir::Kernel& kernel, const Facts& facts);

/// Whether blocks are numbered in the order that they start, so that one may wait for any earlier.
inline bool draws_tickets(const ir::Kernel& kernel, const Facts& facts, const Target& target) {
  return target.ordered_atomics && may_spin(kernel, facts);
}

/// Whether the kernel touches `buffer` only by atomics that commute, and looks at none of their results. No block can
/// then tell in which order they happen.
bool only_accumulates(const ir::Kernel& kernel, const Facts& facts, int buffer);

/// Throws `unsupported` for atomics that the target lacks: those of 64 bits, or orders that other blocks could miss.
void require_atomics(const ir::Kernel& kernel, const Target& target);

}  // namespace tegula::codegen
