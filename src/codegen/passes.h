// The passes between the tile IR and the thread IR. `lower` runs them in the order of this file.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/facts.h"
#include "codegen/layout.h"
#include "lang/ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// Makes every extent a power of two, and turns slices and concatenations into gathers.
void pad_tiles(ir::Kernel& kernel);

/// Loads each matrix with its contiguous axis last, and transposes it afterwards, which is free.
void orient_loads(ir::Kernel& kernel);

/// Turns products of a few rows into multiplications and sums, which need no shared memory. In a loop each thread
/// keeps its own partial sums, and they meet once, after it.
void expand_thin_dots(ir::Kernel& kernel);

/// Who works on a block.
struct Team {
  int threads = 1;
  int lanes = 1;  ///< The neighbours among which threads can shuffle.
  MatrixUnit unit = MatrixUnit::none;
  /// One product feeds another, so each warp keeps whole rows.
  bool chained = false;

  static Team choose(const ir::Kernel& kernel, const Target& target);

  MatrixUnit unit_for(const ir::Kernel& kernel, const ir::Op& dot) const;
  Layout sum_layout(const ir::Kernel& kernel, const ir::Op& dot) const;
  /// Of operand 0 or 1, as the threads need it.
  Layout operand_layout(const ir::Kernel& kernel, const ir::Op& dot, int operand) const;
};

/// Puts the operands of each `dot` in shared memory, outside the loops that do not change them. A left operand that
/// comes from another product stays in registers, if a matrix unit takes it.
/// With `in_pieces`, so do the operands of products that threads multiply: they pass through shared memory a part of
/// k at a time, which is slower and takes less room.
void stage_operands(ir::Kernel& kernel, const Team& team, bool in_pieces);

/// Slots of shared memory that the `fetch` operations of one name fill in turn.
struct Ring {
  ir::Type type;
  int slots = 1;
  bool bulk = false;      ///< Filled by a producer warpgroup, most often through the copy engine.
  int in_flight = 0;      ///< Otherwise, how many later fetches may still be under way when one is awaited.
  bool gathered = false;  ///< The producer's threads copy the rows themselves, since the engine takes only rectangles.
};
using Rings = std::map<std::string, Ring>;

/// Starts the loads that feed a `dot` ahead of their use: in a producer warpgroup where there is a copy engine, some
/// steps early where there are asynchronous copies, and one step early, into registers, elsewhere.
Rings pipeline_loads(ir::Kernel& kernel, const Team& team, const Target& target);

/// A layout for each value, by id, spread outward from products and then from the largest loads and stores.
/// That of a staged tile is its reader's.
std::vector<Layout> assign_layouts(const ir::Kernel& kernel, const Facts& facts, const Team& team);

/// The layout in which neighbouring threads touch neighbouring memory.
Layout access_layout(const ir::Access& access, const ir::Type& type, const Facts& facts, const Team& team);

/// Of the operand of a broadcast, a reshape or a transpose, in its result.
Embedding view_embedding(const ir::Kernel& kernel, const ir::Op& view);

}  // namespace tegula::codegen
