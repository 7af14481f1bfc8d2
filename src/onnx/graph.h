// A model as plain structs: `read` fills them from a file, and `link` makes them ready to run.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "onnx/value.h"
#include "tegula/jit.h"
#include "tegula/onnx.h"

namespace tegula::onnx {

struct Graph;
struct Operator;

using Names = std::vector<std::string>;
using Scope = std::map<std::string, Value>;

/// Within a function, stands for an attribute of the node that calls it.
struct Reference {
  std::string name;
};
using Attribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>, Names,
                               Value, std::shared_ptr<Graph>, Reference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Node {
  std::string type;  ///< With its domain, unless that is ONNX's own.
  std::string name;
  std::int64_t opset = 0;
  Names inputs, outputs;  ///< An empty name leaves one out.
  Attributes attributes;

  // Set by `link`.
  const Operator* op = nullptr;
  Names captures;  ///< What its subgraphs use from outside them.
  Names dying;     ///< What no later node uses.

  /// Nothing if it is absent, or of another type.
  template <class T>
  std::optional<T> attribute(std::string_view key) const {
    const auto found = attributes.find(key);
    const T* value = found != attributes.end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? std::optional(*value) : std::nullopt;
  }

  /// For messages: "Conv node 'stem'".
  std::string label() const;
};

struct Graph {
  std::vector<TensorInfo> inputs, outputs;
  Scope constants;
  std::vector<Node> nodes;
  /// Of all its segments, at all shapes.
  JitCache programs{256};
};

struct Function {
  Names inputs, outputs;
  Attributes defaults;
  std::vector<Node> nodes;
};

struct File {
  std::string source;  ///< For messages.
  Graph graph;
  std::map<std::string, Function> functions;
  /// What the model needs and Tegula lacks.
  std::set<std::string> refusals;
};

File read(const std::string& path, const Device& device, bool mmap);
/// Of a model without external data.
File read(std::span<const std::byte> bytes, const Device& device);

/// The dtype of an element type of ONNX's, and its name, also of those that Tegula lacks.
std::optional<Dtype> to_dtype(std::int64_t element_type);
std::string element_type_name(std::int64_t element_type);

/// Replaces each call of a function by its body.
void inline_functions(File& file);
/// Finds each node's operator, folds constants, and works out how long values live. Throws the refusals, if any.
void link(File& file, const Device& device);
/// Replaces what exporters spell out by the fused operators. The nodes that it bypasses stay.
void recognise_layers(Graph& graph);

/// The subgraphs among the attributes of `node`.
std::vector<Graph*> subgraphs(const Node& node);

}  // namespace tegula::onnx
