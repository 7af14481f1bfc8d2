// From operations to launches. It goes from the last operation to the first, so that it knows who reads each result.
#pragma once

#include <optional>
#include <vector>

#include "graph/fusion.h"
#include "graph/step.h"

namespace tegula::graph {

struct Schedule {
  std::vector<Type> types;  ///< The graph's, and then those of scratch values.
  std::vector<Step> steps;
};

Schedule schedule(const Graph& graph, const Target& target);

/// The operand for a kernel that takes `layout` as it is. An axis of extent 1 gets the stride that a longer one would
/// most likely have, so that the two share a kernel.
lang::Operand plain_operand(int slot, Dtype dtype, const Layout& layout);

/// What a primitive is given to add its launches with.
class Scheduler {
 public:
  const Target& target() const { return target_; }
  const Type& type(int value) const { return types_[value]; }
  const Op& op(int place) const { return graph_.ops[place]; }
  const ValueFacts& facts(int value) const { return facts_[value]; }

  lang::Operand operand(const Use& use) const { return plain_operand(use.value, type(use.value).dtype, use.layout); }
  Use whole(int value) const { return {value, Layout::row_major(type(value).shape)}; }
  /// A new value, for one of the primitive's launches to leave to another.
  int add_scratch(Type type);

  /// Whether the operation could write over `value`, as far as is known yet. Otherwise that would take a copy.
  bool may_overwrite(int value) const;

  /// How many bindings a launch has besides those of `arrays`.
  int bindings_left(const std::vector<lang::Operand>& arrays) const;
  Fused fuse(const std::vector<Use>& roots, const FusionOptions& options) const;

  /// The step that computes `source`, with what can be fused into it, into `destination` of the same shape.
  Step write(const Use& source, const Use& destination, std::vector<kernels::Map::Shift> shifts = {}) const;
  /// The step that stores the one result of `fused`.
  Step write(Fused fused, const Use& destination, std::vector<kernels::Map::Shift> shifts = {}) const;

  /// The values that are used by nothing but the one map that reads `value`, which is among them. The latest is first.
  std::vector<int> read_together(int value) const;
  /// Takes away the one map that reads `values`, if a kernel can run it on the tiles of them that it has computed, in
  /// `shape`, with `bindings`. The step's map is given those tiles, and is to become part of that kernel.
  std::optional<Step> take_reader(const std::vector<int>& values, const Shape& shape, int bindings);
  /// The same, or failing that a step whose map stores the tiles.
  Step take_epilogue(const std::vector<int>& values, const Shape& shape, int bindings);

  /// A primitive adds its steps in the order in which they run.
  void add(Step step);
  /// Adds the step of an operation that its fusion rule describes in full.
  void add_fusible(const Op& op) { add(write(whole(op.results.front()), whole(op.results.front()))); }

 private:
  friend Schedule schedule(const Graph& graph, const Target& target);
  Scheduler(const Graph& graph, const Target& target);

  std::optional<int> sole_reader(int value) const;

  const Graph& graph_;
  const Target& target_;
  std::vector<Type> types_;
  std::vector<ValueFacts> facts_;
  std::vector<std::vector<int>> readers_;  // By value: steps, or -1 for the program's caller.
  std::vector<Step> steps_;                // Those that were taken away write nothing.
  int current_ = 0;
};

}  // namespace tegula::graph
