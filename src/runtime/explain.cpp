#include "runtime/explain.h"

#include <algorithm>
#include <unordered_set>

#include "codegen/codegen.h"
#include "codegen/cuda/architecture.h"
#include "codegen/report.h"
#include "codegen/spirv/spirv.h"
#include "codegen/wgsl/wgsl.h"
#include "core/text.h"
#include "device/device.h"
#include "device/inspect.h"
#include "graph/plan.h"
#include "graph/stages.h"
#include "runtime/tuner.h"

namespace tegula {
namespace {

Target h100() { return cuda::Architecture{90}.target(); }

std::string print(const ir::Kernel& kernel, const Target& target, const ExplainOptions& options) {
  if (!options.after.empty()) return codegen::print_after(options.after, kernel, target);
  switch (options.emit) {
    case Emit::graph: break;
    case Emit::tile: return ir::to_string(kernel);
    case Emit::report: return codegen::report(kernel, target);
    case Emit::cuda: return codegen::print_cuda(codegen::lower(kernel, target));
    case Emit::spirv: return codegen::print_spirv(kernel, target);
    case Emit::wgsl: return codegen::print_wgsl(codegen::lower(kernel, target), target);
  }
  return {};
}

/// ptxas knows no line of the kernel's source, so a loss is put down to the likeliest.
std::string ask_ptxas(const ir::Kernel& kernel, const Target& target) {
  const backend::Inspection found = backend::inspect_cuda(print(kernel, target, {.emit = Emit::cuda}), target);
  return found.summary + codegen::format_register_losses(kernel, found.spills, found.why_serialized);
}

/// Each body counts once, however often it runs.
Explanation explain_stages(const graph::Graph& graph, const Device& device, const ExplainOptions& options) {
  Explanation all;
  for (const graph::Stage& stage : graph::cut_at_regions(graph).list) {
    for (const graph::Stage::Call& call : stage.calls) {
      Explanation part = runtime::explain(call.graph, device, options);
      all.graph += stage.control ? str(to_string(stage.control->kind), " {\n", part.graph, "}\n") : part.graph;
      all.launches += part.launches;
      all.arena_bytes = std::max(all.arena_bytes, part.arena_bytes);
      for (Explanation::Kernel& kernel : part.kernels) {
        const auto is_same = [&](const auto& other) {
          return other.name == kernel.name && other.source == kernel.source;
        };
        if (std::ranges::none_of(all.kernels, is_same)) all.kernels.push_back(std::move(kernel));
      }
    }
  }
  return all;
}

}  // namespace

Target runtime::explained_target(const Device& device, const ExplainOptions& options) {
  if (!options.after.empty()) codegen::require_pass(options.after);
  const bool needs_gpu = !options.after.empty() || options.emit == Emit::report;
  require(!needs_gpu || !options.target || options.target->has_threads(),
          "explain: ", options.after.empty() ? "a report" : "a pass", " is for GPUs, and the target is a CPU");
  if (options.target) return *options.target;
  if (options.emit == Emit::cuda && !device.name().starts_with("cuda")) return h100();
  if (options.emit == Emit::wgsl && !device.name().starts_with("webgpu")) return codegen::browser_target();
  if (options.emit == Emit::spirv && !device.name().starts_with("vulkan")) return codegen::typical_vulkan_target();
  if (needs_gpu && !device.target().has_threads()) return h100();
  return device.target();
}

Explanation runtime::explain(const graph::Graph& graph, const Device& device, const ExplainOptions& options) {
  if (graph::has_regions(graph)) return explain_stages(graph, device, options);
  const Target target = explained_target(device, options);
  const graph::Plan plan = graph::plan(graph, target);
  Explanation explanation{
      .graph = graph::to_string(graph, plan), .launches = std::ssize(plan.steps), .arena_bytes = plan.arena_bytes};
  const bool is_cuda = device.name().starts_with("cuda") ? target == device.target() : target == h100();
  const bool asks_ptxas = options.emit == Emit::report && options.after.empty() && is_cuda;
  std::unordered_set<std::string> seen;
  const bool is_tuned = device.backend()->identity().options.autotune && target == device.target();
  const auto record_one = [&](const graph::Step& step) {
    return is_tuned ? call_as_last_tuned(step, device) : step.record(target);
  };
  for (const lang::Call& call : graph::record(plan.steps, record_one).distinct) {
    if (!seen.insert(ir::to_string(call.kernel)).second) continue;
    std::string source = print(call.kernel, target, options);
    if (asks_ptxas) source += ask_ptxas(call.kernel, target);
    explanation.kernels.push_back({call.kernel.name, std::move(source)});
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
