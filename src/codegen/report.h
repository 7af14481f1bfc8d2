#pragma once

#include "codegen/remarks.h"
#include "codegen/thread_block.h"
#include "codegen/thread_ir.h"

namespace tegula::codegen {

/// Says which instruction each product gets. Its operands are not staged yet.
void remark_on_products(const ir::Kernel& kernel, const ThreadBlock& block, Remarks& remarks);

/// A line for each remark, in the order of the source, and then what the program takes.
std::string format_report(Remarks remarks, const Program& program);

}  // namespace tegula::codegen
