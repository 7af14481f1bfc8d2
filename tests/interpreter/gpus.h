// GPUs as the compiler sees them.
#pragma once

#include <span>

#include "codegen/matrix_instruction.h"

namespace tegula::interpreter {

struct Gpu {
  Target target;
  std::span<const codegen::MatrixInstruction> instructions;
};

/// An H100.
Gpu hopper();
/// What every card from sm_80 on has.
Gpu ampere();
/// A discrete card under WebGPU: typed memory, subgroups of 32, and no matrix instructions.
Gpu webgpu_card();
/// Subgroups of 16, whose instruction takes 8 rows and gives each lane a column, as on Intel's Xe.
Gpu subgroups_of_16();
/// Subgroups of 64, whose instruction gives each lane four rows of a column, as on AMD's CDNA.
Gpu subgroups_of_64();

}  // namespace tegula::interpreter
