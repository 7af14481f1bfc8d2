// Sorting, running sums and the scatter family.
#include <nanobind/stl/pair.h>

#include "binding.h"
#include "tegula/ops/cumulative.h"
#include "tegula/ops/scatter.h"
#include "tegula/ops/sorting.h"

namespace tegula::python {
namespace {

void bind_sorting(nb::module_& module) {
  const auto define = [&](const char* name, Tensor (*function)(const Tensor&, const SortOptions&), const char* doc) {
    module.def(
        name,
        [function](const Tensor& x, int axis, bool descending, bool /*stable*/) {
          return function(x, {axis, descending});
        },
        "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false, "stable"_a = true, WithoutGil(), doc);
  };
  define("sort", sort, "Always stable. NaN is greater than any number.");
  define("argsort", argsort, "The int64 positions that sort `x`. Always stable.");
  module.def(
      "top_k",
      [](const Tensor& x, std::int64_t k, int axis, bool largest) {
        const TopK best = top_k(x, k, {axis, largest});
        return std::pair(best.values, best.indices);
      },
      "x"_a, "k"_a, "axis"_a = -1, nb::kw_only(), "largest"_a = true, WithoutGil(),
      "The `k` largest elements along the axis, from the largest down, and their positions.");
}

void bind_running_sums(nb::module_& module) {
  module.def(
      "cumsum",
      [](const Tensor& x, std::optional<int> axis, std::optional<Dtype> dtype) { return cumsum(x, {axis, dtype}); },
      "x"_a, "axis"_a = nb::none(), "dtype"_a = nb::none(), WithoutGil(), "Without an axis, `x` is flattened.");
  module.def(
      "cumulative_sum",
      [](const Tensor& x, std::optional<int> axis, std::optional<Dtype> dtype, bool include_initial) {
        return cumulative_sum(x, {axis, dtype, include_initial});
      },
      "x"_a, nb::kw_only(), "axis"_a = nb::none(), "dtype"_a = nb::none(), "include_initial"_a = false, WithoutGil());
}

void bind_scatters(nb::module_& module) {
  const auto define = [&](const char* name, decltype(&scatter) function, const char* doc) {
    module.def(
        name,
        [function](const Tensor& target, const Tensor& indices, const TensorLike& updates, int axis,
                   const std::string& mode, bool deterministic) {
          return function(target, indices, updates, {axis, to_mode(mode), deterministic});
        },
        "target"_a, "indices"_a, "updates"_a, "axis"_a = 0, "mode"_a = "raise", "deterministic"_a = true, WithoutGil(),
        doc);
  };
  define("scatter_add", scatter_add,
         "`target` with `updates[k]` added to slice `indices[k]`; element by element if the two have one shape.");
  define("scatter_mul", scatter_mul, "As `scatter_add`, but multiplies.");
  define("scatter_max", scatter_max, "As `scatter_add`, but keeps the largest.");
  define("scatter_min", scatter_min, "As `scatter_add`, but keeps the smallest.");
  define("scatter", scatter, "As `scatter_add`, but replaces. The last duplicate wins.");
  module.def(
      "bincount",
      [](const Tensor& x, const std::optional<Tensor>& weights, std::int64_t minlength,
         std::optional<std::int64_t> length) { return bincount(x, {weights, minlength, length}); },
      "x"_a, "weights"_a = nb::none(), "minlength"_a = 0, nb::kw_only(), "length"_a = nb::none(), WithoutGil(),
      "How often each integer from 0 up occurs. `length` fixes the result's size, as `jit` needs, and skips the rest.");
}

}  // namespace

void bind_ordering(nb::module_& module) {
  bind_sorting(module);
  bind_running_sums(module);
  bind_scatters(module);
}

}  // namespace tegula::python
