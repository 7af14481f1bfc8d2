#include "runtime/explain.h"

#include <unordered_set>

#include "codegen/codegen.h"
#include "codegen/cuda/architecture.h"
#include "codegen/wgsl/wgsl.h"
#include "core/text.h"
#include "graph/plan.h"

namespace tegula {
namespace {

std::string print(const ir::Kernel& kernel, const Target& target, const ExplainOptions& options) {
  if (!options.after.empty()) return codegen::print_after(options.after, kernel, target);
  switch (options.emit) {
    case Emit::graph: break;
    case Emit::tile: return ir::to_string(kernel);
    case Emit::cuda: return codegen::print_cuda(codegen::lower(kernel, target));
    case Emit::wgsl: return codegen::print_wgsl(codegen::lower(kernel, target), target);
  }
  return {};
}

}  // namespace

Target runtime::explained_target(const Device& device, const ExplainOptions& options) {
  if (!options.after.empty()) {
    codegen::require_pass(options.after);
    if (options.target && !options.target->has_threads()) {
      fail(ErrorCode::invalid_argument, "explain: the pass '", options.after, "' is for GPUs, and the target is a CPU");
    }
  }
  if (options.target) return *options.target;
  if (options.emit == Emit::cuda && !device.name().starts_with("cuda")) return cuda::Architecture{90}.target();
  if (options.emit == Emit::wgsl && !device.name().starts_with("webgpu")) return codegen::browser_target();
  if (!options.after.empty() && !device.target().has_threads()) return cuda::Architecture{90}.target();
  return device.target();
}

Explanation runtime::explain(const graph::Graph& graph, const Device& device, const ExplainOptions& options) {
  const Target target = explained_target(device, options);
  const graph::Plan plan = graph::plan(graph, target);
  Explanation explanation{
      .graph = graph::to_string(graph, plan), .launches = std::ssize(plan.steps), .arena_bytes = plan.arena_bytes};
  std::unordered_set<std::string> seen;
  const auto record_one = [&](const graph::Step& step) { return step.record(target); };
  for (const lang::Call& call : graph::record(plan.steps, record_one).distinct) {
    if (!seen.insert(ir::to_string(call.kernel)).second) continue;
    explanation.kernels.push_back({call.kernel.name, print(call.kernel, target, options)});
  }
  return explanation;
}

std::string to_string(const Explanation& explanation) {
  std::vector<std::string> sources;
  for (const auto& [name, source] : explanation.kernels) {
    if (!source.empty()) sources.push_back(str("// ", name, '\n', source));
  }
  return sources.empty() ? explanation.graph : join(sources, "\n");
}

}  // namespace tegula
