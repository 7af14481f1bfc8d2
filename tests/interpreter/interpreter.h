// Runs any target's thread IR on the host, so that a machine without a GPU checks the programs that real cards get.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "codegen/thread_ir.h"
#include "tegula/error.h"

namespace tegula::interpreter {

struct Buffer {
  std::span<std::byte> memory;  ///< Starts on a multiple of 16 bytes.
  std::int64_t origin = 0;      ///< In bytes.
};

struct Launch {
  Grid grid;
  std::vector<Buffer> buffers;
  std::vector<std::uint64_t> scalars;
  int lanes = 1;  ///< The threads of a subgroup.
};

/// Runs one block after another, or one cluster, and gives the error of the first check that failed, if any.
///
/// Throws `internal` for a program that is at fault, whatever values it would give here:
///  - two accesses to shared memory race, where one may be an asynchronous copy's or a product's;
///  - a barrier does not meet, or the block waits for good;
///  - a block uses the shared memory of one that has ended;
///  - an accumulator is used while its product is under way;
///  - an access is misaligned, or outside its memory.
///
/// It does not check that `async_fence` and `mma_fence` are there, nor for races in global memory.
std::optional<Error> interpret(const codegen::Program& program, const Launch& launch);

}  // namespace tegula::interpreter
