// `jit`, `eval` and `explain` on flat lists. tegula/_jit.py takes containers apart for them.
#include "tegula/jit.h"

#include <nanobind/stl/unique_ptr.h>

#include "binding.h"
#include "tensor/borrow.h"
#include "tensor/promotion.h"
#include "tensor/traced_function.h"

namespace tegula::python {
namespace {

using tensor::Arguments;
using tensor::TracedFunction;
using Positions = std::vector<std::size_t>;
using Function = nb::typed<nb::callable, std::vector<Tensor>(std::vector<Tensor>)>;

JitCache::Body body_of(const Function& function) {
  return [&function](std::vector<Tensor> arguments) {
    const GilAcquire acquired;
    return JitCache::Results{nb::cast<std::vector<Tensor>>(function(std::move(arguments)))};
  };
}

struct Alias : Tensor {};

Arguments to_arguments(const AnyList& leaves, const Positions& donated) {
  Arguments arguments;
  arguments.reserve(leaves.size());
  for (const nb::handle leaf : leaves) {
    std::optional<TensorLike> value = to_tensor_like(leaf);
    if (!value) fail(ErrorCode::invalid_argument, "jit: no dtype holds the argument ", nb::repr(leaf).c_str());
    arguments.push_back({std::move(*value)});
  }
  for (const std::size_t position : donated) arguments.at(position).donated = true;
  return arguments;
}

std::optional<nb::bytes> signature(const AnyList& leaves, const Positions& donated) {
  Arguments arguments = to_arguments(leaves, donated);
  if (tensor::is_nested(arguments)) return std::nullopt;
  tensor::place_tensors(arguments);
  const std::string key = tensor::signature(arguments);
  return nb::bytes(key.data(), key.size());
}

std::unique_ptr<TracedFunction> trace(const AnyList& leaves, const Positions& donated, const Function& function) {
  Arguments arguments = to_arguments(leaves, donated);
  const GilRelease released;
  tensor::place_tensors(arguments);
  auto traced = std::make_unique<TracedFunction>(arguments, body_of(function));
  traced->compile();
  return traced;
}

std::vector<Tensor> run(const TracedFunction& function, const AnyList& leaves, const Positions& donated) {
  Arguments arguments = to_arguments(leaves, donated);
  // Python has no move, so a donated tensor is emptied here.
  std::vector<std::pair<Tensor*, std::size_t>> emptied;
  for (const std::size_t position : donated) {
    if (!nb::isinstance<Tensor>(leaves[position])) continue;
    emptied.emplace_back(&(nb::cast<Tensor&>(leaves[position]) = {}), position);
  }
  try {
    const GilRelease released;
    eval(tensor::place_tensors(arguments));
    return function.run(arguments).tensors;
  } catch (...) {
    // A mistake, or a lack of memory, must not cost the caller its data.
    for (const auto& [tensor, position] : emptied) *tensor = *arguments[position].value.tensor();
    throw;
  }
}

/// Gives the results that have not been written to their destinations, and None for the rest.
std::vector<std::optional<Tensor>> run_into(const TracedFunction& function, const AnyList& leaves,
                                            const std::vector<Tensor>& destinations) {
  Arguments arguments = to_arguments(leaves, {});
  const GilRelease released;
  eval(tensor::place_tensors(arguments));
  std::vector<std::optional<Tensor>> rest;
  for (auto destination = destinations.begin(); Tensor& result : function.run(arguments, destinations).tensors) {
    const std::shared_ptr<graph::Storage>& memory = result.node()->value->storage;
    const std::shared_ptr<graph::Storage>& wanted = destination++->node()->value->storage;
    const bool is_there = memory && wanted && memory->buffer == wanted->buffer;
    if (is_there) tensor::finish_checks(*memory, function.device());
    rest.push_back(is_there ? std::nullopt : std::optional(std::move(result)));
  }
  return rest;
}

AnyList result_types(const TracedFunction& function) {
  AnyList types;
  for (const auto& [dtype, shape] : function.result_types()) types.append(nb::make_tuple(to_tuple(shape), dtype));
  return types;
}

}  // namespace

ExplainOptions explain_options(const std::string& emit, const std::optional<Target>& target,
                               const std::optional<std::string>& after) {
  using enum Emit;
  return {choose<Emit>(
              "explain: emit", emit,
              {{"graph", graph}, {"tile", tile}, {"report", report}, {"cuda", cuda}, {"wgsl", wgsl}, {"spirv", spirv}}),
          target, after.value_or("")};
}

void bind_jit(nb::module_& module) {
  nb::class_<Explanation> explanation(module, "Explanation", "What the compiler makes of a computation.");
  nb::class_<Explanation::Kernel>(explanation, "Kernel")
      .def_ro("name", &Explanation::Kernel::name)
      .def_ro("source", &Explanation::Kernel::source);
  explanation.def_ro("graph", &Explanation::graph, "The operations, grouped by the launch that they were fused into.")
      .def_ro("kernels", &Explanation::kernels, "The distinct kernels, in the order of their first launch.")
      .def_ro("launches", &Explanation::launches)
      .def_ro("arena_bytes", &Explanation::arena_bytes, "The memory that intermediate values share.")
      .def("__str__", [](const Explanation& self) { return to_string(self); });

  nb::class_<TracedFunction>(module, "_Program")
      .def(nb::new_(&trace), "leaves"_a, "donated"_a, "body"_a)
      .def("run", run, "leaves"_a, "donated"_a)
      .def("run_into", run_into, "leaves"_a, "destinations"_a)
      .def("result_types", result_types, "The shape and the dtype of each result.")
      .def_static("signature", signature, "leaves"_a, "donated"_a,
                  "Equal for arguments that one program serves. None within a trace or a transform.")
      .def_static(
          "explain",
          [](const AnyList& leaves, const Positions& donated, const Function& function, const std::string& emit,
             const std::optional<Target>& target, const std::optional<std::string>& after) {
            Arguments arguments = to_arguments(leaves, donated);
            const GilRelease released;
            return JitCache::explain(std::move(arguments), body_of(function), explain_options(emit, target, after));
          },
          "leaves"_a, "donated"_a, "body"_a, "emit"_a, "target"_a.none(), "after"_a.none());

  nb::class_<Number, Tensor>(module, "_Number")
      .def(
          "__init__",
          [](Number* self, Scalar value, std::optional<int> place) {
            new (self) Number{place ? tensor::number_stand_in(value, *place) : tensor::weak_constant(value)};
          },
          "value"_a, "place"_a.none(), "With a place, it stands for that argument of the function being traced.");
  nb::class_<Alias, Tensor>(module, "_Alias", "A tensor as an instance of a class in Python.")
      .def("__init__", [](Alias* self, const Tensor& x) { new (self) Alias{x}; }, "x"_a);
  module.def(
      "_number_dtype",
      [](nb::handle value) -> std::optional<Dtype> {
        const std::optional<Scalar> number = to_scalar(value);
        return number ? std::optional(number->dtype()) : std::nullopt;
      },
      "value"_a.none());

  module.def("_eval", eval, "tensors"_a, WithoutGil());
  module.def(
      "_explain",
      [](const std::vector<Tensor>& tensors, const std::string& emit, const std::optional<Target>& target,
         const std::optional<std::string>& after) { return explain(tensors, explain_options(emit, target, after)); },
      "tensors"_a, "emit"_a, "target"_a.none(), "after"_a.none(), WithoutGil());
}

}  // namespace tegula::python
