#pragma once

#include "lang/ir.h"

namespace tegula::ir {

/// Drops the operations, results and carried values that no effect depends on, and numbers the other values afresh.
void drop_dead_code(Kernel& kernel);

}  // namespace tegula::ir
