// From a kernel to machine code. Nothing here needs a GPU or its driver, so any machine can check what a card would
// run.
#pragma once

#include <cstdint>
#include <string>

#include "device/cuda/nvrtc.h"
#include "tegula/target.h"

namespace tegula::ir {
struct Kernel;
}

namespace tegula::backend {
class DiskCache;
}

namespace tegula::cuda {

/// The oldest compute capability that we run on.
inline constexpr int baseline_capability = 80;

struct Architecture {
  int capability = baseline_capability;  ///< 80 for sm_80.
  bool baseline = false;                 ///< As `DeviceOptions::baseline`.

  /// "sm_80", or "sm_90a" where Hopper's own instructions are used.
  std::string name() const;
  /// For a card with this many multiprocessors, and this much shared memory for a block.
  Target target(int multiprocessors, std::int64_t shared_bytes) const;
  /// For the usual card of the architecture: an A100 for 80, an H100 for 90.
  Target target() const;
};

/// Compiles CUDA C++, unless `cache` has it.
Cubin compile(const std::string& source, const Architecture& architecture, backend::DiskCache* cache = nullptr);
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
