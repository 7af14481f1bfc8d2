#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "onnx/graph.h"
#include "onnx/operators.h"
#include "onnx/runner.h"
#include "tensor/ops/filters.h"

namespace tegula::onnx {
namespace {

using NameSet = std::set<std::string>;

void find_operators(Graph& graph, NameSet& refusals) {
  for (Node& node : graph.nodes) {
    for (Graph* subgraph : subgraphs(node)) find_operators(*subgraph, refusals);
    node.op = find_operator(node.type);
    if (node.op == nullptr) {
      refusals.insert(node.type);
      continue;
    }
    if (node.opset < node.op->since) refusals.insert(str(node.type, " before opset ", node.op->since));
    const Names known = node.op->attribute_names();
    for (const auto& [name, attribute] : node.attributes) {
      if (std::ranges::count(known, name) == 0) refusals.insert(str("the attribute ", name, " of ", node.type));
    }
  }
}

Names uses(const Node& node) {
  Names names = node.inputs;
  names.insert(names.end(), node.captures.begin(), node.captures.end());
  std::erase(names, "");
  return names;
}

/// Nothing is computed until a program first needs it. A subgraph may never run, so its faults must wait until it does.
void fold_constants(Graph& graph, bool is_main, const Device& device) {
  const auto is_constant = [&](const std::string& name) { return name.empty() || graph.constants.contains(name); };
  std::erase_if(graph.nodes, [&](const Node& node) {
    const bool folds = node.op->kind == Operator::pure && (is_main || node.inputs.empty()) &&
                       std::ranges::all_of(node.inputs, is_constant);
    if (folds) Runner(device).run_node(node, {}, graph.constants);
    return folds;
  });
}

/// Once for all the programs, which would otherwise copy them in each run.
void lay_out_filters(Graph& graph, const Device& device) {
  for (const Node& node : graph.nodes) {
    const bool transposed = node.type == "ConvTranspose";
    if ((node.type != "Conv" && !transposed) || node.inputs.size() < 2) continue;
    const auto weights = graph.constants.find(node.inputs[1]);
    if (weights == graph.constants.end() || weights->second.is_known()) continue;
    const Tensor w = weights->second.on(device);
    if (node.attribute<std::int64_t>("group").value_or(1) == 1 && (w.ndim() == 3 || w.ndim() == 4)) {
      const Tensor filters = tensor::laid_out_as_filters(w, transposed);
      // Left lazy, the copy of a model that is loaded under `jit` is part of each call.
      eval({filters});
      weights->second = filters;
    }
  }
}

/// Drops the nodes and constants that no output needs, and notes the last use of each value.
void find_lifetimes(Graph& graph) {
  NameSet live;
  for (const TensorInfo& output : graph.outputs) live.insert(output.name);
  std::vector<Node> kept;
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::none_of(node.outputs, [&](const std::string& name) { return live.contains(name); })) continue;
    for (std::string& name : node.outputs) {
      if (!live.contains(name)) name.clear();
    }
    node.dying.clear();
    for (const std::string& name : uses(node)) {
      if (live.insert(name).second) node.dying.push_back(name);
    }
    kept.push_back(std::move(node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  std::erase_if(graph.constants, [&](const auto& entry) { return !live.contains(entry.first); });
}

/// Gives the names that `graph` uses before it defines them.
NameSet find_captures(Graph& graph, const std::string& source) {
  NameSet defined, free;
  for (const TensorInfo& input : graph.inputs) defined.insert(input.name);
  for (const auto& [name, value] : graph.constants) defined.insert(name);
  const auto use = [&](const std::string& name) {
    if (!defined.contains(name)) free.insert(name);
  };
  for (Node& node : graph.nodes) {
    NameSet captures;
    for (Graph* subgraph : subgraphs(node)) captures.merge(find_captures(*subgraph, source));
    node.captures.assign(captures.begin(), captures.end());
    for (const std::string& name : uses(node)) use(name);
    for (const std::string& name : node.outputs) {
      if (name.empty() || defined.insert(name).second) continue;
      fail(ErrorCode::invalid_file, source, ": ", node.label(), " defines '", name, "' a second time");
    }
  }
  for (const TensorInfo& output : graph.outputs) use(output.name);
  return free;
}

void simplify(Graph& graph, bool is_main, const Device& device) {
  for (const Node& node : graph.nodes) {
    for (Graph* subgraph : subgraphs(node)) simplify(*subgraph, false, device);
  }
  fold_constants(graph, is_main, device);
  recognise_layers(graph);
  find_lifetimes(graph);
  lay_out_filters(graph, device);
}

}  // namespace

std::string Node::label() const {
  if (!name.empty() || outputs.empty()) return str(type, " node '", name, "'");
  return str(type, " node for '", outputs.front(), "'");
}

std::vector<Graph*> subgraphs(const Node& node) {
  std::vector<Graph*> graphs;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute)) graphs.push_back(graph->get());
  }
  return graphs;
}

void link(File& file, const Device& device) {
  find_operators(file.graph, file.refusals);
  if (!file.refusals.empty()) {
    fail(ErrorCode::unsupported, file.source,
         " needs what Tegula does not support: ", join(Names(file.refusals.begin(), file.refusals.end()), ", "));
  }
  const NameSet undefined = find_captures(file.graph, file.source);
  if (!undefined.empty()) {
    fail(ErrorCode::invalid_file, file.source, ": '", *undefined.begin(), "' is used before anything defines it");
  }
  try {
    simplify(file.graph, true, device);
  } catch (const Error& error) {
    const bool is_misuse = error.code() == ErrorCode::invalid_argument;
    fail(is_misuse ? ErrorCode::invalid_file : error.code(), file.source, ": ", error.what());
  }
}

}  // namespace tegula::onnx
