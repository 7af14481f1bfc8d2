// The operands of products that a loop dequantises.
#pragma once

#include <set>
#include <vector>

#include "codegen/facts.h"
#include "codegen/thread_block.h"

namespace tegula::codegen {

/// The loads of `region` that `tile` is dequantised from, if it is: some hold integers or bytes, and together they are
/// smaller than it.
std::vector<ir::Value> packed_loads(const ir::Kernel& kernel, const Facts& facts, const ir::Region& region,
                                    ir::Value tile);

/// The products, by their results, whose left operand each thread dequantises straight into its own fragments.
std::set<ir::Value> dequantised_in_registers(const ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block);

}  // namespace tegula::codegen
