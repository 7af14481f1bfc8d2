#include "graph/plan.h"

#include <algorithm>
#include <numeric>

#include "core/extent.h"
#include "core/text.h"
#include "graph/bundle.h"
#include "graph/donation.h"
#include "graph/join_rows.h"
#include "graph/scheduler.h"

namespace tegula::graph {
namespace {

Step copy_step(const Step::Overwrite& overwrite, const Type& type) {
  const Layout flat = Layout::row_major({element_count(type.shape)});
  return Step::of_map("copy", {kernels::load_formula({to_operand({overwrite.from, flat}, type.dtype)}),
                               {to_operand({overwrite.to, flat}, type.dtype)}});
}

/// Lets a step write over a value that nothing needs afterwards, and copies any other first. Gives each value's home:
/// the first value that was in its memory.
std::vector<int> resolve_overwrites(const Graph& graph, Schedule& schedule) {
  std::vector<int> uses_left(schedule.types.size());
  for (const Step& step : schedule.steps) {
    for (const int value : step.reads) ++uses_left[value];
    for (const Step::Overwrite& overwrite : step.overwrites) ++uses_left[overwrite.from];
  }
  for (const int output : graph.outputs) ++uses_left[output];
  for (const Graph::Input& input : graph.inputs) uses_left[input.value] += input.donated ? 0 : 1;

  std::vector<int> homes(schedule.types.size());
  std::iota(homes.begin(), homes.end(), 0);
  std::vector<Step> steps;
  for (Step& step : schedule.steps) {
    for (const Step::Overwrite& overwrite : step.overwrites) {
      if (--uses_left[overwrite.from] == 0) {
        homes[overwrite.to] = homes[overwrite.from];
      } else if (schedule.types[overwrite.to].bytes() > 0) {
        steps.push_back(copy_step(overwrite, schedule.types[overwrite.to]));
      }
    }
    for (const int value : step.reads) --uses_left[value];
    steps.push_back(std::move(step));
  }
  schedule.steps = std::move(steps);
  return homes;
}

/// Puts the homes that have no place yet in the arena.
void place_intermediates(Plan& plan, const Schedule& schedule, const std::vector<int>& homes, int first_buffer,
                         const Target& target) {
  std::vector<Tenant> tenants;
  std::vector<int> tenant_of(homes.size(), -1);
  for (int time = 0; time < std::ssize(plan.steps); ++time) {
    const auto touch = [&](const std::vector<int>& values) {
      std::vector<int> touched;
      for (const int value : values) {
        const int home = homes[value];
        if (plan.places[home].buffer >= 0) continue;
        if (tenant_of[home] < 0) {
          tenant_of[home] = static_cast<int>(tenants.size());
          tenants.push_back({.bytes = schedule.types[home].bytes(), .first = time});
        }
        tenants[touched.emplace_back(tenant_of[home])].last = time;
      }
      return touched;
    };
    const std::vector<int> read = touch(plan.steps[time].reads);
    for (const int written : touch(plan.steps[time].writes)) {
      if (!target.exclusive_writes) continue;
      for (const int rival : read) {
        tenants[written].rivals.push_back(rival);
        tenants[rival].rivals.push_back(written);
      }
    }
  }

  const Arena arena = plan_arena(tenants, target.max_buffer_bytes);
  for (std::size_t home = 0; home < homes.size(); ++home) {
    if (tenant_of[home] < 0) continue;
    plan.places[home] = arena.places[tenant_of[home]];
    plan.places[home].buffer += first_buffer;
  }
  for (const std::int64_t bytes : arena.buffer_bytes) plan.arena_bytes += plan.allocations.emplace_back(bytes);
}

}  // namespace

Plan plan(const Graph& graph, const Target& target) {
  Schedule scheduled = schedule(graph, target);
  join_rows(scheduled, target);
  std::vector<int> homes = resolve_overwrites(graph, scheduled);
  reuse_donations(graph, scheduled, homes);
  Plan plan{.steps = bundle_maps(std::move(scheduled.steps), homes, target, graph.outputs.size() == 1),
            .places = std::vector<Place>(homes.size())};

  int buffers = 0;
  for (const Graph::Input& input : graph.inputs) plan.places[input.value].buffer = buffers++;
  for (const int output : graph.outputs) {
    Place& place = plan.places[homes[output]];
    if (place.buffer < 0) {
      place.buffer = buffers++;
      plan.allocations.push_back(graph.types[output].bytes());
    }
    plan.outputs.push_back(place.buffer);
  }
  place_intermediates(plan, scheduled, homes, buffers, target);
  for (std::size_t value = 0; value < homes.size(); ++value) plan.places[value] = plan.places[homes[value]];
  return plan;
}

std::string to_string(const Graph& graph, const Plan& plan) {
  std::string text;
  for (const Graph::Input& input : graph.inputs) {
    const Type& type = graph.types[input.value];
    text += str("input %", input.value, ": ", type.dtype, type.shape, input.donated ? " donated\n" : "\n");
  }
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    text += str("launch ", i, ": ", plan.steps[i].name, '\n');
    std::vector<int> ops = plan.steps[i].ops;
    std::ranges::sort(ops);
    ops.erase(std::ranges::unique(ops).begin(), ops.end());
    for (const int op : ops) text += str("  ", to_string(graph, graph.ops[op]), '\n');
  }
  for (const int output : graph.outputs) text += str("output %", output, '\n');
  return text + str("arena: ", plan.arena_bytes, " bytes\n");
}

}  // namespace tegula::graph
