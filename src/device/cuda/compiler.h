// From a kernel to machine code. Nothing here needs a GPU or its driver, so any machine can check what a card would
// run.
#pragma once

#include <string>

#include "codegen/cuda/architecture.h"
#include "device/cuda/nvrtc.h"

namespace tegula::ir {
struct Kernel;
}

namespace tegula::backend {
class DiskCache;
}

namespace tegula::cuda {

/// Compiles CUDA C++, unless `cache` has it. `waiting_threads` are those of a block that mostly waits for memory, or 0.
Cubin compile(const std::string& source, const Architecture& architecture, backend::DiskCache* cache = nullptr,
              int waiting_threads = 0);
/// Lowers a kernel that was traced for `architecture.target()`, and compiles that.
Cubin compile(const ir::Kernel& kernel, const Architecture& architecture, backend::DiskCache* cache = nullptr);

/// What ptxas says about the quality of a kernel.
struct Diagnostics {
  int registers = 0;
  int spill_bytes = 0;  ///< Stores and loads together.
  bool wgmma_serialized = false;
  bool setmaxnreg_ignored = false;

  static Diagnostics parse(const std::string& log);

  /// Whether the kernel runs as its author meant it to.
  bool clean() const { return spill_bytes == 0 && !wgmma_serialized && !setmaxnreg_ignored; }
};

}  // namespace tegula::cuda
