// Runs a graph as a sequence of segments. Each is traced like any `jit` function, up to the first node that must read a
// value from the device. That node runs by itself, and the next segment starts behind it.
#pragma once

#include <cstddef>
#include <optional>

#include "onnx/graph.h"
#include "tegula/explain.h"

namespace tegula::onnx {

class Runner {
 public:
  explicit Runner(const Device& device) : device_(device) {}
  /// Adds each segment of `graph` to `explanation`, and does not run the last.
  void explain(const Graph& graph, const Scope& scope, const ExplainOptions& options, Explanation& explanation);

  /// `scope` holds the graph's inputs, and what it captures.
  Values run(const Graph& graph, Scope scope);
  /// Adds the results of `node` to `scope`.
  void run_node(const Node& node, const Scope& constants, Scope& scope);

  const Device& device() const { return device_; }
  /// Returns only between segments: within one, it ends the segment before the current node.
  void leave_segment() const;
  /// A key that no other node, and no other run of this one, gets.
  Tensor random_key();
  /// A key that is the same in each call of the model, but differs between the iterations of its loops.
  Tensor seeded_key(std::uint64_t seed) const;
  void begin_iteration() { ++iterations_; }

 private:
  struct Segment;

  Segment plan(const Graph& graph, std::size_t start, const Scope& scope) const;
  /// Gives the first node that it did not run.
  static std::size_t run(const Graph& graph, Segment segment, Scope& scope);
  Values apply(const Node& node, Values& inputs, const Scope& captured);

  Device device_;
  bool tracing_ = false;
  std::int64_t iterations_ = 0;  ///< Of all loops, so far.
  /// Within a segment, the stand-ins for a number that differs in each run, and for `iterations_`.
  std::optional<Tensor> draw_, iteration_;
  std::int64_t keys_taken_ = 0;
};

}  // namespace tegula::onnx
