#include "runtime/evaluate.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <ranges>

#include "core/interrupt.h"
#include "core/lru_cache.h"
#include "runtime/backlog.h"
#include "runtime/staged_program.h"

namespace tegula::runtime {
namespace {

/// What evaluation keeps for one device.
struct Context {
  /// Guards the producers and the storage of the device's values.
  std::mutex mutex;
  LruCache<StagedProgram> programs{256};
  Backlog backlog;

  static Context& of(const Device& device) {
    static std::mutex mutex;
    // Never destroyed, like the devices.
    static auto* const contexts = new std::map<const backend::Device*, Context>;
    const std::scoped_lock lock(mutex);
    return (*contexts)[device.backend().get()];
  }
};

struct Pending {
  graph::Capture captured;
  /// The values that get storage, each with its place among the outputs.
  std::vector<std::pair<graph::Value*, int>> kept;

  explicit Pending(Values roots) : captured(graph::capture(roots)) {
    for (std::size_t i = 0; i < captured.inputs.size(); ++i) {
      const std::shared_ptr<graph::Storage>& storage = captured.inputs[i].value->storage;
      captured.graph.inputs[i].donated = !captured.inputs[i].held && storage.use_count() == 1 && storage->owned;
    }
    std::vector<const graph::Value*> asked(roots.size());
    std::ranges::transform(roots, asked.begin(), [](const auto& root) { return root.get(); });
    std::ranges::sort(asked);
    for (const graph::Capture::Source& result : captured.results) {
      graph::Value* value = result.value.get();
      if (!result.held || !value->device || value->storage) continue;
      // What is made of nothing costs less to make again than to keep.
      const bool generated = value->producer->inputs.empty() && value->producer->primitive->fusion_rule().index() != 0;
      if (!generated || std::ranges::binary_search(asked, value)) {
        kept.emplace_back(value, captured.add_output(result.number));
      }
    }
  }
};

bool overwrites_any(const StagedProgram& program, const graph::Graph& graph) {
  return std::ranges::any_of(std::views::iota(0, static_cast<int>(graph.inputs.size())),
                             [&](int input) { return program.overwrites(input); });
}

/// A run that writes over its inputs could not be repeated after an interrupt, so only a short one may.
std::shared_ptr<StagedProgram> compile(graph::Graph graph, const Device& device) {
  constexpr double most_flops = 1e10;  // A fraction of a second on one core.
  auto program = std::make_shared<StagedProgram>(graph, device);
  if (program->flops() <= most_flops || !overwrites_any(*program, graph)) return program;
  for (graph::Graph::Input& input : graph.inputs) input.donated = false;
  return std::make_shared<StagedProgram>(graph, device);
}

/// Gives the graph, and does nothing, if no program has been compiled for it.
std::optional<graph::Graph> run_if_compiled(Values values, Context& context) {
  // Letting go of borrowed memory runs its owner's code, which must not find the lock taken.
  std::optional<Pending> pending;
  std::vector<std::shared_ptr<graph::Operation>> finished;
  const std::scoped_lock lock(context.mutex);
  if (std::ranges::all_of(values, [](const auto& value) { return value->storage != nullptr; })) return {};

  graph::Capture& captured = pending.emplace(values).captured;
  const std::shared_ptr<StagedProgram> program = context.programs.find(cache_key(captured.graph));
  if (!program) return std::move(captured.graph);
  std::vector<graph::Storage> inputs;
  inputs.reserve(captured.inputs.size());
  for (const graph::Capture::Source& input : captured.inputs) inputs.push_back(*input.value->storage);
  std::optional<Uninterrupted> to_the_end;
  const std::vector<std::shared_ptr<graph::Storage>> outputs = program->run(inputs, [&] {
    if (overwrites_any(*program, captured.graph)) to_the_end.emplace();
  });
  for (const auto& [value, place] : pending->kept) value->storage = outputs[place];
  // Those that nothing else holds lose their recipes too, or the backlog could run one on memory that was written over.
  for (const auto& [value, number, held] : captured.results) {
    if (value->device && (value->storage || !held)) finished.push_back(std::move(value->producer));
  }
  return {};
}

/// What `choose` picks from the values that are still to be computed.
Backlog::List pick(Context& context, const std::function<Backlog::List(const Backlog::List&)>& choose) {
  Backlog::List pending;  // Outlives the lock.
  const std::scoped_lock lock(context.mutex);
  pending = context.backlog.pending();
  return choose(pending);
}

/// Nobody has asked for `values`. One that cannot be computed stays as it is, and tells whoever reads it.
void evaluate_early(Values values, const Device& device) {
  try {
    evaluate(values, device);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    if (values.size() == 1) return;
    evaluate_early(values.first(values.size() / 2), device);
    evaluate_early(values.subspan(values.size() / 2), device);
  }
}

}  // namespace

void evaluate(Values values, const Device& device) {
  Context& context = Context::of(device);
  // Other threads go on while this one compiles. If they compute a part of its graph, it compiles what is left.
  while (std::optional<graph::Graph> graph = run_if_compiled(values, context)) {
    std::string key = cache_key(*graph);
    context.programs.insert(std::move(key), compile(*std::move(graph), device));
  }
}

void defer(Values results, const Device& device) {
  Context& context = Context::of(device);
  if (context.backlog.add(results)) evaluate_early(pick(context, Backlog::hoarders), device);
}

void evaluate_readers(const graph::Value& value, const Device& device) {
  evaluate_early(pick(Context::of(device), [&](const auto& pending) { return Backlog::readers(pending, value); }),
                 device);
}

graph::Graph pending_graph(Values values, const Device& device) {
  std::optional<Pending> pending;
  const std::scoped_lock lock(Context::of(device).mutex);
  return std::move(pending.emplace(values).captured.graph);
}

void download(const graph::Storage& storage, std::int64_t offset, std::span<std::byte> bytes, const Device& device) {
  backend::Device& backend = *device.backend();
  const auto wait = [&] {
    bytes.empty() ? backend.synchronize() : backend.download(*storage.buffer, storage.offset + offset, bytes);
  };
  // The CPU has done its work by now. If that was checked and failed, the memory may never have been written.
  if (backend.identity().options.checked) device.failures().settle();
  storage.status.throw_if_failed();
  device.failures().settle(wait);
  storage.status.throw_if_failed();
}

}  // namespace tegula::runtime
