#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/cuda/kernel.h"

namespace tegula::cuda {

inline bool is_empty(const Grid& grid) { return grid.x <= 0 || grid.y <= 0 || grid.z <= 0; }

/// Launches as a chain in a CUDA graph, which the driver enqueues at once. Its members need a `Scope`.
class Graph {
 public:
  explicit Graph(std::span<const backend::Launch> launches);

  /// Patches the nodes whose arguments differ, and enqueues them all. After a failure the graph is of no use.
  void enqueue(const Stream& stream, std::span<const backend::Launch> launches);

 private:
  struct Node {
    std::size_t launch = 0;
    std::shared_ptr<const backend::Executable> kernel;  // Its module must outlive the graph.
    Call call;
    CUgraphNode handle = nullptr;
  };

  std::vector<Node> nodes_;
  Owned<CUgraph, &Driver::cuGraphDestroy> graph_;
  Owned<CUgraphExec, &Driver::cuGraphExecDestroy> executable_;
};

}  // namespace tegula::cuda
