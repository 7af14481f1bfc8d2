// The part of a loop's steps that can be worked out before they run.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "codegen/passes/rewrite.h"

namespace tegula::codegen {

/// Knows the values of a `for_` or a `while_` that follow from what the loop does not change, from read-only memory,
/// and from its *state*: its counter, or whether it still runs, and then those of its scalars that are known.
class Lookahead {
 public:
  Lookahead(ir::Kernel& kernel, const ir::Op& loop);

  bool knows(ir::Value value) const { return !unknown_.contains(value); }
  /// Whether it is known which steps there are, and what the operands of `op` are in each.
  bool can_repeat(const ir::Op& op) const;
  /// Whether `value` needs nothing of the state but the counter.
  bool follows_from_counter(ir::Value value) const { return knows(value) && !stateful_.contains(value); }

  std::vector<ir::Value> first_state(Rewriter& out) const;

  /// Emits copies of one step's operations, as they are asked for. Past the loop's end their loads read nothing.
  class Step {
   public:
    Step(const Lookahead& loop, Rewriter& out, const std::vector<ir::Value>& state);

    /// Whether the loop comes to this step.
    ir::Value runs() const { return runs_; }
    ir::Value repeat(ir::Value value);
    /// Repeats the load of `tile` as a fetch into `ring`.
    ir::Value fetch(ir::Value tile, const std::string& ring);
    std::vector<ir::Value> next_state();

   private:
    ir::Op copy_of(const ir::Op& op);

    const Lookahead& loop_;
    Rewriter& out_;
    Cloner copies_;
    ir::Value counter_, runs_;
  };

 private:
  struct Scalar {
    ir::Value initial, argument, next;
  };

  void learn(const ir::Op& loop);

  ir::Kernel& kernel_;
  bool is_counted_;
  ir::Value start_, stop_, stride_, counter_;  // Of a `for_`.
  ir::Value condition_;                        // Of a `while_`.
  std::vector<Scalar> scalars_;
  std::set<ir::Value> unknown_, stateful_;
  std::map<ir::Value, ir::Op> recipes_;
};

}  // namespace tegula::codegen
