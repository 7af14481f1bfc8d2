// Which operations are computed inside the kernel that reads them, rather than stored.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "kernels/formula.h"

namespace tegula::graph {

/// What fusion must know of each value of a graph.
struct ValueFacts {
  int producer = -1;       ///< The operation's place in the graph.
  std::vector<int> users;  ///< Once for each use.
  FusionRule rule;
  /// Of computing one element from stored values.
  int cost = 0;
  /// Whether it has been settled that it goes to memory.
  bool stored = false;
};
std::vector<ValueFacts> analyze(const Graph& graph);

struct FusionOptions {
  /// The most bindings that the formula's loads may take.
  int bindings = 1;
  /// Whether the kernel can reduce along the last axis, as well as compute single elements.
  bool row_reductions = false;
  /// Whether the formula must have the shape of its roots. Otherwise axes may be split, which keeps row-major order.
  bool keep_shape = false;
  /// Compute the roots even though other operations use them, or they are stored.
  bool force_roots = false;
};

struct Fused {
  /// The slots of its arrays are the graph's values.
  kernels::Formula formula;
  /// The operations that it computes, the last first.
  std::vector<int> ops;
  /// The values that it loads and that nothing else uses.
  std::vector<int> sole_loads;
};

/// A formula whose results are `roots`, which have one shape and are all the uses that one operation makes of them.
Fused fuse(const Graph& graph, const std::vector<ValueFacts>& facts, const Target& target,
           const std::vector<Use>& roots, const FusionOptions& options);

lang::Operand to_operand(const Use& use, Dtype dtype);
Layout layout_of(const lang::Operand& array);
/// The same elements in another shape, if strides can express that.
std::optional<lang::Operand> reshaped(const lang::Operand& array, const Shape& shape);

/// How many bindings fusion may fill in one launch.
int usable_bindings(const Target& target);
/// How many of a launch's bindings `arrays` take.
int count_bindings(const std::vector<lang::Operand>& arrays, const Target& target);

}  // namespace tegula::graph
