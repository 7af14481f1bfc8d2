// GPUs as the compiler sees them.
#pragma once

#include <span>

#include "tegula/target.h"

namespace tegula::interpreter {

/// An H100.
Target hopper();
/// What every card from sm_80 on has.
Target ampere();
/// A discrete card under WebGPU: typed memory, subgroups of 32, and no matrix instructions.
Target webgpu_card();
/// Subgroups of 16, whose instruction takes 8 rows and gives each lane a column, as on Intel's Xe.
Target subgroups_of_16();
/// Subgroups of 64, whose instruction gives each lane four rows of a column, as on AMD's CDNA.
Target subgroups_of_64();
/// A discrete card under Vulkan: 48 KiB of shared memory, and no asynchronous copies.
Target vulkan_card();
/// Subgroups of 32, whose two halves hold the same operands, as on AMD's RDNA 3 under Vulkan.
Target rdna3();

}  // namespace tegula::interpreter
