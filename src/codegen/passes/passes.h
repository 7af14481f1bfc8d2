// The passes from tile IR to tile IR. lower.cpp lists them, in the order of this file.
#pragma once

#include "codegen/facts.h"
#include "codegen/remarks.h"
#include "codegen/ring.h"
#include "codegen/thread_block.h"
#include "lang/ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// Turns each `dequantize` into operations on words. In a product of one row, the scales stay outside the sums.
void expand_dequantize(ir::Kernel& kernel, const Target& target);

/// Makes every extent a power of two, and turns slices and concatenations into gathers.
void pad_tiles(ir::Kernel& kernel);

/// Loads each matrix with its contiguous axis last, and transposes it afterwards, which is free.
void orient_loads(ir::Kernel& kernel);

/// Turns products of a few rows into multiplications and sums, which need no shared memory. In a loop each thread
/// keeps its own partial sums, and they meet once, after it.
void expand_skinny_dots(ir::Kernel& kernel, Remarks& remarks);

/// Turns a `for_` whose products stand under an `if_` into a `while_` over the steps that take it, if the counter tells
/// which they are. The passes below then find no branch.
void skip_idle_steps(ir::Kernel& kernel, const Target& target);

/// Where a loop dequantises the right operand of a product, makes that the left operand of the transposed product,
/// which a matrix unit takes from registers.
void swap_packed_operands(ir::Kernel& kernel, const Target& target);
/// Whether a loop finds each next step by an inner one, as those do. A producer must then be further ahead.
bool searches_for_steps(const ir::Kernel& kernel);

/// Puts the operands of each `dot` in shared memory, outside the loops that do not change them. A left operand that
/// comes from another product, or is dequantised, stays in registers, if a matrix unit takes it.
/// With `in_pieces`, so do the operands of products that threads multiply: they pass through shared memory a part of
/// k at a time, which is slower and takes less room.
void stage_operands(ir::Kernel& kernel, const ThreadBlock& block, bool in_pieces);

/// In a loop, routes the loads that an operand is dequantised from through a `stage` and an `unstage`, so that they
/// are pipelined as operands are. With the hint `stages`, so are all the loads of a skinny product with packed weights.
void stage_packed_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target);

/// In a loop of warpgroups' products, does the same for single rows that a left operand is computed from, such as a
/// number for each column of the scores. The threads then need no registers for them while they are on their way.
void stage_row_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target);

/// Starts the loads that feed a `dot` ahead of their use: in a producer warpgroup where there is TMA, some
/// steps early where there are asynchronous copies, and one step early, into registers, elsewhere.
/// If it `may_fill_memory`, a stage that the producer needs can take the room that would be left for other tiles.
Rings pipeline_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target, bool may_fill_memory,
                     Remarks& remarks);

/// Moves the producer's fetches to a region of its own, with a copy of the control flow and the maths that they need.
/// The rest of the kernel awaits each tile, and releases it after its last use.
void specialise_warps(ir::Kernel& kernel, const Rings& rings);

/// In a loop where one product feeds another, as in attention, puts off each step's second product until the next
/// step's first has started. The threads then work on the one's result while the matrix unit makes the other's.
void rotate_loops(ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings, Remarks& remarks);

/// In any other loop of several products with maths between them, as in attention's derivative, starts each where it
/// stands and waits for it only where its result is needed.
void defer_waits(ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings, Remarks& remarks);

/// In a loop that only accumulates, lets each step's products run on into the next step. An operand that the threads
/// compute gets a ring of two slots, so that they make the next while the matrix unit reads the last.
void overlap_steps(ir::Kernel& kernel, const ThreadBlock& block, Rings& rings, Remarks& remarks);

/// With the hint `cluster`, turns each fetch by TMA into a `multicast` whenever the blocks of a cluster turn out to
/// make it alike. Blocks that only fill a cluster repeat the last one's work, and store nothing.
void multicast_loads(ir::Kernel& kernel, const Target& target, Rings& rings, Remarks& remarks);

/// With the hint `prefetch`, adds a `prologue` that asks the cache for the kernel's first loads, where their addresses
/// follow from the arguments alone.
void prefetch_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target);

}  // namespace tegula::codegen
