// How many threads a block gets, and how they share a product.
#pragma once

#include <span>

#include "codegen/layout.h"
#include "lang/ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// The start of `Layout::threads`, for a matrix of `shape` that is made of such fragments.
std::vector<int> thread_bits(const FragmentLayout& fragment, const Shape& shape);
/// The side of the smallest square that takes whole fragments of an instruction's accumulator.
int side_of(const MatrixInstruction& mma);

struct ThreadBlock {
  int threads = 1;
  int lanes = 1;  ///< The neighbours among which threads can shuffle.
  std::span<const MatrixInstruction> instructions;
  /// One product feeds another, so each subgroup keeps whole rows.
  bool chained = false;
  /// Subgroups multiply for themselves, even where they could as a warpgroup.
  bool by_subgroups = false;

  static ThreadBlock choose(const ir::Kernel& kernel, const Target& target);

  /// Null if each thread multiplies for itself.
  const MatrixInstruction* instruction_for(const ir::Kernel& kernel, const ir::Op& dot) const;
  MatrixUnit unit_for(const ir::Kernel& kernel, const ir::Op& dot) const;
  /// Whether two warpgroups share the rows of the accumulator, and hold half of its columns each.
  bool splits_columns(const ir::Kernel& kernel, const ir::Op& dot) const;
  Layout accumulator_layout(const ir::Kernel& kernel, const ir::Op& dot) const;
  /// Of operand 0 or 1, as the threads need it.
  Layout operand_layout(const ir::Kernel& kernel, const ir::Op& dot, int operand) const;
};

}  // namespace tegula::codegen
