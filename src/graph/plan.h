// A graph as launches and the memory that they use.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/arena.h"
#include "graph/graph.h"
#include "graph/step.h"

namespace tegula::graph {

/// Its buffers are the graph's inputs, and then those that each run allocates.
struct Plan {
  std::vector<Step> steps;
  std::vector<std::int64_t> allocations;  ///< In bytes.
  std::vector<Place> places;              ///< By value.
  /// The buffer of each output, which has it to itself. It is an input's if the program writes over that.
  std::vector<int> outputs;
  std::int64_t arena_bytes = 0;
};

Plan plan(const Graph& graph, const Target& target);

/// The inputs, the operations of each launch, and the outputs.
std::string to_string(const Graph& graph, const Plan& plan);

}  // namespace tegula::graph
