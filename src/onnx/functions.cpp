#include "core/text.h"
#include "onnx/graph.h"

namespace tegula::onnx {
namespace {

constexpr int max_depth = 64;  // Of calls and subgraphs together.
constexpr std::size_t max_copied_bytes = std::size_t{1} << 27;

/// Functions that call each other twice grow exponentially, so each copy is counted before it is made.
struct Allowance {
  const std::string& source;
  std::size_t copied = 0;

  void spend(std::size_t bytes) {
    copied += bytes;
    if (copied <= max_copied_bytes) return;
    fail(ErrorCode::invalid_file, source, ": its functions grow beyond ", max_copied_bytes >> 20, " MiB once inlined");
  }
};

std::size_t bytes_of(const auto& plain) { return sizeof plain; }
std::size_t bytes_of(const std::string& text) { return sizeof(std::string) + text.size(); }
std::size_t bytes_of(const Reference& reference) { return bytes_of(reference.name); }
std::size_t bytes_of(const TensorInfo& info) {
  std::size_t bytes = sizeof info;
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>())) {
    bytes += std::visit([](const auto& either) { return bytes_of(either); }, dimension);
  }
  return bytes;
}
template <class Element>
std::size_t bytes_of(const std::vector<Element>& list) {
  std::size_t bytes = sizeof list;
  for (const Element& element : list) bytes += bytes_of(element);
  return bytes;
}

/// One call of a function: a copy of its body that uses the caller's names and attributes.
class Instance {
 public:
  Instance(const Function& function, const Node& caller, Allowance& allowance)
      : function_(&function), caller_(&caller), allowance_(allowance) {
    allowance.spend(sizeof(Node));
    prefix_ = str(caller.type, '#', allowance.copied, '/');
    for (std::size_t i = 0; i < function.inputs.size(); ++i) {
      inputs_[counted(function.inputs[i])] = i < caller.inputs.size() ? caller.inputs[i] : "";
    }
  }

  std::vector<Node> body() const {
    std::vector<Node> nodes = copy(function_->nodes);
    for (std::size_t i = 0; i < caller_->outputs.size(); ++i) {
      nodes.push_back({"Identity", counted(caller_->name), 1, {renamed(function_->outputs[i])}, {caller_->outputs[i]}});
    }
    return nodes;
  }

 private:
  /// One that copies without changing anything.
  explicit Instance(Allowance& allowance) : allowance_(allowance) {}

  template <class T>
  T counted(const T& value) const {
    allowance_.spend(bytes_of(value));
    return value;
  }

  std::string renamed(const std::string& name) const {
    const auto input = inputs_.find(name);
    return counted(input != inputs_.end() ? input->second : name.empty() ? name : prefix_ + name);
  }

  std::shared_ptr<Graph> copy(const Graph& graph) const {
    allowance_.spend(sizeof graph);
    auto result = std::make_shared<Graph>(Graph{counted(graph.inputs), counted(graph.outputs), {}, copy(graph.nodes)});
    for (auto* infos : {&result->inputs, &result->outputs}) {
      for (TensorInfo& info : *infos) info.name = renamed(info.name);
    }
    for (const auto& [name, value] : graph.constants) result->constants[renamed(name)] = counted(value);
    return result;
  }

  Attribute copy(const Attribute& attribute) const {
    if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute)) return copy(**graph);
    return std::visit([&](const auto& value) -> Attribute { return counted(value); }, attribute);
  }

  Attributes copy(const Attributes& attributes) const {
    Attributes result;
    for (const auto& [name, attribute] : attributes) {
      const std::string key = counted(name);
      const auto* reference = std::get_if<Reference>(&attribute);
      if (reference == nullptr || caller_ == nullptr) {
        result[key] = copy(attribute);
        continue;
      }
      // A graph is copied for each use, or it could come to hold itself.
      for (const Attributes* given : {&function_->defaults, &caller_->attributes}) {
        const auto found = given->find(reference->name);
        if (found != given->end()) result[key] = Instance(allowance_).copy(found->second);
      }
    }
    return result;
  }

  Names copy(const Names& names) const {
    Names result;
    for (const std::string& name : names) result.push_back(renamed(name));
    return result;
  }

  std::vector<Node> copy(const std::vector<Node>& nodes) const {
    std::vector<Node> result;
    for (const Node& node : nodes) {
      allowance_.spend(sizeof node);
      result.push_back({counted(node.type), counted(node.name), node.opset, copy(node.inputs), copy(node.outputs),
                        copy(node.attributes)});
    }
    return result;
  }

  const Function* function_ = nullptr;
  const Node* caller_ = nullptr;
  Allowance& allowance_;
  std::string prefix_;
  std::map<std::string, std::string> inputs_;
};

struct Inliner {
  const File& file;
  Allowance allowance{file.source};

  void expand(std::vector<Node> nodes, std::vector<Node>& into, int depth) {
    for (Node& node : nodes) {
      const auto found = file.functions.find(node.type);
      if (found == file.functions.end()) {
        for (Graph* graph : subgraphs(node)) expand(std::exchange(graph->nodes, {}), graph->nodes, depth + 1);
        into.push_back(std::move(node));
        continue;
      }
      const Function& function = found->second;
      if (depth > max_depth) {
        fail(ErrorCode::invalid_file, file.source, ": the function ", node.type, " calls itself, or lies more than ",
             max_depth, " calls and subgraphs deep");
      }
      if (node.inputs.size() > function.inputs.size() || node.outputs.size() > function.outputs.size()) {
        fail(ErrorCode::invalid_file, file.source, ": ", node.label(), " has more inputs or outputs than its function");
      }
      expand(Instance(function, node, allowance).body(), into, depth + 1);
    }
  }
};

}  // namespace

void inline_functions(File& file) { Inliner{file}.expand(std::exchange(file.graph.nodes, {}), file.graph.nodes, 0); }

}  // namespace tegula::onnx
