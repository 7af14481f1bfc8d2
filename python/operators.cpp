// The operators that are not elementwise. The fields of each options struct become keywords.
#include <nanobind/stl/pair.h>

#include "binding.h"
#include "tegula/ops.h"

namespace tegula::python {
namespace {

using MaybeDtype = std::optional<Dtype>;
using MaybeDevice = std::optional<DeviceLike>;
using MaybeTensor = std::optional<Tensor>;
using AxesLike = std::optional<std::variant<int, std::vector<int>>>;

Axes to_axes(const AxesLike& axis) {
  return axis ? std::visit([](const auto& either) { return Axes(either); }, *axis) : Axes();
}

void bind_creation(nb::module_& module) {
  const auto define = [&](const char* name, auto function, const auto&... arguments) {
    module.def(name, function, arguments..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
               WithoutGil());
  };
  const auto of_shape = [](Tensor (*make)(const Shape&, const TensorOptions&)) {
    return [make](const ShapeLike& shape, MaybeDtype dtype, const MaybeDevice& device) {
      return make(to_shape(shape), tensor_options(dtype, device));
    };
  };
  const auto like = [](Tensor (*make)(const Tensor&, const TensorOptions&)) {
    return [make](const Tensor& x, MaybeDtype dtype, const MaybeDevice& device) {
      return make(x, tensor_options(dtype, device));
    };
  };
  define("zeros", of_shape(zeros), "shape"_a);
  define("ones", of_shape(ones), "shape"_a);
  define("zeros_like", like(zeros_like), "x"_a);
  define("ones_like", like(ones_like), "x"_a);
  define(
      "full",
      [](const ShapeLike& shape, Scalar value, MaybeDtype dtype, const MaybeDevice& device) {
        return full(to_shape(shape), value, tensor_options(dtype, device));
      },
      "shape"_a, "fill_value"_a);
  define(
      "full_like",
      [](const Tensor& x, Scalar value, MaybeDtype dtype, const MaybeDevice& device) {
        return full_like(x, value, tensor_options(dtype, device));
      },
      "x"_a, "fill_value"_a);
  define(
      "arange",
      [](Scalar start, std::optional<Scalar> stop, std::optional<Scalar> step, MaybeDtype dtype,
         const MaybeDevice& device) {
        return arange(stop ? start : Scalar(0), stop.value_or(start), step.value_or(1), tensor_options(dtype, device));
      },
      "start"_a, "stop"_a = nb::none(), "step"_a = nb::none());
}

void bind_manipulation(nb::module_& module, nb::class_<Tensor>& tensor) {
  const auto reshaped = [](const Tensor& x, const ShapeLike& shape) { return reshape(x, to_shape(shape)); };
  module.def("reshape", reshaped, "x"_a, "shape"_a, WithoutGil(), "One extent may be -1, and is inferred.");
  tensor.def("reshape", reshaped, "shape"_a, WithoutGil());
  tensor.def(
      "reshape",
      [](const Tensor& x, const nb::args& extents) {
        Shape shape;
        if (!nb::try_cast(extents, shape)) throw nb::next_overload();
        const GilRelease released;
        return reshape(x, shape);
      },
      nb::sig("def reshape(self, *shape: int) -> Tensor"));
  module.def("permute_dims", permute_dims, "x"_a, "axes"_a, WithoutGil());
  module.def("swapaxes", swapaxes, "x"_a, "axis1"_a, "axis2"_a, WithoutGil());
  module.def("matrix_transpose", matrix_transpose, "x"_a, WithoutGil());
  module.def(
      "broadcast_to", [](const Tensor& x, const ShapeLike& shape) { return broadcast_to(x, to_shape(shape)); }, "x"_a,
      "shape"_a, WithoutGil());
  module.def("expand_dims", expand_dims, "x"_a, "axis"_a = 0, WithoutGil());
  for (const auto& [name, function] : {std::pair("squeeze", &squeeze), std::pair("flip", &flip)}) {
    module.def(
        name, [function](const Tensor& x, const AxesLike& axis) { return function(x, to_axes(axis)); }, "x"_a,
        "axis"_a = nb::none(), WithoutGil());
  }
  module.def(
      "split",
      [](const Tensor& x, const ShapeLike& parts, int axis) {
        return std::visit([&](const auto& either) { return split(x, either, axis); }, parts);
      },
      "x"_a, "indices_or_sections"_a, "axis"_a = 0, WithoutGil(),
      "A number of equal parts, or the parts between the given positions.");
  module.def("contiguous", contiguous, "x"_a, WithoutGil(), "`x` with its elements in row-major order in memory.");
  module.def(
      "concat",
      [](std::vector<Tensor> arrays, std::optional<int> axis) {
        if (axis) return concat(arrays, *axis);
        for (Tensor& array : arrays) array = reshape(array, {array.size()});
        return concat(arrays);
      },
      "arrays"_a, "axis"_a.none() = 0, WithoutGil(), "With `axis=None`, the arrays are flattened first.");
  module.def("stack", stack, "arrays"_a, "axis"_a = 0, WithoutGil());
  module.def(
      "broadcast_shapes",
      [](const nb::args& arguments) {
        std::vector<ShapeLike> shapes;
        if (!nb::try_cast(arguments, shapes)) throw nb::next_overload();
        Shape common;
        for (const ShapeLike& shape : shapes) common = broadcast_shapes(common, to_shape(shape));
        return to_tuple(common);
      },
      nb::sig("def broadcast_shapes(*shapes: int | collections.abc.Sequence[int]) -> tuple[int, ...]"));
}

void bind_indexing(nb::module_& module) {
  module.def(
      "take",
      [](const Tensor& x, const Tensor& indices, std::optional<int> axis, const std::string& mode) {
        return take(x, indices, {axis, to_mode(mode)});
      },
      "x"_a, "indices"_a, "axis"_a = nb::none(), nb::kw_only(), "mode"_a = "raise", WithoutGil(),
      "The slices of `x` at `indices`. With `mode='drop'`, those outside the axis read as zeros.");
  module.def(
      "take_along_axis",
      [](const Tensor& x, const Tensor& indices, int axis, const std::string& mode) {
        return take_along_axis(x, indices, {axis, to_mode(mode)});
      },
      "x"_a, "indices"_a, "axis"_a = -1, nb::kw_only(), "mode"_a = "raise", WithoutGil());
  module.def("update_slice", update_slice, "target"_a, "update"_a, "offsets"_a, WithoutGil(),
             "`target` with `update` written from `offsets`: an integer or a tensor for each axis.");
}

void bind_reductions(nb::module_& module, nb::class_<Tensor>& tensor) {
  // Each is a method too, as in NumPy.
  const auto define = [&](const char* name, auto function, const auto&... options) {
    module.def(name, function, "x"_a, "axis"_a = nb::none(), options..., "keepdims"_a = false, WithoutGil());
    tensor.def(name, function, "axis"_a = nb::none(), options..., "keepdims"_a = false, WithoutGil());
  };
  using Reduction = std::pair<const char*, Tensor (*)(const Tensor&, const ReduceOptions&)>;
  for (const Reduction& reduction : std::initializer_list<Reduction>{{"sum", sum},
                                                                     {"prod", prod},
                                                                     {"mean", mean},
                                                                     {"logsumexp", logsumexp},
                                                                     {"max", max},
                                                                     {"min", min},
                                                                     {"argmax", argmax},
                                                                     {"argmin", argmin},
                                                                     {"any", any},
                                                                     {"all", all}}) {
    define(reduction.first, [reduce = reduction.second](const Tensor& x, const AxesLike& axis, bool keepdims) {
      return reduce(x, {to_axes(axis), keepdims});
    });
  }
  define(
      "var",
      [](const Tensor& x, const AxesLike& axis, double correction, bool keepdims) {
        return var(x, {to_axes(axis), correction, keepdims});
      },
      nb::kw_only(), "correction"_a = 0.0);
}

void bind_layers(nb::module_& module) {
  module.def("softmax", softmax, "x"_a, "axis"_a = -1, WithoutGil());
  module.def("log_softmax", log_softmax, "x"_a, "axis"_a = -1, WithoutGil());
  module.def(
      "rms_norm", [](const Tensor& x, const MaybeTensor& weight, double eps) { return rms_norm(x, {weight, eps}); },
      "x"_a, "weight"_a = nb::none(), nb::kw_only(), "eps"_a = RmsNormOptions().eps, WithoutGil(),
      "`x / sqrt(mean(x * x) + eps) * weight`, over the last axis.");
  module.def(
      "layer_norm",
      [](const Tensor& x, const MaybeTensor& weight, const MaybeTensor& bias, double eps) {
        return layer_norm(x, {weight, bias, eps});
      },
      "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(), "eps"_a = LayerNormOptions().eps,
      WithoutGil(), "`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, over the last axis.");
  module.def(
      "rope",
      [](const Tensor& x, const Tensor& positions, const Tensor& inverse_frequencies, bool interleaved) {
        return rope(x, positions, inverse_frequencies, {interleaved});
      },
      "x"_a, "positions"_a, "inverse_frequencies"_a, nb::kw_only(), "interleaved"_a = false, WithoutGil(),
      "Turns pair `i` of the last axis by the angle `position * inverse_frequencies[i]`.");

  using Window = std::pair<std::optional<std::int64_t>, std::optional<std::int64_t>>;
  module.def(
      "attention",
      [](const Tensor& q, const Tensor& k, const Tensor& v, bool causal, const MaybeTensor& mask,
         std::optional<double> scale, std::optional<Window> window, const MaybeTensor& key_length,
         std::optional<double> softcap, const MaybeTensor& sinks) {
        const auto [left, right] = window.value_or(Window());
        return attention(q, k, v, {causal, mask, scale, {left, right}, key_length, softcap, sinks});
      },
      "q"_a, "k"_a, "v"_a, "causal"_a = false, "mask"_a = nb::none(), "scale"_a = nb::none(), "window"_a = nb::none(),
      "key_length"_a = nb::none(), nb::kw_only(), "softcap"_a = nb::none(), "sinks"_a = nb::none(), WithoutGil(),
      "`softmax(q @ k.mT * scale + mask) @ v` over `[batch, heads, length, dim]`. `k` and `v` may have fewer heads.\n\n"
      "`softcap` turns each scaled score `s` into `softcap * tanh(s / softcap)`. `sinks`, `[heads]`, adds to each\n"
      "row's softmax a score that has no value.");

  module.def(
      "cross_entropy",
      [](const Tensor& logits, const Tensor& targets, std::int64_t ignore_index, const std::string& reduction) {
        using enum LossReduction;
        const auto chosen =
            choose<LossReduction>("reduction", reduction, {{"none", none}, {"mean", mean}, {"sum", sum}});
        return cross_entropy(logits, targets, {ignore_index, chosen});
      },
      "logits"_a, "targets"_a, nb::kw_only(), "ignore_index"_a = CrossEntropyOptions().ignore_index,
      "reduction"_a = "mean", WithoutGil(),
      "`-log(softmax(logits))` at the integer `targets`. `logits` is `[classes]` or `[batch, classes, ...]`.");
}

}  // namespace

void bind_operators(nb::module_& module, nb::class_<Tensor>& tensor) {
  bind_creation(module);
  bind_manipulation(module, tensor);
  bind_indexing(module);
  bind_reductions(module, tensor);
  bind_layers(module);
  module.def(
      "matmul",
      [](const Tensor& a, const Tensor& b, std::optional<Dtype> dtype, const std::string& precision) {
        return matmul(a, b, {dtype, parse_precision(precision)});
      },
      "x1"_a, "x2"_a, nb::kw_only(), "dtype"_a = nb::none(), "precision"_a = "full", WithoutGil(),
      "As NumPy's, with a result of `dtype`. Narrow floats accumulate in float32, and short integers in int32. With "
      "`precision='tf32'`, matrix units may take float32 operands, and use only their first 11 bits.");
  tensor.def(
      "__matmul__", [](const Tensor& a, const Tensor& b) { return matmul(a, b); }, nb::is_operator(), WithoutGil());
  module.def(
      "grouped_matmul",
      [](const Tensor& x, const Tensor& w, const Tensor& ids, const std::string& mode) {
        return grouped_matmul(x, w, ids, {to_mode(mode)});
      },
      "x"_a, "w"_a, "ids"_a, "mode"_a = "raise", WithoutGil(),
      "`out[m] = x[m] @ w[ids[m]]`, for `ids` of shape `[M]` or `[M, top]`. With `mode='drop'`, an id outside `w` "
      "gives zeros.");
}

}  // namespace tegula::python
