#include "core/text.h"
#include "onnx/graph.h"

namespace tegula::onnx {
namespace {

constexpr int max_depth = 64;
constexpr std::int64_t max_copied_nodes = 1 << 20;

/// One call of a function: a copy of its body that uses the caller's names and attributes.
class Instance {
 public:
  Instance(const Function& function, const Node& caller, std::string prefix)
      : function_(function), caller_(caller), prefix_(std::move(prefix)) {
    for (std::size_t i = 0; i < function.inputs.size(); ++i) {
      inputs_[function.inputs[i]] = i < caller.inputs.size() ? caller.inputs[i] : "";
    }
  }

  std::vector<Node> body() const {
    std::vector<Node> nodes = copy(function_.nodes);
    for (std::size_t i = 0; i < caller_.outputs.size(); ++i) {
      nodes.push_back({"Identity", caller_.name, 1, {renamed(function_.outputs[i])}, {caller_.outputs[i]}});
    }
    return nodes;
  }

 private:
  std::string renamed(const std::string& name) const {
    const auto input = inputs_.find(name);
    if (input != inputs_.end()) return input->second;
    return name.empty() ? name : prefix_ + name;
  }

  std::shared_ptr<Graph> copy(const Graph& graph) const {
    auto result = std::make_shared<Graph>(Graph{graph.inputs, graph.outputs, {}, copy(graph.nodes)});
    for (auto* infos : {&result->inputs, &result->outputs}) {
      for (TensorInfo& info : *infos) info.name = renamed(info.name);
    }
    for (const auto& [name, value] : graph.constants) result->constants[renamed(name)] = value;
    return result;
  }

  Attributes copy(const Attributes& attributes) const {
    Attributes result;
    for (const auto& [name, attribute] : attributes) {
      if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute)) {
        result[name] = copy(**graph);
      } else if (const auto* reference = std::get_if<Reference>(&attribute)) {
        for (const Attributes* given : {&caller_.attributes, &function_.defaults}) {
          const auto found = given->find(reference->name);
          if (found != given->end()) result.emplace(name, found->second);
        }
      } else {
        result[name] = attribute;
      }
    }
    return result;
  }

  std::vector<Node> copy(std::vector<Node> nodes) const {
    for (Node& node : nodes) {
      for (Names* names : {&node.inputs, &node.outputs}) {
        for (std::string& name : *names) name = renamed(name);
      }
      node.attributes = copy(node.attributes);
    }
    return nodes;
  }

  const Function& function_;
  const Node& caller_;
  std::string prefix_;
  std::map<std::string, std::string> inputs_;
};

struct Inliner {
  const File& file;
  std::int64_t copied = 0;

  void expand(std::vector<Node> nodes, std::vector<Node>& into, int depth) {
    for (Node& node : nodes) {
      const auto found = file.functions.find(node.type);
      if (found == file.functions.end()) {
        for (Graph* graph : subgraphs(node)) expand(std::exchange(graph->nodes, {}), graph->nodes, depth);
        into.push_back(std::move(node));
        continue;
      }
      const Function& function = found->second;
      copied += std::ssize(function.nodes) + 1;
      if (depth > max_depth || copied > max_copied_nodes) {
        fail(ErrorCode::invalid_file, file.source, ": the function ", node.type, " calls itself, or grows too large");
      }
      if (node.inputs.size() > function.inputs.size() || node.outputs.size() > function.outputs.size()) {
        fail(ErrorCode::invalid_file, file.source, ": ", node.label(), " has more inputs or outputs than its function");
      }
      expand(Instance(function, node, str(node.type, '#', copied, '/')).body(), into, depth + 1);
    }
  }
};

}  // namespace

void inline_functions(File& file) { Inliner{file}.expand(std::exchange(file.graph.nodes, {}), file.graph.nodes, 0); }

}  // namespace tegula::onnx
