// An operation that holds graphs of its own: a branch or a loop.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace tegula::graph {

/// How a region runs its bodies. Its inputs are the carries, then the arrays that it scans, and then the rest. Its
/// results start with the carries.
struct Control {
  enum class Kind : std::uint8_t {
    call,    ///< It runs its one body, with which nothing outside shares work.
    branch,  ///< It runs the first body if its first input is true, and otherwise the second.
    loop,    ///< While the second body gives true, the first gives new carries.
    scan,    ///< Its body gets a row of each scanned array, and gives new carries and a row of each further result.
  };

  Kind kind = Kind::call;
  int carries = 0;
  int scanned = 0;
  std::int64_t length = 0;
  bool reverse = false;
};

/// The name of the function that makes such a region.
std::string to_string(Control::Kind kind);

class Region : public Primitive {
 public:
  struct Body {
    Graph graph;  ///< Without outputs.
    /// By input of the graph: the region's input whose row-major elements it holds.
    std::vector<int> sources;
    std::vector<Use> results;
  };

  Region(Control control, std::vector<Body> bodies) : control_(control), bodies_(std::move(bodies)) {}

  const Control& control() const { return control_; }
  const std::vector<Body>& bodies() const { return bodies_; }

  std::string name() const final { return to_string(control_.kind); }
  std::string parameters() const final;
  /// Refuses: a graph is cut into stages at its regions before it is scheduled.
  void schedule(const Op& op, Scheduler& scheduler) const final;

 private:
  Control control_;
  std::vector<Body> bodies_;
};

/// Null for any other operation.
const Region* as_region(const Op& op);
bool has_regions(const Graph& graph);

}  // namespace tegula::graph
