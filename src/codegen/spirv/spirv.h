// From the tile IR to SPIR-V for Vulkan 1.3, and what a host must know to launch the result.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "lang/ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// What a driver offers that changes only how a program is printed.
struct SpirvDialect {
  /// float16 keeps its subnormals, if a shader asks.
  bool keeps_subnormal_halves = true;
  /// The fragments of `Target::matrix_instructions` are not the device's, so elements reach its matrices and leave them
  /// through shared memory, beyond `Target::local_bytes`.
  bool opaque_matrices = false;
};

/// Its entry point is `main`. It takes a `SpirvBlocks` as push constants, and a uniform buffer at binding 0: a
/// `SpirvLaunch`, the address of each buffer's origin, and 8 bytes for the bits of each scalar.
struct SpirvKernel {
  std::vector<std::uint32_t> words;
  /// If `Target::lanes` divides it, subgroups must be full and of that size.
  int threads = 0;
  std::vector<std::string> checks;
  /// It draws tickets from `SpirvLaunch::counters`, so no other launch that does may run beside it.
  bool ticketed = false;
};

struct SpirvLaunch {
  std::uint64_t report = 0;    ///< The address of a `CheckReport`.
  std::uint64_t counters = 0;  ///< The address of two words, which are 0 between launches.
  std::array<std::uint32_t, 3> grid{};
  std::uint32_t first_check = 0;  ///< The code of the program's first check.
};

/// Workgroups are numbered from `first`, along x and then y. Those from number `end` on do nothing.
struct SpirvBlocks {
  std::uint32_t first = 0;
  std::uint32_t end = 0;
  std::uint32_t zero = 0;  ///< Hides values from the driver's optimiser, which cannot know that it is 0.

  friend bool operator==(const SpirvBlocks&, const SpirvBlocks&) = default;
};

SpirvKernel compile_spirv(const ir::Kernel& kernel, const Target& target, const SpirvDialect& dialect = {});
/// The same module, as assembly.
std::string print_spirv(const ir::Kernel& kernel, const Target& target, const SpirvDialect& dialect = {});

/// A discrete card with subgroups of 32 and cooperative matrices of 16 by 16.
const Target& typical_vulkan_target();

/// The shared memory that each subgroup takes for `opaque_matrices`.
std::int64_t opaque_matrix_bytes(const MatrixInstruction& mma);

/// Shows which lane holds each element of the matrices of `mma`, whose layouts it ignores. One subgroup runs it.
/// Buffer 0 is an array of `MatrixProbe::Report`, for `a`, `b` and `c` and for each lane. Buffer 1 holds the three
/// matrices, row-major and `matrix_bytes` apart.
struct MatrixProbe {
  static constexpr std::int64_t matrix_bytes = 16384;
  struct Report {
    std::uint32_t length = 0;
    std::array<std::uint32_t, 255> elements{};  ///< Their bits.
  };

  static SpirvKernel compile(const MatrixInstruction& mma, int lanes);
};

}  // namespace tegula::codegen
