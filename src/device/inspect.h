// What a device's own compiler says of a kernel. No such device is needed.
#pragma once

#include <string>

#include "tegula/target.h"

namespace tegula::backend {

/// Lines on the registers and the spills that ptxas gives CUDA C++ that was printed for `target`, or on why it cannot
/// be asked.
std::string inspect_cuda(const std::string& source, const Target& target);

}  // namespace tegula::backend
