// The tensor IR: a program's operations in order, over numbered values. Views are no operations, but belong to the
// uses.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/node.h"
#include "graph/primitive.h"

namespace tegula::graph {

struct Use {
  int value = 0;
  Layout layout;

  friend bool operator==(const Use&, const Use&) = default;
};

struct Op {
  std::shared_ptr<const Primitive> primitive;
  std::vector<Use> inputs;
  std::vector<int> results;
};

struct Graph {
  struct Input {
    int value = 0;
    bool donated = false;  ///< The program may write over it.
  };

  std::vector<Type> types;  ///< By value.
  std::vector<Op> ops;
  std::vector<Input> inputs;
  std::vector<int> outputs;  ///< Distinct results of `ops`.
};

/// Equal for graphs that compile to the same program.
std::string cache_key(const Graph& graph);

/// `%3 = add(%1, %2[4, 8] strides [0, 1]): float32[4, 8]`
std::string to_string(const Graph& graph, const Op& op);

/// The part of the lazy graph that some values need, less the operations that repeat an earlier one.
struct Capture {
  struct Source {
    std::shared_ptr<Value> value;
    int number = 0;  ///< In the graph. Equal values share one.
    /// Whether anything but the captured operations refers to it.
    bool held = false;
  };

  /// Its outputs are left to the caller.
  Graph graph;
  /// The value behind each of the graph's inputs.
  std::vector<Source> inputs;
  /// The results of its operations, as far as they still exist.
  std::vector<Source> results;
  /// The number of each root.
  std::vector<int> roots;

  /// Makes `value` an output, unless it is one. Gives its place among them.
  int add_output(int value);

 private:
  std::vector<int> places_;  // By value.
};

/// Walks back from `roots`, which count as held, to the values that have no producer or for which `is_input` holds.
Capture capture(std::span<const std::shared_ptr<Value>> roots, const std::function<bool(const Value&)>& is_input = {});

}  // namespace tegula::graph
