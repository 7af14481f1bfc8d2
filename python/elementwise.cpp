// The elementwise functions, and Python's operators for them.
#include "tegula/ops/elementwise.h"

#include <array>

#include "binding.h"

namespace tegula::python {
namespace {

struct Unary {
  const char* name;
  Tensor (*function)(const Tensor&);
  const char* method = nullptr;
};

constexpr auto unaries = std::to_array<Unary>({
    {"negative", negative, "__neg__"},
    {"abs", abs, "__abs__"},
    {"bitwise_invert", bitwise_invert, "__invert__"},
    {"logical_not", logical_not},
    {"sign", sign},
    {"square", square},
    {"floor", floor},
    {"ceil", ceil},
    {"trunc", trunc},
    {"round", round},
    {"reciprocal", reciprocal},
    {"sqrt", sqrt},
    {"rsqrt", rsqrt},
    {"exp", exp},
    {"exp2", exp2},
    {"expm1", expm1},
    {"log", log},
    {"log2", log2},
    {"log10", log10},
    {"log1p", log1p},
    {"sin", sin},
    {"cos", cos},
    {"tan", tan},
    {"tanh", tanh},
    {"erf", erf},
    {"sigmoid", sigmoid},
    {"silu", silu},
    {"relu", relu},
    {"isnan", isnan},
    {"isinf", isinf},
    {"isfinite", isfinite},
});

struct Binary {
  const char* name;
  Tensor (*function)(const TensorLike&, const TensorLike&);
  const char* method = nullptr;
  const char* reflected = nullptr;
};

constexpr auto binaries = std::to_array<Binary>({
    {"add", add, "__add__", "__radd__"},
    {"subtract", subtract, "__sub__", "__rsub__"},
    {"multiply", multiply, "__mul__", "__rmul__"},
    {"divide", divide, "__truediv__", "__rtruediv__"},
    {"floor_divide", floor_divide, "__floordiv__", "__rfloordiv__"},
    {"remainder", remainder, "__mod__", "__rmod__"},
    {"pow", pow, "__pow__", "__rpow__"},
    {"bitwise_and", bitwise_and, "__and__", "__rand__"},
    {"bitwise_or", bitwise_or, "__or__", "__ror__"},
    {"bitwise_xor", bitwise_xor, "__xor__", "__rxor__"},
    {"bitwise_left_shift", bitwise_left_shift, "__lshift__", "__rlshift__"},
    {"bitwise_right_shift", bitwise_right_shift, "__rshift__", "__rrshift__"},
    {"equal", equal},
    {"not_equal", not_equal},
    {"less", less, "__lt__"},
    {"less_equal", less_equal, "__le__"},
    {"greater", greater, "__gt__"},
    {"greater_equal", greater_equal, "__ge__"},
    {"minimum", minimum},
    {"maximum", maximum},
    {"logical_and", logical_and},
    {"logical_or", logical_or},
    {"logical_xor", logical_xor},
});

/// Where `==` and `!=` find no method, Python compares identities. For an array, that would be a silent wrong answer.
void bind_equality(nb::class_<Tensor>& tensor, const char* method, decltype(Binary::function) function) {
  const auto compare = [function](const Tensor& x, nb::handle other) -> nb::object {
    if (const std::optional<TensorLike> y = to_tensor_like(other)) {
      return nb::cast([&] {
        const GilRelease released;
        return function(x, *y);
      }());
    }
    if (PyNumber_Check(other.ptr()) == 0 && !nb::isinstance<nb::list>(other) && !nb::isinstance<nb::tuple>(other)) {
      return nb::not_implemented();
    }
    throw nb::type_error(
        str("a tensor cannot be compared with this ", nb::inst_name(other).c_str(), "; see `asarray`").c_str());
  };
  tensor.def(method, compare, "other"_a.none(),
             nb::sig(str("def ", method, "(self, other: Tensor | float, /) -> Tensor").c_str()));
}

}  // namespace

void bind_elementwise(nb::module_& module, nb::class_<Tensor>& tensor) {
  for (const Unary& unary : unaries) {
    module.def(unary.name, unary.function, "x"_a, WithoutGil());
    if (unary.method != nullptr) tensor.def(unary.method, unary.function, WithoutGil());
  }
  tensor.def("__pos__", [](const Tensor& x) { return x; });

  for (const Binary& binary : binaries) {
    const auto function = binary.function;
    const auto direct = [function](const Tensor& x, const TensorLike& y) { return function(x, y); };
    const auto reflected = [function](const Tensor& x, const TensorLike& y) { return function(y, x); };
    module.def(binary.name, function, "x1"_a, "x2"_a, WithoutGil());
    if (binary.method != nullptr) tensor.def(binary.method, direct, nb::is_operator(), WithoutGil());
    if (binary.reflected != nullptr) tensor.def(binary.reflected, reflected, nb::is_operator(), WithoutGil());
  }
  bind_equality(tensor, "__eq__", equal);
  bind_equality(tensor, "__ne__", not_equal);

  module.def("astype", astype, "x"_a, "dtype"_a, WithoutGil(),
             "Floats round to nearest even and integers wrap. A float becomes an integer by truncating and "
             "saturating, NaN as 0.");
  tensor.def("astype", astype, "dtype"_a, WithoutGil());
  module.def("bitcast", bitcast, "x"_a, "dtype"_a, WithoutGil(), "The same bits as another dtype of the same size.");
  module.def("where", where, "condition"_a, "x1"_a, "x2"_a, WithoutGil(), "`x1` where `condition` holds, else `x2`.");
  module.def(
      "clip",
      [](const Tensor& x, std::optional<TensorLike> min, std::optional<TensorLike> max) {
        return clip(x, {std::move(min), std::move(max)});
      },
      "x"_a, "min"_a = nb::none(), "max"_a = nb::none(), WithoutGil());
  module.def(
      "gelu",
      [](const Tensor& x, const std::string& approximate) {
        using enum GeluApproximation;
        return gelu(x, {choose<GeluApproximation>("gelu: approximate", approximate, {{"none", none}, {"tanh", tanh}})});
      },
      "x"_a, nb::kw_only(), "approximate"_a = "none", WithoutGil(), "`approximate` is 'none' or 'tanh'.");
}

}  // namespace tegula::python
