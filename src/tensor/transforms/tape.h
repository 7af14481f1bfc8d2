// What a transform learns of a function: the operations that depend on its arguments. They are kept apart from the lazy
// graph, which has no views and forgets what it has computed. A tensor is known by its node.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <unordered_set>
#include <vector>

#include "graph/node.h"
#include "graph/primitive.h"
#include "tegula/tensor.h"

namespace tegula::tensor {

/// Records, on any thread, from its construction until `finish`. Tapes nest: each records what it follows, and so the
/// outer ones record the work of the inner ones' rules.
class Tape {
 public:
  enum class Purpose : std::uint8_t {
    derivative,  ///< It follows floats alone, and not through `stop_gradient`.
    batch,       ///< It follows stand-ins, which it hides from the outer tapes.
    body,        ///< It records all that its own thread does, and leaves `followed` to `Tape::follow`.
  };

  struct Entry {
    std::shared_ptr<const graph::Primitive> primitive;
    std::vector<Tensor> inputs;
    std::vector<Tensor> results;
    std::vector<bool> followed;  ///< By input.
  };

  /// Nothing else may have the nodes of `arguments`.
  Tape(Purpose purpose, std::vector<Tensor> arguments);
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// The entries that `results` depend on, in order.
  std::vector<Entry> finish(const std::vector<Tensor>& results);

  /// What a tape on `arguments` would have kept of `entries`.
  static std::vector<Entry> follow(Purpose purpose, const std::vector<Tensor>& arguments,
                                   const std::vector<Entry>& entries);
  /// Those of `entries` that `results` depend on.
  static std::vector<Entry> needed_for(const std::vector<Tensor>& results, std::vector<Entry> entries);

  /// Offers an operation to every tape.
  static void record(const std::shared_ptr<const graph::Primitive>& primitive, const std::vector<Tensor>& inputs,
                     const std::vector<Tensor>& results);
  /// Whether there is a tape on any thread.
  static bool any();
  /// Whether this thread is inside a transform.
  static bool encloses_thread();
  /// Whether one of those is `vmap`.
  static bool batches_thread();
  static bool any_follows(const Tensor& x);

 private:
  friend bool is_differentiated(const Tensor& x);

  using Nodes = std::unordered_set<const graph::Node*>;

  /// Adds the operation to `entries`, and its results to `nodes`, if it has an input among those.
  static bool offer(Purpose purpose, const Entry& operation, Nodes& nodes, std::vector<Entry>& entries);
  bool follows(const Tensor& x) const;
  void stop();

  Purpose purpose_;
  std::vector<Tensor> arguments_;
  std::vector<Entry> entries_;
  Nodes nodes_;
  std::thread::id thread_ = std::this_thread::get_id();
};

/// An operation that only tapes see: its results are other nodes for values that exist.
class Mark : public graph::Primitive {
 public:
  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const final;
};

/// `x` under a node that no tape knows.
Tensor unfollowed(const Tensor& x);

/// Refuses to let the values of `x` go where a derivative cannot follow them.
void require_no_derivative(const std::string& action, const Tensor& x);

}  // namespace tegula::tensor
