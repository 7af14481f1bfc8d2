// The functions of maths.h, patterns.h and einsum.h.
#include "tegula/ops/patterns.h"

#include <nanobind/stl/pair.h>

#include "binding.h"
#include "tegula/ops/einsum.h"
#include "tegula/ops/maths.h"

namespace tegula::python {
namespace {

void bind_maths(nb::module_& module) {
  using Unary = std::pair<const char*, Tensor (*)(const Tensor&)>;
  for (const auto& [name, function] : std::initializer_list<Unary>{{"asin", asin},
                                                                   {"acos", acos},
                                                                   {"atan", atan},
                                                                   {"sinh", sinh},
                                                                   {"cosh", cosh},
                                                                   {"asinh", asinh},
                                                                   {"acosh", acosh},
                                                                   {"atanh", atanh}}) {
    module.def(name, function, "x"_a, WithoutGil());
  }
  module.def("atan2", atan2, "y"_a, "x"_a, WithoutGil());
  module.def("logaddexp", logaddexp, "x"_a, "y"_a, WithoutGil());
  module.def("fmod", fmod, "x"_a, "y"_a, WithoutGil(), "The remainder that has the sign of `x`.");
}

using Ends = std::pair<std::int64_t, std::int64_t>;

Tensor pad_as_numpy(const Tensor& x, const std::variant<std::int64_t, Ends, std::vector<Ends>>& pad_width,
                    const std::string& mode, const TensorLike& constant_values) {
  std::vector<PadWidth> widths;
  if (const auto* both = std::get_if<std::int64_t>(&pad_width)) {
    widths.push_back({*both, *both});
  } else if (const auto* ends = std::get_if<Ends>(&pad_width)) {
    widths.push_back({ends->first, ends->second});
  } else {
    for (const auto& [before, after] : std::get<std::vector<Ends>>(pad_width)) widths.push_back({before, after});
  }
  using enum PadMode;
  const auto chosen = choose<PadMode>(
      "pad: mode", mode,
      {{"constant", constant}, {"edge", edge}, {"reflect", reflect}, {"symmetric", symmetric}, {"wrap", wrap}});
  return pad(x, widths, {chosen, constant_values});
}

}  // namespace

void bind_patterns(nb::module_& module) {
  bind_maths(module);
  module.def(
      "eye",
      [](std::int64_t rows, std::optional<std::int64_t> columns, std::int64_t k, std::optional<Dtype> dtype,
         const std::optional<DeviceLike>& device) {
        return eye(rows, columns.value_or(rows), k, tensor_options(dtype, device));
      },
      "n_rows"_a, "n_cols"_a = nb::none(), "k"_a = 0, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      WithoutGil(), "Ones on diagonal `k`.");
  module.def("tril", tril, "x"_a, "k"_a = 0, WithoutGil(), "Zeros above diagonal `k` of the last two axes.");
  module.def("triu", triu, "x"_a, "k"_a = 0, WithoutGil(), "Zeros below diagonal `k` of the last two axes.");
  module.def(
      "tile", [](const Tensor& x, const ShapeLike& repetitions) { return tile(x, to_shape(repetitions)); }, "x"_a,
      "repetitions"_a, WithoutGil());
  module.def("pad", pad_as_numpy, "x"_a, "pad_width"_a, "mode"_a = "constant", nb::kw_only(), "constant_values"_a = 0,
             WithoutGil(), "`mode` is 'constant', 'edge', 'reflect', 'symmetric' or 'wrap'.");
  module.def(
      "nonzero",
      [](const Tensor& x) -> nb::typed<nb::tuple, Tensor, nb::ellipsis> {
        std::vector<Tensor> coordinates;
        {
          const GilRelease released;
          coordinates = nonzero(x);
        }
        return nb::tuple(nb::cast(coordinates));
      },
      "x"_a, "The coordinates of the elements that are not zero. It waits for their number, so not within `jit`.");
  module.def(
      "einsum",
      [](const std::string& subscripts, const nb::args& operands) {
        std::vector<Tensor> tensors;
        require(nb::try_cast(operands, tensors), "einsum: the operands must be tensors");
        const GilRelease released;
        return einsum(subscripts, tensors);
      },
      "subscripts"_a, "operands"_a, nb::sig("def einsum(subscripts: str, *operands: Tensor) -> Tensor"));
}

}  // namespace tegula::python
