// Changes to the order of a finished program, where the device's compiler would keep a slower one.
#pragma once

#include "codegen/thread_ir.h"

namespace tegula::codegen {

/// After a loop of warpgroups' products, moves each load and computation down to its first use. The accumulators take
/// half of the registers, and whole tiles beside them, each made before the next, would not fit.
void order_epilogue(Program& program);

/// In a loop that only copies operands and multiplies them, starts the copies once the products are under way. Their
/// addresses are then worked out while the matrix unit is busy.
void copy_under_products(Program& program);

}  // namespace tegula::codegen
