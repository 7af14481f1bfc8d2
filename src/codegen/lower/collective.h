// What reductions, scans and sorts are made of.
#pragma once

#include <cstdint>

#include "codegen/lower/shared_memory.h"

namespace tegula::codegen {

/// Runs the region of a `reduce` or a `scan` on two tuples, one after the other in `arguments`.
Regs combine(Emitter& out, const ir::Kernel& kernel, const ir::Region& combiner, const Regs& arguments);

/// The `reg` of thread `thread_index ^ distance`, which is among the target's lanes.
Reg shuffle(Emitter& out, Reg reg, std::int64_t distance);

/// Trades registers between any two threads of a block.
class Exchange {
 public:
  Exchange(Emitter& out, SharedMemory& memory, int lanes, int threads)
      : out_(out), memory_(memory), lanes_(lanes), threads_(threads) {}

  /// The `regs` of thread `thread_index ^ distance`: by shuffles if it is near, and otherwise through shared memory.
  Regs with(std::int64_t distance, const Regs& regs) const;

 private:
  Regs through_memory(std::int64_t distance, const Regs& words) const;

  Emitter& out_;
  SharedMemory& memory_;
  int lanes_, threads_;
};

/// The bit of the thread's index that supplies `bit` of an element's, as a mask. It is 0 for one that counts registers.
std::int64_t thread_mask(const Layout& layout, int bit);
/// Whether that bit of the thread's index is set.
Reg has_thread_bit(Emitter& out, std::int64_t mask);

}  // namespace tegula::codegen
