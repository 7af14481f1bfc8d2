// From the tile IR to source text for a GPU.
#pragma once

#include <string>
#include <string_view>

#include "codegen/thread_ir.h"
#include "lang/ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// Throws `unsupported`, with the author's file and line, if the target cannot hold the kernel's tiles. The program
/// points to the target's matrix instructions.
Program lower(const ir::Kernel& kernel, const Target& target);

/// For people: each product's instruction, how its operands arrive, what was lost and why, and what the block takes.
std::string report(const ir::Kernel& kernel, const Target& target);

/// Throws `invalid_argument`, with the passes' names, unless one has this name.
void require_pass(std::string_view name);
/// The kernel as `lower` has it after that pass: tile IR, or after the last, thread IR.
std::string print_after(std::string_view pass, const ir::Kernel& kernel, const Target& target);
/// The thread IR's text form. An `immediate` of 0 is left out.
std::string to_string(const Program& program);

/// CUDA C++ without includes. The entry point is `kernel`, launched on a one-dimensional grid with
/// `shared_bytes[vectors]` of dynamic shared memory. Its parameters, in order:
///  - each tensor map, by value;
///  - a pointer to each buffer's origin;
///  - the bits of each scalar, in 4 bytes or, for a dtype of 8 bytes, in 8;
///  - the grid's x, y and z, as int32;
///  - if there are checks, a pointer to a `CheckReport` and the uint32 code of the first check.
std::string print_cuda(const Program& program);

/// Written by the first check that fails, which is the one that swaps its code for a zero.
struct CheckReport {
  std::uint32_t code = 0;
  std::array<std::uint32_t, 4> words{};  ///< Two int64 values, low words first.
};

}  // namespace tegula::codegen
