#pragma once

#include "codegen/thread_ir.h"

namespace tegula::codegen {

/// Matrix units idle from the barrier before a step's operands are stored to the one after. This moves the loads for
/// the next step, with their arithmetic, out from between the two, to where they run beside `load_fragment`'s products.
void defer_loads(Program& program);

}  // namespace tegula::codegen
