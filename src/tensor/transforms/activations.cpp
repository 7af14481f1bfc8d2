#include "tensor/transforms/activations.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "graph/graph.h"
#include "tegula/ops/manipulation.h"
#include "tensor/apply.h"

namespace tegula::tensor {
namespace {

using graph::Value;

/// The operations between a trace's arguments and some tensors.
struct Traced {
  Traced(const std::vector<Tensor>& first, const std::vector<Tensor>& second) {
    std::vector<std::shared_ptr<Value>> all;
    for (const auto* tensors : {&first, &second}) {
      for (const Tensor& x : *tensors) all.push_back(x.node()->value);
    }
    graph::Capture captured = graph::capture(all, [](const Value& value) { return !value.symbolic; });
    graph = std::move(captured.graph);
    roots = std::move(captured.roots);
    values.resize(graph.types.size());
    for (const auto* sources : {&captured.inputs, &captured.results}) {
      for (const graph::Capture::Source& source : *sources) values[source.number] = source.value;
    }
  }

  graph::Graph graph;
  std::vector<int> roots;
  std::vector<std::shared_ptr<Value>> values;  ///< By number.
};

/// The axes of `x`, from that with the longest stride down.
std::vector<int> memory_order(const Tensor& x) {
  std::vector<int> order(x.ndim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) { return x.node()->layout.strides[axis]; });
  return order;
}

bool is_whole(const Tensor& x) {
  const graph::Node& node = *x.node();
  return node.layout.is_row_major() && node.layout.offset == 0 && x.nbytes() == node.value->type.bytes();
}

}  // namespace

std::vector<Tensor> activations(const std::vector<Tensor>& results, const std::vector<Tensor>& gradients) {
  const auto [graph, roots, values] = Traced(results, gradients);
  std::vector<bool> in_forward(values.size()), in_backward(values.size());
  for (std::size_t i = 0; i < roots.size(); ++i) (i < results.size() ? in_forward : in_backward)[roots[i]] = true;

  std::vector<Tensor> found;
  for (const graph::Op& op : graph.ops | std::views::reverse) {
    const bool runs_forward = std::ranges::any_of(op.results, [&](int result) { return bool(in_forward[result]); });
    const bool is_saved = runs_forward && std::holds_alternative<std::monostate>(op.primitive->fusion_rule());
    bool runs_backward = false;
    for (const int result : op.results) {
      if (!in_backward[result]) continue;
      runs_backward = !is_saved;
      if (is_saved) found.push_back(make_tensor(values[result], Layout::row_major(graph.types[result].shape)));
    }
    for (const graph::Use& input : op.inputs) {
      if (runs_forward) in_forward[input.value] = true;
      if (runs_backward) in_backward[input.value] = true;
    }
  }
  return found;
}

std::vector<Tensor> substitute(const std::vector<Tensor>& tensors, const std::vector<Tensor>& originals,
                               const std::vector<Tensor>& saved) {
  require(originals.size() == saved.size(), "the backward pass needs ", originals.size(), " saved tensors, not ",
          saved.size());
  auto [graph, roots, values] = Traced(tensors, originals);
  std::vector<bool> is_new(values.size());
  for (std::size_t i = 0; i < originals.size(); ++i) {
    require(saved[i].shape() == originals[i].shape() && saved[i].dtype() == originals[i].dtype(), "a saved tensor is ",
            saved[i].dtype(), saved[i].shape(), ", not ", originals[i].dtype(), originals[i].shape());
    const std::vector<int> order = memory_order(originals[i]);
    if (!is_whole(permute_dims(originals[i], order))) continue;
    const int number = roots[tensors.size() + i];
    const Tensor ordered = permute_dims(saved[i], order);
    values[number] = (is_whole(ordered) ? ordered : copy(ordered)).node()->value;
    is_new[number] = true;
  }

  for (const graph::Op& op : graph.ops) {
    if (std::ranges::none_of(op.inputs, [&](const graph::Use& use) { return bool(is_new[use.value]); })) continue;
    std::vector<Tensor> inputs;
    std::vector<graph::Type> types;
    inputs.reserve(op.inputs.size());
    types.reserve(op.results.size());
    for (const graph::Use& use : op.inputs) inputs.push_back(make_tensor(values[use.value], use.layout));
    for (const int result : op.results) types.push_back(graph.types[result]);
    for (auto result = op.results.begin(); const Tensor& x : apply(op.primitive, inputs, types)) {
      if (!is_new[*result]) values[*result] = x.node()->value;
      is_new[*result++] = true;
    }
  }

  std::vector<Tensor> results = tensors;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (is_new[roots[i]]) results[i] = make_tensor(values[roots[i]], results[i].node()->layout);
  }
  return results;
}

}  // namespace tegula::tensor
