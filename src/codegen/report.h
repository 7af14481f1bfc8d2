#pragma once

#include "codegen/remarks.h"
#include "codegen/thread_block.h"
#include "codegen/thread_ir.h"

namespace tegula::codegen {

/// Says which instruction each product gets. Its operands are not staged yet.
void remark_on_products(const ir::Kernel& kernel, const ThreadBlock& block, Remarks& remarks);

/// Says what `program`, which was made of `kernel`, spends on padding, and which wishes for TMA it does not meet.
void remark_on_source(const ir::Kernel& kernel, const Program& program, const Target& target, Remarks& remarks);

/// A line for each loss that the device's own compiler has reported, at the largest tile that threads hold.
std::string format_register_losses(const ir::Kernel& kernel, bool spills, const std::string& why_serialized);

/// A line for each remark, in the order of the source, and then what the program takes.
std::string format_report(Remarks remarks, const Program& program);

}  // namespace tegula::codegen
