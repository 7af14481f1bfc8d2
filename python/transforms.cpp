// The transforms on flat lists. tegula/_transforms.py takes containers apart for them.
#include "transforms.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include "tegula/control_flow.h"
#include "tensor/transforms/activations.h"

namespace tegula::python {
namespace {

using flat::Tensors;
/// None stands for zeros.
using Cotangents = std::vector<std::optional<Tensor>>;
using Derivative = std::function<Cotangents(const Tensors&, const Tensors&, const Tensors&)>;

/// `function` is Python's, and takes the GIL itself.
template <class Signature>
std::function<Signature> as_callback(std::function<Signature> function) {
  return [function = std::move(function)](const auto&... arguments) {
    const Callback callback;
    return function(arguments...);
  };
}

Tensors custom_vjp(const flat::Function& function, Derivative derivative, const Tensors& arguments, std::string name) {
  const auto filled = [derivative = as_callback(std::move(derivative))](const auto&... given) {
    Tensors cotangents;
    for (const std::optional<Tensor>& each : derivative(given...)) cotangents.push_back(each.value_or(Tensor()));
    return cotangents;
  };
  return flat::custom_vjp(as_callback(function), filled, arguments, std::move(name));
}

/// `function` also gives the axis of each result.
Tensors vmap(const std::function<std::pair<Tensors, std::vector<MappedAxis>>(const Tensors&)>& function,
             const Tensors& arguments, const std::vector<MappedAxis>& in_axes) {
  std::vector<MappedAxis> out_axes;
  const auto noting_axes = [&](const Tensors& examples) {
    auto [results, axes] = as_callback(function)(examples);
    out_axes = std::move(axes);
    return std::move(results);
  };
  return flat::vmap(noting_axes, arguments, in_axes, out_axes);
}

struct Pullback {
  flat::Function function;
};

void bind_control_flow(nb::module_& module) {
  using flat::Function;
  module.def(
      "_cond",
      [](const Tensor& predicate, const flat::Thunk& if_true, const flat::Thunk& if_false) {
        return flat::cond(predicate, as_callback(if_true), as_callback(if_false));
      },
      "predicate"_a, "if_true"_a, "if_false"_a, WithoutGil());
  module.def(
      "_while_loop",
      [](const flat::Test& test, const Function& body, const Tensors& carries) {
        return flat::while_loop(as_callback(test), as_callback(body), carries);
      },
      "test"_a, "body"_a, "carries"_a, WithoutGil());
  module.def(
      "_fori_loop",
      [](const TensorLike& lower, const TensorLike& upper, const Function& body, const Tensors& carries) {
        return flat::fori_loop(lower, upper, as_callback(body), carries);
      },
      "lower"_a, "upper"_a, "body"_a, "carries"_a, WithoutGil());
  module.def(
      "_scan",
      [](const Function& body, const Tensors& carries, const Tensors& scanned, std::optional<std::int64_t> length,
         bool reverse) { return flat::scan(as_callback(body), carries, scanned, {length, reverse}); },
      "body"_a, "carries"_a, "scanned"_a, "length"_a.none(), "reverse"_a, WithoutGil());
  module.def(
      "_remat", [](const flat::Thunk& function) { return flat::remat(as_callback(function)); }, "function"_a,
      WithoutGil());
}

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::class_<Pullback>(module, "_Pullback")
      .def(
          "__call__", [](const Pullback& self, const Tensors& cotangents) { return self.function(cotangents); },
          "cotangents"_a, WithoutGil());
  module.def(
      "_vjp",
      [](const flat::Function& function, const Tensors& primals) {
        auto [results, pullback] = flat::vjp(as_callback(function), primals);
        return std::pair(std::move(results), Pullback{std::move(pullback)});
      },
      "function"_a, "primals"_a, WithoutGil());
  module.def(
      "_value_and_grad",
      [](const flat::Function& function, const Tensors& primals) {
        return flat::value_and_grad(as_callback(function), primals);
      },
      "function"_a, "primals"_a, WithoutGil());
  module.def(
      "_jvp",
      [](const flat::Function& function, const Tensors& primals, const Tensors& tangents) {
        return flat::jvp(as_callback(function), primals, tangents);
      },
      "function"_a, "primals"_a, "tangents"_a, WithoutGil());
  module.def("_vmap", vmap, "function"_a, "arguments"_a, "in_axes"_a, WithoutGil());
  module.def("_custom_vjp", custom_vjp, "function"_a, "derivative"_a, "arguments"_a, "name"_a, WithoutGil());
  module.def("_activations", tensor::activations, "results"_a, "gradients"_a, WithoutGil());
  module.def("_substitute", tensor::substitute, "tensors"_a, "originals"_a, "saved"_a, WithoutGil());
  module.def("_stop_gradient", stop_gradient, "x"_a);
  bind_control_flow(module);
}

}  // namespace tegula::python
