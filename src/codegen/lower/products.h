// A product of tiles in shared memory, by each of the three means that a GPU may have.
#pragma once

#include <variant>

#include "codegen/lower/shared_memory.h"

namespace tegula::codegen {

struct Product {
  std::int64_t m = 0, n = 0, k = 0;
  Dtype dtype = float32;
  const MatrixInstruction* instruction = nullptr;  ///< Null for multiply-adds.
  std::variant<SharedTile, Fragment> a;            ///< In registers only for a matrix unit.
  SharedTile b;
  Layout a_layout, b_layout;
  /// Plain values for `multiply_by_threads`. The matrix units update variables.
  Fragment accumulator;
  /// More multiply-adds than this to a thread become a loop, which compiles faster.
  std::int64_t most_unrolled = 0;
};

/// Multiply-adds, on operands that each thread reads for itself.
Regs multiply_by_threads(Emitter& out, SharedMemory& memory, const Product& product);

/// The same for operands in registers, which pass through shared memory a part of k at a time.
Regs multiply_in_pieces(Emitter& out, SharedMemory& memory, Product product, const Fragment& a, const Fragment& b);

/// The matrix instruction of a subgroup, which takes its operands in registers.
void multiply_by_subgroups(Emitter& out, SharedMemory& memory, const Product& product);

/// Starts `wgmma`. `group` numbers this thread's warpgroup. Without `accumulate`, the accumulator's variables are only
/// written.
void start_warpgroup_product(Emitter& out, SharedMemory& memory, const Product& product, Reg group, bool accumulate);
/// For an instruction whose accumulator is good for only so many terms. Each run of them starts from zero, and is then
/// added to the plain values of `product.accumulator`.
Regs multiply_and_promote(Emitter& out, SharedMemory& memory, const Product& product, Reg group);
/// Waits until at most `pending` products are under way.
void wait_for_warpgroup(Emitter& out, int pending);
/// Keeps the CUDA compiler from moving a use of `variables` across this point.
void pin(Emitter& out, const Regs& variables);

}  // namespace tegula::codegen
