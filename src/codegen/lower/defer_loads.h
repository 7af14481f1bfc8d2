#pragma once

#include "codegen/thread_ir.h"

namespace tegula::codegen {

/// Matrix units idle until the barrier after a step's operands are stored. This moves the loads for the next step, with
/// their arithmetic and their branches, past that barrier, to where they run beside `load_fragment`'s products.
void defer_loads(Program& program);

}  // namespace tegula::codegen
