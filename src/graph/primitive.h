// What the compiler knows of an operation. Each primitive is defined beside the public function that checks its
// operands and gives its shape.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "kernels/formula.h"

namespace tegula {
class Tensor;
}

namespace tegula::graph {

class Scheduler;
struct Op;
struct Backward;
struct Forward;
struct Batch;

/// The cost of a function that is not worth computing twice.
inline constexpr int expensive = 8;

/// A function of one element of each input. The inputs have the result's shape.
struct ElementwiseRule {
  kernels::Formula::Apply apply;
  /// Against a load's 2. What is cheap is computed again wherever it is used.
  int cost = 1;
};

/// Each element is its own row-major position.
struct PositionRule {};

/// Reduces the last axis of its one input.
struct RowReductionRule {
  kernels::Reducer reducer;
};

/// How an operation can become part of the kernel that reads it.
using FusionRule = std::variant<std::monostate, ElementwiseRule, PositionRule, RowReductionRule>;

class Primitive {
 public:
  virtual ~Primitive() = default;

  /// For people, and for the names of kernels.
  virtual std::string name() const = 0;
  /// With the name, the inputs and the results' types, this decides the results. People see only its first line.
  virtual std::string parameters() const { return {}; }

  virtual FusionRule fusion_rule() const { return {}; }

  /// Adds the launches that put the results of `op` in memory. Those of all later operations have been added.
  virtual void schedule(const Op& op, Scheduler& scheduler) const = 0;

  // The rules of the transforms. They are made of operators, and so can be transformed in turn; see `rules.h`.

  /// The cotangent of each input, in its shape and dtype. By default it refuses.
  virtual std::vector<Tensor> vjp(const Backward& call) const;
  /// The tangent of each result. By default there are none, and they are found by differentiating `vjp`.
  virtual std::vector<Tensor> jvp(const Forward& call) const;
  /// The results for a whole batch, which is their first axis. By default it refuses.
  virtual std::vector<Tensor> batch(const Batch& call) const;
};

}  // namespace tegula::graph
