// The function that a branch or a loop runs, traced once on stand-ins.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "tensor/tracing.h"
#include "tensor/transforms/walks.h"

namespace tegula::tensor {

struct Body {
  Tensors parameters;
  Tensors results;
  /// The tensors from outside that it uses, which the transforms must see as inputs.
  Tensors captures;
  /// All its operations.
  std::vector<Tape::Entry> entries;
  /// What was made in this trace from this serial on is its own.
  std::uint64_t trace = 0, first_serial = 0;

  /// The parameters, and then the captures.
  Tensors leaves() const;
  /// What a transform of the `chosen` leaves would have recorded.
  Run follow(Tape::Purpose purpose, const std::vector<bool>& chosen) const;
  /// The graph of some of its results. Its inputs are parameters, and values from outside.
  graph::Capture capture(const Tensors& roots) const;

  bool owns(const graph::Value& value) const;
};

/// Whether each result of `run` depends on an argument.
std::vector<bool> dependent_results(const Run& run);

/// While it exists, what this thread does is part of a body, and is not computed.
class BodyTracer {
 public:
  BodyTracer();
  /// For a body that goes on from `base`, as its derivative does, and so may use its tensors.
  explicit BodyTracer(const Body& base);

  Body finish(Tensors parameters, Tensors results);

 private:
  TraceScope scope_;
  Tape tape_{Tape::Purpose::body, {}};
  Body body_;
};

}  // namespace tegula::tensor
