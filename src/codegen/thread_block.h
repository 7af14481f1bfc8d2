// How many threads a block gets, and how they share a product.
#pragma once

#include "codegen/layout.h"
#include "lang/ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

struct ThreadBlock {
  int threads = 1;
  int lanes = 1;  ///< The neighbours among which threads can shuffle.
  MatrixUnit unit = MatrixUnit::none;
  /// One product feeds another, so each warp keeps whole rows.
  bool chained = false;

  static ThreadBlock choose(const ir::Kernel& kernel, const Target& target);

  MatrixUnit unit_for(const ir::Kernel& kernel, const ir::Op& dot) const;
  Layout accumulator_layout(const ir::Kernel& kernel, const ir::Op& dot) const;
  /// Of operand 0 or 1, as the threads need it.
  Layout operand_layout(const ir::Kernel& kernel, const ir::Op& dot, int operand) const;
};

}  // namespace tegula::codegen
