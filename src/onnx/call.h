#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.h"
#include "onnx/graph.h"

namespace tegula::onnx {

class Runner;

using Integers = std::vector<std::int64_t>;

/// Of a list that steers an operator, such as a shape, and of the steps that an operator is unrolled into.
inline constexpr std::int64_t max_host_elements = 1 << 16;

/// Says that a form of an operator is not implemented.
template <class... Pieces>
[[noreturn]] void refuse(const Pieces&... pieces) {
  fail(ErrorCode::unsupported, pieces..., " is not supported");
}

/// `axis` counted from the start.
int resolve_axis(std::int64_t axis, std::int64_t rank);
std::vector<int> resolve_axes(const Integers& axes, std::int64_t rank);

/// One node, as its operator sees it.
class Call {
 public:
  Call(const Node& node, Values& inputs, const Scope& captured, Runner& runner, const Device& device)
      : node_(node), inputs_(inputs), captured_(captured), runner_(runner), device_(device) {}

  std::int64_t opset() const { return node_.opset; }
  /// Where new tensors belong.
  const Device& device() const { return device_; }
  Runner& runner() const { return runner_; }

  // Inputs and outputs, by position.

  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool has(int input) const { return input < input_count() && inputs_[input].has_value(); }
  bool wants(int output) const { return output < output_count() && !node_.outputs[output].empty(); }
  const Value& value(int input) const;
  Tensor operator[](int input) const { return value(input).on(device_); }
  std::optional<Tensor> optional(int input) const;
  std::vector<Tensor> tensors() const;
  /// Gives this node and later ones the same elements in another layout.
  void replace(int input, const Tensor& same) { inputs_[input] = same; }
  /// The input's one element, if that is known and adds no axes to a tensor of `rank`.
  std::optional<Scalar> known_number(int input, int rank) const;

  // These need the input on the host, and so end the segment unless it is known.

  Integers read_integers(int input);
  std::vector<double> read_reals(int input);
  Scalar read_number(int input);
  std::int64_t read_integer(int input);
  /// A list that was an attribute before it became an input.
  std::optional<Integers> read_integers(int input, std::string_view attribute);

  // Attributes, by name. One without a default is required.

  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise) != 0; }
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  std::string text(std::string_view name, const char* otherwise = nullptr) const;
  Integers integers(std::string_view name, const std::optional<Integers>& otherwise = {}) const;
  const std::vector<double>& reals(std::string_view name) const;
  const Names& texts(std::string_view name) const;
  const Value& tensor(std::string_view name) const;
  const Graph& graph(std::string_view name) const;
  Dtype dtype(std::string_view name, std::optional<Dtype> otherwise = {}) const;
  /// The attribute "axis", counted from the start.
  int axis(std::int64_t rank, std::optional<std::int64_t> otherwise) const {
    return resolve_axis(integer("axis", otherwise), rank);
  }

  /// Runs a subgraph, which also sees the values around the node.
  Values run(const Graph& graph, const Values& inputs) const;

 private:
  template <class T>
  const T& attribute(std::string_view name) const;
  std::vector<Scalar> read(int input);

  const Node& node_;
  Values& inputs_;
  const Scope& captured_;
  Runner& runner_;
  Device device_;
};

}  // namespace tegula::onnx
