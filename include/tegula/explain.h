// What the compiler makes of a computation.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tegula/target.h"
#include "tegula/tensor.h"

namespace tegula {

enum class Emit : std::uint8_t { graph, tile, report, cuda, wgsl, spirv };

struct ExplainOptions {
  /// The form in which kernels are shown. With `graph` they have no source. A `report` says what the GPU compiler has
  /// made of each: its instructions, how operands arrive, what it takes, and what was lost, why and at which line.
  Emit emit = Emit::graph;
  /// By default the device's own. If that does not run the language asked for, an H100's for CUDA, a browser's
  /// defaults for WGSL, and a usual card's for SPIR-V.
  std::optional<Target> target;
  /// The name of a pass of the GPU compiler, such as "pipeline_loads". The kernels are then shown as it leaves them,
  /// and after the last, "lower", as thread IR. On a CPU that is for an H100. An unknown name's error lists the passes.
  std::string after;
};

struct Explanation {
  struct Kernel {
    std::string name;
    std::string source;
  };

  /// The operations, grouped by the launch that they were fused into.
  std::string graph;
  /// The distinct kernels, in the order of their first launch.
  std::vector<Kernel> kernels;
  std::int64_t launches = 0;
  /// The memory that intermediate values share.
  std::int64_t arena_bytes = 0;
};

/// The program that `eval(tensors)` would run. Nothing is compiled for the device, or launched.
Explanation explain(const std::vector<Tensor>& tensors, const ExplainOptions& options = {});

/// The kernels' sources if it has them, and otherwise the graph.
std::string to_string(const Explanation& explanation);

}  // namespace tegula
