#include <algorithm>

#include "core/text.h"
#include "onnx/graph.h"
#include "onnx/operators.h"
#include "onnx/runner.h"
#include "tegula/onnx.h"
#include "tegula/random.h"
#include "tegula/web.h"

namespace tegula::onnx {

struct Model::State {
  Graph graph;
  Device device;
};

namespace {

bool accepts(const TensorInfo& info, const Tensor& tensor) {
  const auto fits = [](const Dimension& dimension, std::int64_t extent) {
    return std::holds_alternative<std::string>(dimension) || std::get<std::int64_t>(dimension) == extent;
  };
  return info.dtype == tensor.dtype() && (!info.shape || std::ranges::equal(*info.shape, tensor.shape(), fits));
}

Scope bind(const Model& model, const NamedTensors& tensors) {
  const auto reject = [&](const std::string& fault) {
    Names expected;
    for (const TensorInfo& input : model.inputs()) expected.push_back(to_string(input));
    fail(ErrorCode::invalid_argument, fault, "; the model takes ", expected.empty() ? "none" : join(expected, ", "));
  };
  for (const auto& [name, tensor] : tensors) {
    if (std::ranges::count(model.inputs(), name, &TensorInfo::name) == 0) reject(str("there is no input '", name, "'"));
  }
  Scope scope;
  for (const TensorInfo& input : model.inputs()) {
    const auto given = tensors.find(input.name);
    if (given == tensors.end()) reject(str("the input '", input.name, "' is missing"));
    const Tensor& tensor = given->second;
    if (!accepts(input, tensor)) reject(str("the input '", input.name, "' is ", tensor.dtype(), tensor.shape()));
    scope[input.name] = tensor.to_device(model.device());
  }
  return scope;
}

Model prepare(File file, const Device& chosen) {
  inline_functions(file);
  link(file, chosen);
  return Model(std::make_shared<Model::State>(Model::State{std::move(file.graph), chosen}));
}

void refuse_fresh_draws(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op->kind == Operator::random && !node.attributes.contains("seed")) {
      fail(
          ErrorCode::unsupported, node.label(),
          ": under jit or vmap, or in an export, a random draw with no seed would give every call and example the same "
          "numbers; call the model outside them, or make the numbers one of its inputs");
    }
    for (const Graph* inner : subgraphs(node)) refuse_fresh_draws(*inner);
  }
}

}  // namespace

std::string to_string(const TensorInfo& info) {
  if (!info.shape) return str(info.name, ": ", info.dtype, "[...]");
  Names extents;
  for (const Dimension& dimension : *info.shape) {
    const auto* name = std::get_if<std::string>(&dimension);
    extents.push_back(name == nullptr ? str(std::get<std::int64_t>(dimension)) : name->empty() ? "?" : *name);
  }
  return str(info.name, ": ", info.dtype, '[', join(extents, ", "), ']');
}

const std::vector<TensorInfo>& Model::inputs() const { return state_->graph.inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return state_->graph.outputs; }
const Device& Model::device() const { return state_->device; }

NamedTensors Model::operator()(const NamedTensors& inputs) const {
  if (random::detail::keys_would_repeat()) refuse_fresh_draws(state_->graph);
  const Values values = Runner(device()).run(state_->graph, bind(*this, inputs));
  NamedTensors results;
  for (std::size_t i = 0; i < values.size(); ++i) results[outputs()[i].name] = values[i].on(device());
  return results;
}

Explanation Model::explain(const NamedTensors& inputs, const ExplainOptions& options) const {
  Explanation explanation;
  Runner(device()).explain(state_->graph, bind(*this, inputs), options, explanation);
  return explanation;
}

Model load(const std::string& path, const LoadOptions& options) {
  const Device chosen = options.device ? *options.device : device();
  return prepare(read(path, chosen, options.mmap), chosen);
}

Model load(std::span<const std::byte> bytes, const LoadOptions& options) {
  require(!options.mmap, "onnx.load: mmap needs the model's path, not its bytes");
  const Device chosen = options.device ? *options.device : device();
  return prepare(read(bytes, chosen), chosen);
}

}  // namespace tegula::onnx

void tegula::export_web(const std::string& folder, const onnx::Model& model, const onnx::NamedTensors& inputs) {
  std::map<std::string, TensorLike> placed;
  for (const auto& [name, tensor] : inputs) placed.emplace(name, tensor.to_device(model.device()));
  export_web(folder, std::cref(model), placed);
}
