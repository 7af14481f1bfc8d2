// Results take over the memory of donated inputs.
#pragma once

#include <vector>

#include "graph/scheduler.h"

namespace tegula::graph {

/// Gives each output that has no other home a donated input of its size, if there is one: by preference one that a map
/// turns into it element by element, and otherwise one that is no longer needed when it is first written.
void reuse_donations(const Graph& graph, Schedule& schedule, std::vector<int>& homes);

}  // namespace tegula::graph
