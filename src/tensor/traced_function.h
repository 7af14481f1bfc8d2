// One trace of a function: its graph, and how to call the program made of it.
#pragma once

#include <any>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/staged_program.h"
#include "tegula/jit.h"

namespace tegula::tensor {

using Arguments = std::vector<JitCache::Argument>;

/// Whether a call becomes part of the trace or the transform around it.
bool is_nested(const Arguments& arguments);
/// Gives every tensor a device, and gives the tensors.
std::vector<Tensor> place_tensors(Arguments& arguments);
/// What the current trace sees of a number like `example`. Calls may pass more numbers than the body got.
Tensor number_stand_in(Scalar example, int position);

/// Equal for arguments, once they are placed, that one trace serves.
std::string signature(const Arguments& arguments);

class TracedFunction {
 public:
  /// An input of the program that comes from an argument.
  struct Feed {
    int input = 0;
    graph::Value::Argument argument;
    Dtype dtype = float32;
  };

  /// A view of an output, of an argument, or of a constant.
  struct Result {
    graph::Layout layout;
    bool weak = false;
    int output = -1;
    int value = -1;  ///< Of an output. Equal results share their memory, but are values of their own.
    int argument = -1;
    std::shared_ptr<graph::Value> constant;
  };

  TracedFunction(const Arguments& arguments, const JitCache::Body& body);

  const graph::Graph& graph() const { return graph_; }
  const Device& device() const { return *device_; }
  const std::vector<std::shared_ptr<graph::Value>>& constants() const { return constants_; }
  const std::vector<Feed>& feeds() const { return feeds_; }
  const std::vector<Result>& results() const { return results_; }

  /// Computes the tensors that the body captured, and compiles the program. Call it once, before `run`.
  void compile();

  /// The tensors among `arguments` are evaluated. It empties those that it writes over, and after an error those that
  /// it may have. Threads may call it at once.
  ///
  /// `destinations` is empty, or has borrowed row-major memory for each result. A result that is a whole output of the
  /// program is written there, and then shares that memory.
  JitCache::Results run(Arguments& arguments, std::span<const Tensor> destinations = {}) const;
  /// The dtype and the shape of each result.
  const std::vector<graph::Type>& result_types() const { return result_types_; }

 private:
  std::vector<graph::Storage> gather_inputs(Arguments& arguments) const;
  std::vector<graph::Storage> gather_outputs(std::span<const Tensor> destinations) const;

  std::optional<Device> device_;
  graph::Graph graph_;
  std::vector<std::shared_ptr<graph::Value>> constants_;  // By input of the graph, or null.
  std::vector<Feed> feeds_;
  std::vector<std::pair<graph::Type, int>> values_;  // Each with its output.
  std::vector<Result> results_;
  std::vector<graph::Type> result_types_;
  std::any structure_;
  std::unique_ptr<runtime::StagedProgram> program_;
};

}  // namespace tegula::tensor
