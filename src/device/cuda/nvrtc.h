// NVIDIA's run-time compiler, loaded on first use. Each function throws `unavailable` if it is not installed.
#pragma once

#include <string>
#include <vector>

namespace tegula::cuda {

/// Machine code for one architecture, and what the compiler said while making it.
struct Cubin {
  std::string image;
  std::string log;
};

/// "13.0".
std::string nvrtc_version();
/// The compute capabilities that it compiles for, such as 86.
std::vector<int> nvrtc_capabilities();
/// Throws `internal`, with the log, if `source` does not compile.
Cubin nvrtc_compile(const std::string& source, const std::vector<std::string>& options);

}  // namespace tegula::cuda
