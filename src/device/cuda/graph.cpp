#include "device/cuda/graph.h"

namespace tegula::cuda {

Graph::Graph(std::span<const backend::Launch> launches) {
  CUgraph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), "creating a graph");
  graph_.reset(graph);

  nodes_.reserve(launches.size());
  const CUgraphNode* previous = nullptr;
  for (std::size_t i = 0; i < launches.size(); ++i) {
    if (is_empty(launches[i].grid)) continue;
    Node& node = nodes_.emplace_back(i, launches[i].kernel);
    node.call.assign(launches[i]);
    check(driver().cuGraphAddKernelNode(&node.handle, graph, nullptr, 0, &node.call.parameters()),
          "adding a kernel to a graph");
    if (previous != nullptr) {
      const CUgraphEdgeData early{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                  .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
      const CUgraphEdgeData* edge = node.call.starts_early() ? &early : nullptr;
      check(driver().cuGraphAddDependencies(graph, previous, &node.handle, edge, 1), "ordering a graph's kernels");
    }
    previous = &node.handle;
  }

  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiating a graph");
  executable_.reset(executable);
}

void Graph::enqueue(const Stream& stream, std::span<const backend::Launch> launches) {
  for (Node& node : nodes_) {
    if (!node.call.assign(launches[node.launch])) continue;
    check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), node.handle, &node.call.parameters()),
          "patching a graph");
  }
  check(driver().cuGraphLaunch(executable_.get(), stream.handle()), "launching a graph");
}

}  // namespace tegula::cuda
