// `jit`, `eval` and `explain` on flat lists. tegula/_jit.py takes containers apart for them.
#include "tegula/jit.h"

#include <nanobind/stl/pair.h>

#include "binding.h"
#include "tensor/trace_cache.h"

namespace tegula::python {
namespace {

using tensor::TraceCache;

/// The tensors, and what Python needs to put them back in their containers.
using Flat = std::pair<std::vector<Tensor>, nb::any>;
using Function = nb::typed<nb::callable, Flat(std::vector<Tensor>)>;
/// A cache copies and drops it without the GIL.
using Structure = std::shared_ptr<nb::any>;

JitCache::Body body_of(const Function& function) {
  return [&function](std::vector<Tensor> arguments) {
    const nb::gil_scoped_acquire acquired;
    auto [tensors, structure] = nb::cast<Flat>(function(std::move(arguments)));
    return JitCache::Results{std::move(tensors), Structure(new nb::any(std::move(structure)), [](nb::any* object) {
                               const nb::gil_scoped_acquire dropping;
                               delete object;
                             })};
  };
}

std::vector<JitCache::Argument> to_arguments(const AnyList& leaves, const std::vector<std::size_t>& donated) {
  std::vector<JitCache::Argument> arguments;
  for (const nb::handle leaf : leaves) {
    std::optional<TensorLike> value = to_tensor_like(leaf);
    if (!value) fail(ErrorCode::invalid_argument, "jit: no dtype holds the argument ", nb::repr(leaf).c_str());
    arguments.push_back({std::move(*value)});
  }
  for (const std::size_t position : donated) arguments.at(position).donated = true;
  return arguments;
}

Flat call(TraceCache& cache, const AnyList& leaves, const std::vector<std::size_t>& donated, const std::string& key,
          const Function& function) {
  std::vector<JitCache::Argument> arguments = to_arguments(leaves, donated);
  // Python has no move, so a donated tensor is emptied here.
  std::vector<std::pair<Tensor*, std::size_t>> emptied;
  for (const std::size_t position : donated) {
    if (!nb::isinstance<Tensor>(leaves[position])) continue;
    emptied.emplace_back(&(nb::cast<Tensor&>(leaves[position]) = {}), position);
  }
  try {
    JitCache::Results results = [&] {
      const nb::gil_scoped_release released;
      return cache.call(arguments, key, body_of(function));
    }();
    return {std::move(results.tensors), *std::any_cast<const Structure&>(results.structure)};
  } catch (...) {
    // A mistake, or a lack of memory, must not cost the caller its data.
    for (const auto& [tensor, position] : emptied) *tensor = *arguments[position].value.tensor();
    throw;
  }
}

}  // namespace

ExplainOptions explain_options(const std::string& emit, const std::optional<Target>& target) {
  using enum Emit;
  return {choose<Emit>("explain: emit", emit, {{"graph", graph}, {"tile", tile}, {"cuda", cuda}, {"wgsl", wgsl}}),
          target};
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

  nb::class_<TraceCache>(module, "_JitCache")
      .def(nb::init<std::size_t>(), "capacity"_a)
      .def("call", call, "leaves"_a, "donated"_a, "key"_a, "body"_a)
      .def("size", &TraceCache::size, WithoutGil())
      .def_static(
          "explain",
          [](const AnyList& leaves, const std::vector<std::size_t>& donated, const Function& function,
             const std::string& emit, const std::optional<Target>& target) {
            std::vector<JitCache::Argument> arguments = to_arguments(leaves, donated);
            const nb::gil_scoped_release released;
            return JitCache::explain(std::move(arguments), body_of(function), explain_options(emit, target));
          },
          "leaves"_a, "donated"_a, "body"_a, "emit"_a, "target"_a.none());

  module.def("_eval", eval, "tensors"_a, WithoutGil());
  module.def(
      "_explain",
      [](const std::vector<Tensor>& tensors, const std::string& emit, const std::optional<Target>& target) {
        return explain(tensors, explain_options(emit, target));
      },
      "tensors"_a, "emit"_a, "target"_a.none(), WithoutGil());
}

}  // namespace tegula::python
