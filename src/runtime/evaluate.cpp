#include "runtime/evaluate.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/lru_cache.h"
#include "device/verdict.h"
#include "runtime/program.h"

namespace tegula::runtime {
namespace {

/// What evaluation keeps for one device.
struct Context {
  /// Guards the producers and the storage of the device's values.
  std::mutex mutex;
  LruCache<Program> programs{256};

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

}  // namespace

void evaluate(Values values, const Device& device) {
  Context& context = Context::of(device);
  // Letting go of borrowed memory runs its owner's code, which must not find the lock taken.
  std::optional<Pending> pending;
  std::vector<std::shared_ptr<graph::Operation>> finished;
  const std::scoped_lock lock(context.mutex);
  if (std::ranges::all_of(values, [](const auto& value) { return value->storage != nullptr; })) return;

  const graph::Capture& captured = pending.emplace(values).captured;
  std::string key = cache_key(captured.graph);
  std::shared_ptr<Program> program = context.programs.find(key);
  if (!program) program = context.programs.insert(std::move(key), std::make_shared<Program>(captured.graph, device));
  std::vector<graph::Storage> inputs;
  inputs.reserve(captured.inputs.size());
  for (const graph::Capture::Source& input : captured.inputs) inputs.push_back(*input.value->storage);
  const std::vector<std::shared_ptr<graph::Storage>> outputs = program->run(inputs);
  for (const auto& [value, place] : pending->kept) {
    value->storage = outputs[place];
    finished.push_back(std::move(value->producer));
  }
}

graph::Graph pending_graph(Values values, const Device& device) {
  std::optional<Pending> pending;
  const std::scoped_lock lock(Context::of(device).mutex);
  return std::move(pending.emplace(values).captured.graph);
}

void download(const graph::Storage& storage, std::int64_t offset, std::span<std::byte> bytes, const Device& device) {
  backend::Device& backend = *device.backend();
  device.referee().settle([&] {
    bytes.empty() ? backend.synchronize() : backend.download(*storage.buffer, storage.offset + offset, bytes);
  });
  if (storage.verdict) storage.verdict->throw_if_failed();
}

}  // namespace tegula::runtime
