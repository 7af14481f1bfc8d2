// What a device's own compiler says of a kernel. No such device is needed.
#pragma once

#include <string>

#include "tegula/target.h"

namespace tegula::backend {

struct Inspection {
  std::string summary;  ///< Lines on the registers and the spills, or on why the compiler cannot be asked.
  bool spills = false;
  std::string why_serialized;  ///< Empty unless a warpgroup's matrix instructions must wait for each other.
};

/// What ptxas makes of CUDA C++ that was printed for `target`.
Inspection inspect_cuda(const std::string& source, const Target& target);

}  // namespace tegula::backend
