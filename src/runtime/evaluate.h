// Computing the values of the lazy graph, and reading them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "graph/graph.h"

namespace tegula::runtime {

using Values = std::span<const std::shared_ptr<graph::Value>>;

/// Enqueues what `values`, which are on `device` and not symbolic, still need. From then on each has storage that never
/// changes. So have the values on the way that something else refers to, which thus are computed only once.
void evaluate(Values values, const Device& device);

/// Notes the results of a new operation. Values that nobody reads are computed here before their recipes hold much
/// memory.
void defer(Values results, const Device& device);

/// Enqueues the operations that read `value`, which has storage, before another library gets to change that.
void evaluate_readers(const graph::Value& value, const Device& device);

/// The graph that `evaluate` would run.
graph::Graph pending_graph(Values values, const Device& device);

/// Waits for `storage`, and copies from `offset` bytes into it. Throws if a check that it depends on has failed.
void download(const graph::Storage& storage, std::int64_t offset, std::span<std::byte> bytes, const Device& device);

}  // namespace tegula::runtime
