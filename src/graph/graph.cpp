#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/text.h"

namespace tegula::graph {
namespace {

void append_key(std::string& key, const Type& type) {
  key += static_cast<char>(type.dtype);
  graph::append_key(key, Layout{type.shape});
}

void append_key(std::string& key, const Op& op, std::span<const Type> result_types) {
  const std::string parameters = op.primitive->parameters();
  key += op.primitive->name() + '\0';
  for (const auto count : {std::ssize(parameters), std::ssize(op.inputs), std::ssize(result_types)}) {
    graph::append_key(key, count);
  }
  key += parameters;
  for (const Use& input : op.inputs) {
    graph::append_key(key, input.value);
    graph::append_key(key, input.layout);
  }
  for (const Type& type : result_types) append_key(key, type);
}

std::string to_string(const Graph& graph, const Use& use) {
  const Layout& layout = use.layout;
  std::string text = str('%', use.value);
  if (layout.shape != graph.types[use.value].shape) text += str(layout.shape);
  if (!layout.is_row_major()) text += str(" strides ", layout.strides);
  if (layout.offset != 0) text += str(" from ", layout.offset);
  return text;
}

/// What a walk back from the roots meets.
struct Reached {
  struct Entry {
    int references = 0;  ///< From the operations.
    int number = -1;
  };

  std::unordered_map<const Value*, Entry> values;
  std::vector<const std::shared_ptr<Value>*> inputs;
  std::vector<const Operation*> operations;  ///< In the order in which they were made.
};

Reached walk(std::span<const std::shared_ptr<Value>> roots, const std::function<bool(const Value&)>& is_input) {
  Reached reached;
  std::unordered_set<const Operation*> seen;
  const auto meet = [&](const std::shared_ptr<Value>& value, int references) {
    const auto [entry, is_new] = reached.values.try_emplace(value.get());
    entry->second.references += references;
    if (!is_new) return;
    if ((is_input && is_input(*value)) || !value->producer) {
      reached.inputs.push_back(&value);
    } else if (seen.insert(value->producer.get()).second) {
      reached.operations.push_back(value->producer.get());
    }
  };
  for (const auto& root : roots) meet(root, 0);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows on the way.
  for (std::size_t next = 0; next < reached.operations.size(); ++next) {
    for (const Node& input : reached.operations[next]->inputs) meet(input.value, 1);
  }
  std::ranges::sort(reached.operations, {}, &Operation::serial);
  return reached;
}

}  // namespace

std::string cache_key(const Graph& graph) {
  std::string key;
  append_key(key, std::ssize(graph.inputs));
  append_key(key, std::ssize(graph.ops));
  for (const Graph::Input& input : graph.inputs) {
    key += static_cast<char>(input.donated);
    append_key(key, graph.types[input.value]);
  }
  for (const Op& op : graph.ops) append_key(key, op, std::span(graph.types).subspan(op.results[0], op.results.size()));
  for (const int output : graph.outputs) append_key(key, output);
  return key;
}

std::string to_string(const Graph& graph, const Op& op) {
  std::vector<std::string> results;
  std::vector<std::string> types;
  for (const int result : op.results) {
    results.push_back(str('%', result));
    types.push_back(str(graph.types[result].dtype, graph.types[result].shape));
  }
  std::vector<std::string> arguments;
  arguments.reserve(op.inputs.size() + 1);
  for (const Use& input : op.inputs) arguments.push_back(to_string(graph, input));
  const std::string parameters = op.primitive->parameters();
  if (!parameters.empty()) arguments.push_back(parameters.substr(0, parameters.find('\n')));
  return str(join(results, ", "), " = ", op.primitive->name(), '(', join(arguments, ", "), "): ", join(types, ", "));
}

int Capture::add_output(int value) {
  places_.resize(graph.types.size(), -1);
  if (places_[value] < 0) {
    places_[value] = static_cast<int>(graph.outputs.size());
    graph.outputs.push_back(value);
  }
  return places_[value];
}

Capture capture(std::span<const std::shared_ptr<Value>> roots, const std::function<bool(const Value&)>& is_input) {
  Reached reached = walk(roots, is_input);
  Capture captured;
  Graph& graph = captured.graph;
  const auto source = [&](std::shared_ptr<Value> value, int number) {
    Reached::Entry& entry = reached.values[value.get()];
    if (entry.number < 0) entry.number = number;
    const bool held = value.use_count() > entry.references + 1;
    return Capture::Source{std::move(value), number, held};
  };

  for (const std::shared_ptr<Value>* input : reached.inputs) {
    const int number = static_cast<int>(graph.types.size());
    graph.types.push_back((*input)->type);
    graph.inputs.push_back({number});
    captured.inputs.push_back(source(*input, number));
  }

  std::unordered_map<std::string, int> first_results;
  for (const Operation* operation : reached.operations) {
    Op op{operation->primitive};
    for (const Node& input : operation->inputs) {
      op.inputs.push_back({reached.values[input.value.get()].number, input.layout});
    }
    std::string key;
    append_key(key, op, operation->types);
    const auto [first, is_new] = first_results.try_emplace(std::move(key), static_cast<int>(graph.types.size()));
    for (int i = 0; i < std::ssize(operation->types); ++i) {
      op.results.push_back(first->second + i);
      if (is_new) graph.types.push_back(operation->types[i]);
      if (auto result = operation->results[i].lock()) {
        captured.results.push_back(source(std::move(result), op.results.back()));
      }
    }
    if (is_new) graph.ops.push_back(std::move(op));
  }
  for (const auto& root : roots) captured.roots.push_back(reached.values[root.get()].number);
  return captured;
}

}  // namespace tegula::graph
