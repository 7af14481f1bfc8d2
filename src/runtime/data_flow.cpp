#include "runtime/data_flow.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

using backend::DataFlow;

bool has_checks(const ir::Kernel& kernel) {
  bool found = false;
  ir::walk(kernel.body, [&](const ir::Op& op) { found = found || ir::effects(op.code).raises; });
  return found;
}

/// `part` is `step`, or one of its maps.
DataFlow::Node node_of(const graph::Step& part, const graph::Step& step, int report) {
  DataFlow::Node node{part.reads, part.writes, report};
  for (const auto& [from, to] : step.overwrites) {
    if (std::ranges::count(part.writes, to) > 0) node.reads.push_back(from);
  }
  return node;
}

}  // namespace

DataFlow data_flow(const graph::Graph& graph, const graph::Plan& plan, const graph::Calls& calls,
                   const Device& device) {
  constexpr int most_reports = backend::max_reports - 1;
  // On a checked device every launch can fail.
  const bool checked = device.backend()->identity().options.checked;
  DataFlow flow{.values = static_cast<int>(plan.places.size()), .outputs = graph.outputs};
  for (const graph::Graph::Input& input : graph.inputs) flow.inputs.push_back(input.value);
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const graph::Step& step = plan.steps[i];
    const bool can_fail = checked || has_checks(calls.distinct[calls.places[i]].kernel);
    // The launches of a longer program share the last report.
    if (can_fail) flow.reports = std::min(flow.reports + 1, most_reports);
    const int report = flow.launch_reports.emplace_back(can_fail ? flow.reports - 1 : -1);
    if (step.maps.size() <= 1) {
      flow.nodes.push_back(node_of(step, step, report));
      continue;
    }
    for (const kernels::Map& map : step.maps) {
      const graph::Step part = graph::Step::of_map(step.name, map);
      const bool may_be_to_blame = checked || (can_fail && has_checks(part.record(device.target()).kernel));
      flow.nodes.push_back(node_of(part, step, may_be_to_blame ? report : -1));
    }
  }
  return flow;
}

}  // namespace tegula::runtime
