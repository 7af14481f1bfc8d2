#pragma once

#include "codegen/thread_ir.h"

namespace tegula::codegen {

/// After a loop of warpgroups' products, moves each load and computation down to its first use. The accumulators take
/// half of the registers, and whole tiles beside them, each made before the next, would not fit.
void order_epilogue(Program& program);

}  // namespace tegula::codegen
