// The instructions that CUDA C++ cannot ask for without a header, as inline assembly.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "codegen/thread_ir.h"

namespace tegula::codegen {

struct Ptx {
  std::string text;         ///< %0... name the instruction's results, and then its arguments.
  std::size_t updated = 0;  ///< How many of the first arguments are variables that it writes.
  bool has_effects = true;
};

/// Nothing if C++ can say it.
std::optional<Ptx> to_ptx(const Instruction& instruction, const Program& program);

}  // namespace tegula::codegen
