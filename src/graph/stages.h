// A graph, cut at its regions. The stages pass memory to each other in slots: one for each of the graph's values, and
// some more.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/region.h"

namespace tegula::graph {

struct Stage {
  /// A graph between slots. It may hold regions in turn.
  struct Call {
    Graph graph;
    std::vector<int> inputs;
    std::vector<int> outputs;
  };

  /// An array of which each step of a scan sees one row, in a slot of its own.
  struct Rows {
    int array = 0;
    int row = 0;
    std::int64_t stride = 0;  ///< In bytes.
  };

  /// Nothing for the operations between regions, which are one call.
  std::optional<Control> control;
  /// A region's bodies, which keep a loop's carries in the same slots from step to step.
  std::vector<Call> calls;
  int predicate = -1;
  std::vector<Rows> scanned;
  std::vector<Rows> stacked;  ///< The stage allocates these.
  /// The slots that no later stage needs.
  std::vector<int> released;
};

struct Stages {
  std::vector<Stage> list;
  int slots = 0;
};

/// Leaves out the carries and the results of regions that no output depends on.
Stages cut_at_regions(const Graph& graph);

}  // namespace tegula::graph
