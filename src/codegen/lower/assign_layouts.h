// Which thread holds which elements of each tile.
#pragma once

#include <vector>

#include "codegen/facts.h"
#include "codegen/thread_block.h"

namespace tegula::codegen {

/// A layout for each value, by id, spread outward from products and then from the largest loads and stores.
/// That of a staged tile is its reader's.
std::vector<Layout> assign_layouts(const ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block);

/// The layout in which neighbouring threads touch neighbouring memory.
Layout access_layout(const ir::Access& access, const ir::Type& type, const Facts& facts, const ThreadBlock& block);

/// Of the operand of a broadcast, a reshape or a transpose, in its result.
Embedding view_embedding(const ir::Kernel& kernel, const ir::Op& view);

}  // namespace tegula::codegen
