#pragma once

#include "lang/ir.h"

namespace tegula::ir {

/// Turns each `dot` with batch axes, which only the recorder makes, into one for each matrix. The tiles that it reads
/// and writes are split too, through loops and as far as the loads and stores. So back ends get the kernel that the
/// author would have unrolled, whose operands are pipelined and whose accumulators stay in registers.
void split_batches(Kernel& kernel);

}  // namespace tegula::ir
