// Exporters spell attention, layer norm and GELU out. Each is matched backwards from its last node, which it replaces.
#include <cmath>
#include <numbers>

#include "onnx/graph.h"
#include "onnx/operators.h"

namespace tegula::onnx {
namespace {

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      for (const std::string& name : node.outputs) producers_[name] = &node;
    }
    producers_.erase("");
  }

  /// `(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon)`. A weight and a bias that follow fuse by themselves.
  std::optional<Node> layer_norm(const Node& last) const {
    if (!is(&last, "Div", 2)) return std::nullopt;
    const std::string& centred = last.inputs[0];
    const Node* difference = made_by(centred, "Sub", 2);
    const Node* root = made_by(last.inputs[1], "Sqrt", 1);
    const Node* sum = root != nullptr ? made_by(root->inputs[0], "Add", 2) : nullptr;
    if (difference == nullptr || sum == nullptr) return std::nullopt;
    const std::string& x = difference->inputs[0];
    const std::optional<double> epsilon = number(sum->inputs[1]);
    const Node* square = made_by(averaged(sum->inputs[0]), "Pow", 2);
    if (!epsilon || square == nullptr || averaged(difference->inputs[1]) != x) return std::nullopt;
    if (square->inputs[0] != centred || number(square->inputs[1]) != 2) return std::nullopt;
    return replacement(last, "LayerNormalization", x, {{"epsilon", *epsilon}});
  }

  /// The product of `x`, `0.5` and `erf(x / sqrt(2)) + 1`, in any order.
  std::optional<Node> gelu(const Node& last) const {
    if (!is(&last, "Mul", 2)) return std::nullopt;
    for (const int side : {0, 1}) {
      const Node* inner = made_by(last.inputs[side], "Mul", 2);
      if (inner == nullptr) continue;
      Names factors{inner->inputs[0], inner->inputs[1], last.inputs[1 - side]};
      if (std::erase_if(factors, [&](const std::string& name) { return number(name) == 0.5; }) != 1) continue;
      for (const int x : {0, 1}) {
        if (is_erf_gate(factors[1 - x], factors[x])) return replacement(last, "Gelu", factors[x], {});
      }
    }
    return std::nullopt;
  }

  /// `softmax(q · kᵀ + mask) · v`, with factors on any of `q`, `kᵀ` and their product.
  std::optional<Node> attention(const Node& last) const {
    using enum SpelledOutAttention::Input;
    const Node* softmax = is(&last, "MatMul", 2) ? made_by(without_nan_guard(last.inputs[0]), "Softmax", 1) : nullptr;
    if (softmax == nullptr) return std::nullopt;
    Names inputs(input_count);
    std::string scores = softmax->inputs[0];
    if (const Node* sum = made_by(scores, "Add", 2)) {
      scores = sum->inputs[0];
      inputs[mask] = inputs[fused_mask] = sum->inputs[1];
    }
    const auto peel = [&](std::string& name, const char* type, std::string& operand) {
      const Node* node = made_by(name, type, 2);
      if (node == nullptr) return;
      operand = node->inputs[1];
      name = node->inputs[0];
    };
    peel(scores, "Div", inputs[divisor]);
    peel(scores, "Mul", inputs[factor]);
    const Node* product = made_by(scores, "MatMul", 2);
    if (product == nullptr) return std::nullopt;
    peel(inputs[q] = product->inputs[0], "Mul", inputs[q_factor]);
    peel(inputs[k_transposed] = product->inputs[1], "Mul", inputs[k_factor]);
    inputs[v] = last.inputs[1];
    Attributes attributes = softmax->attributes;
    attributes[SpelledOutAttention::zeroes_nan] = std::int64_t{made_by(last.inputs[0], "Where", 3) != nullptr};
    const Operator& op = SpelledOutAttention::op;
    return Node{std::string(op.type), last.name, softmax->opset, inputs, last.outputs, attributes, &op};
  }

 private:
  static bool is(const Node* node, const char* type, std::size_t inputs) {
    return node->type == type && node->inputs.size() == inputs;
  }

  static Node replacement(const Node& last, const char* type, const std::string& x, Attributes attributes) {
    return {type, last.name, last.opset, {x}, last.outputs, std::move(attributes), find_operator(type)};
  }

  const Node* made_by(const std::string& name, const char* type, std::size_t inputs) const {
    const auto found = producers_.find(name);
    return found != producers_.end() && is(found->second, type, inputs) ? found->second : nullptr;
  }

  /// The one element of a constant of `rank`.
  std::optional<double> number(const std::string& name, std::size_t rank = 0) const {
    const auto found = graph_.constants.find(name);
    if (found == graph_.constants.end()) return std::nullopt;
    const Value& value = found->second;
    if (!value.is_known() || value.shape() != Shape(rank, 1)) return std::nullopt;
    return value.elements().front().to<double>();
  }

  /// The value whose mean over the last axis is `name`, or no name.
  std::string averaged(const std::string& name) const {
    const Node* mean = made_by(name, "ReduceMean", 1);
    if (mean != nullptr && mean->attribute<Integers>("axes") != Integers{-1}) return "";
    if (mean == nullptr) {
      mean = made_by(name, "ReduceMean", 2);
      if (mean == nullptr || number(mean->inputs[1], 1) != -1) return "";
    }
    return mean->attribute<std::int64_t>("keepdims").value_or(1) != 0 ? mean->inputs[0] : "";
  }

  bool is_erf_gate(const std::string& gate, const std::string& x) const {
    const Node* sum = made_by(gate, "Add", 2);
    const Node* erf = sum != nullptr && number(sum->inputs[1]) == 1 ? made_by(sum->inputs[0], "Erf", 1) : nullptr;
    const Node* quotient = erf != nullptr ? made_by(erf->inputs[0], "Div", 2) : nullptr;
    if (quotient == nullptr || quotient->inputs[0] != x) return false;
    const double root = number(quotient->inputs[1]).value_or(0);
    constexpr double root_in_halves = 1.4140625;
    return root == root_in_halves || std::abs(root - std::numbers::sqrt2) < 1e-7;
  }

  /// PyTorch zeroes the rows that see no key, as the fused operator does.
  std::string without_nan_guard(const std::string& name) const {
    const Node* choice = made_by(name, "Where", 3);
    const Node* test = choice != nullptr ? made_by(choice->inputs[0], "IsNaN", 1) : nullptr;
    const bool guards = test != nullptr && test->inputs[0] == choice->inputs[2] &&
                        (number(choice->inputs[1]) == 0 || number(choice->inputs[1], 1) == 0);
    return guards ? choice->inputs[2] : name;
  }

  const Graph& graph_;
  std::map<std::string, const Node*> producers_;
};

/// Unless the model replaces them, its NaNs stay. The layers that share a mask share the work.
void keep_nan_of_hidden_rows(Graph& graph) {
  using Attention = SpelledOutAttention;
  std::set<std::string> made;
  for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
    if (node->op != &Attention::op || node->attribute<std::int64_t>(Attention::zeroes_nan) != 0) continue;
    const std::string mask = node->inputs[Attention::mask];
    if (mask.empty()) continue;
    const std::string name = node->inputs[Attention::fused_mask] = str(mask, '\0');  // No exporter's name ends so.
    const Operator& op = Attention::nan_for_hidden_rows;
    if (made.insert(name).second) {
      node = graph.nodes.insert(node, Node{std::string(op.type), node->name, node->opset, {mask}, {name}, {}, &op}) + 1;
    }
  }
}

}  // namespace

void recognise_layers(Graph& graph) {
  const Matcher matcher(graph);
  for (Node& node : graph.nodes) {
    for (const auto match : {&Matcher::layer_norm, &Matcher::gelu, &Matcher::attention}) {
      if (std::optional<Node> fused = (matcher.*match)(node)) node = *std::move(fused);
    }
  }
  keep_nan_of_hidden_rows(graph);
}

}  // namespace tegula::onnx
