// The passes from tile IR to tile IR. lower.cpp lists them, in the order of this file.
#pragma once

#include <map>
#include <string>

#include "codegen/facts.h"
#include "codegen/thread_block.h"
#include "lang/ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// Turns each `dequantize` into operations on words. In a product of one row, the scales stay outside the sums.
void expand_dequantize(ir::Kernel& kernel);

/// Makes every extent a power of two, and turns slices and concatenations into gathers.
void pad_tiles(ir::Kernel& kernel);

/// Loads each matrix with its contiguous axis last, and transposes it afterwards, which is free.
void orient_loads(ir::Kernel& kernel);

/// Turns products of a few rows into multiplications and sums, which need no shared memory. In a loop each thread
/// keeps its own partial sums, and they meet once, after it.
void expand_skinny_dots(ir::Kernel& kernel);

/// Puts the operands of each `dot` in shared memory, outside the loops that do not change them. A left operand that
/// comes from another product stays in registers, if a matrix unit takes it.
/// With `in_pieces`, so do the operands of products that threads multiply: they pass through shared memory a part of
/// k at a time, which is slower and takes less room.
void stage_operands(ir::Kernel& kernel, const ThreadBlock& block, bool in_pieces);

/// Slots of shared memory that the `fetch` operations of one name fill in turn.
struct Ring {
  ir::Type type;
  int slots = 1;
  bool bulk = false;      ///< Filled by a producer warpgroup, most often through TMA.
  int in_flight = 0;      ///< Otherwise, how many later fetches may still be under way when one is awaited.
  bool gathered = false;  ///< The producer's threads copy the rows themselves, since TMA takes only rectangles.

  /// Whether the consumers may wait for a tile while they still have the one before.
  bool can_hold_a_slot() const { return bulk && slots > 1; }
};
std::string to_string(const Ring& ring);
using Rings = std::map<std::string, Ring>;

/// Starts the loads that feed a `dot` ahead of their use: in a producer warpgroup where there is TMA, some
/// steps early where there are asynchronous copies, and one step early, into registers, elsewhere.
Rings pipeline_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target);

/// Moves the fetches of bulk rings to a `producer`, with a copy of the control flow and the maths that they need. The
/// rest of the kernel awaits each tile, and releases it after its last use.
void specialise_warps(ir::Kernel& kernel, const Rings& rings);

/// In a loop where one product feeds another, as in attention, puts off each step's second product until the next
/// step's first has started. The threads then work on the one's result while the matrix unit makes the other's.
void rotate_loops(ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings);

/// In a loop that only accumulates, lets each step's products run on into the next step.
void overlap_steps(ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings);

/// With the hint `prefetch`, adds a `prologue` that asks the cache for the kernel's first loads, where their addresses
/// follow from the arguments alone.
void prefetch_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target);

}  // namespace tegula::codegen
