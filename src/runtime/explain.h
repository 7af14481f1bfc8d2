#pragma once

#include "graph/graph.h"
#include "tegula/explain.h"

namespace tegula::runtime {

/// The target whose kernels `explain` shows.
Target explained_target(const Device& device, const ExplainOptions& options);

Explanation explain(const graph::Graph& graph, const Device& device, const ExplainOptions& options);

}  // namespace tegula::runtime
