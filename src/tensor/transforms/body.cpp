#include "tensor/transforms/body.h"

#include <algorithm>
#include <unordered_set>

#include "tensor/transforms/rules.h"

namespace tegula::tensor {
namespace {

using Nodes = std::unordered_set<const graph::Node*>;

Nodes nodes_of(const Tensors& arguments, const std::vector<Tape::Entry>& entries) {
  Nodes nodes;
  for (const Tensor& x : arguments) nodes.insert(x.node().get());
  for (const Tape::Entry& entry : entries) {
    for (const Tensor& x : entry.results) nodes.insert(x.node().get());
  }
  return nodes;
}

}  // namespace

Tensors Body::leaves() const { return joined(parameters, captures); }

Run Body::follow(Tape::Purpose purpose, const std::vector<bool>& chosen) const {
  Run run{.results = results};
  for (std::size_t i = 0; const Tensor& leaf : leaves()) {
    if (chosen[i++]) run.arguments.push_back(leaf);
  }
  run.entries = Tape::needed_for(results, Tape::follow(purpose, run.arguments, entries));
  return run;
}

bool Body::owns(const graph::Value& value) const {
  return value.trace == trace && value.producer && value.producer->serial >= first_serial;
}

graph::Capture Body::capture(const Tensors& roots) const {
  std::vector<std::shared_ptr<graph::Value>> values;
  values.reserve(roots.size());
  for (const Tensor& root : roots) values.push_back(root.node()->value);
  // What is made of plain numbers alone is made again inside.
  return graph::capture(values,
                        [&](const graph::Value& value) { return (value.device || value.symbolic) && !owns(value); });
}

std::vector<bool> dependent_results(const Run& run) {
  const Nodes nodes = nodes_of(run.arguments, run.entries);
  std::vector<bool> dependent;
  dependent.reserve(run.results.size());
  for (const Tensor& result : run.results) dependent.push_back(nodes.contains(result.node().get()));
  return dependent;
}

BodyTracer::BodyTracer()
    : scope_(TraceScope::current()),
      body_{.trace = TraceScope::current(), .first_serial = graph::Operation(nullptr, {}, {}).serial} {}

BodyTracer::BodyTracer(const Body& base)
    : scope_(base.trace), body_{.entries = base.entries, .trace = base.trace, .first_serial = base.first_serial} {}

Body BodyTracer::finish(Tensors parameters, Tensors results) {
  Body body = std::move(body_);
  std::ranges::move(tape_.finish(results), std::back_inserter(body.entries));
  body.entries = Tape::needed_for(results, std::move(body.entries));

  Nodes known = nodes_of(parameters, body.entries);
  const auto meet = [&](const Tensor& x) {
    const std::shared_ptr<graph::Value>& value = x.node()->value;
    const auto holds_it = [&](const Tensor& parameter) { return parameter.node()->value == value; };
    if (!known.insert(x.node().get()).second || body.owns(*value)) return;
    if (std::ranges::none_of(parameters, holds_it)) body.captures.push_back(x);
  };
  for (const Tape::Entry& entry : body.entries) std::ranges::for_each(entry.inputs, meet);
  std::ranges::for_each(results, meet);
  body.parameters = std::move(parameters);
  body.results = std::move(results);
  return body;
}

}  // namespace tegula::tensor
