// Convolutions, pooling, and the other layers of images.
#include "tegula/ops/convolution.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "binding.h"
#include "tegula/ops/layers.h"

namespace tegula::python {
namespace {

using Bias = std::optional<Tensor>;
using Size = std::int64_t;
using SizePair = std::pair<Size, Size>;
/// One number, or one for each axis of an image or each end of an axis.
using Sizes = std::variant<Size, SizePair>;
using SignalPadding = std::variant<Size, SizePair, std::string>;
using ImagePadding = std::variant<Size, std::pair<Sizes, Sizes>, std::string>;
using VolumeSizes = std::variant<Size, std::tuple<Size, Size, Size>>;
using VolumePadding = std::variant<Size, std::tuple<Sizes, Sizes, Sizes>, std::string>;
template <class T>
using OneOrEach = std::optional<std::variant<T, std::vector<T>>>;

PerAxis<Size> per_axis(const Sizes& sizes) {
  if (const auto* pair = std::get_if<SizePair>(&sizes)) return {pair->first, pair->second};
  return std::get<Size>(sizes);
}

std::optional<PerAxis<Size>> per_axis(const std::optional<Sizes>& sizes) {
  return sizes ? std::optional(per_axis(*sizes)) : std::nullopt;
}

Padding to_padding(Size both) { return both; }
Padding to_padding(const SizePair& ends) { return {ends.first, ends.second}; }
Padding to_padding(const std::string& name) {
  return choose<Padding>("padding", name, {{"same", Padding::same()}, {"valid", 0}});
}

template <class... Forms>
Padding of_axis(const std::variant<Forms...>& padding) {
  return std::visit([](const auto& form) { return to_padding(form); }, padding);
}

PerAxis<Padding> of_image(const ImagePadding& padding) {
  if (const auto* both = std::get_if<Size>(&padding)) return *both;
  if (const auto* name = std::get_if<std::string>(&padding)) return to_padding(*name);
  const auto& [down, across] = std::get<std::pair<Sizes, Sizes>>(padding);
  return {of_axis(down), of_axis(across)};
}

PerVolumeAxis<Size> of_volume(const VolumeSizes& sizes) {
  if (const auto* all = std::get_if<Size>(&sizes)) return *all;
  return std::make_from_tuple<PerVolumeAxis<Size>>(std::get<1>(sizes));
}

PerVolumeAxis<Padding> of_volume(const VolumePadding& padding) {
  if (const auto* all = std::get_if<Size>(&padding)) return *all;
  if (const auto* name = std::get_if<std::string>(&padding)) return to_padding(*name);
  const auto& [deep, down, across] = std::get<1>(padding);
  return {of_axis(deep), of_axis(down), of_axis(across)};
}

template <class T>
std::vector<T> listed(const OneOrEach<T>& given) {
  if (!given) return {};
  return std::holds_alternative<T>(*given) ? std::vector{std::get<T>(*given)} : std::get<std::vector<T>>(*given);
}

void bind_layers(nb::module_& module) {
  using PerChannel = std::optional<Tensor>;
  module.def(
      "batch_norm",
      [](const Tensor& x, const PerChannel& mean, const PerChannel& var, const PerChannel& weight, const Bias& bias,
         double eps) { return batch_norm(x, {mean, var, weight, bias, eps}); },
      "x"_a, "mean"_a = nb::none(), "var"_a = nb::none(), "weight"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(),
      "eps"_a = 1e-5, WithoutGil(), "Normalises each channel, by default with the batch's own mean and variance.");
  module.def(
      "group_norm",
      [](const Tensor& x, Size groups, const PerChannel& weight, const Bias& bias, double eps) {
        return group_norm(x, groups, {weight, bias, eps});
      },
      "x"_a, "num_groups"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(), "eps"_a = 1e-5,
      WithoutGil(), "Normalises each example's groups of adjacent channels.");
  module.def("dropout", dropout, "x"_a, "key"_a, "p"_a = 0.5, WithoutGil(),
             "Zeros with probability `p`, and otherwise `x / (1 - p)`. `key` is one of `tegula.random`'s.");
  module.def(
      "interpolate",
      [](const Tensor& x, const OneOrEach<Size>& size, const OneOrEach<double>& scale_factor, const std::string& mode,
         bool align_corners, bool antialias) {
        using enum Interpolation;
        const auto chosen = choose<Interpolation>("interpolate: mode", mode,
                                                  {{"nearest", nearest},
                                                   {"nearest-exact", nearest_exact},
                                                   {"linear", linear},
                                                   {"bilinear", linear},
                                                   {"trilinear", linear},
                                                   {"cubic", cubic},
                                                   {"bicubic", cubic}});
        return interpolate(x, {listed(size), listed(scale_factor), chosen, align_corners, antialias});
      },
      "x"_a, "size"_a = nb::none(), "scale_factor"_a = nb::none(), "mode"_a = "nearest", "align_corners"_a = false,
      nb::kw_only(), "antialias"_a = false, WithoutGil(), "Resizes the axes after the channels, as PyTorch's.");
  module.def("adaptive_avg_pool1d", adaptive_avg_pool1d, "x"_a, "output_size"_a, WithoutGil());
  module.def("adaptive_max_pool1d", adaptive_max_pool1d, "x"_a, "output_size"_a, WithoutGil());
  module.def(
      "adaptive_avg_pool2d", [](const Tensor& x, const Sizes& size) { return adaptive_avg_pool2d(x, per_axis(size)); },
      "x"_a, "output_size"_a, WithoutGil());
  module.def(
      "adaptive_max_pool2d", [](const Tensor& x, const Sizes& size) { return adaptive_max_pool2d(x, per_axis(size)); },
      "x"_a, "output_size"_a, WithoutGil());
}

void bind_pooling(nb::module_& module) {
  const auto define = [&](const char* name, auto function, const auto&... rest) {
    module.def(name, function, "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, rest..., WithoutGil());
  };
  define(
      "max_pool1d",
      [](const Tensor& x, Size size, std::optional<Size> stride, const SignalPadding& padding, Size dilation,
         bool ceil_mode) { return max_pool1d(x, size, {stride, of_axis(padding), dilation, ceil_mode}); },
      "dilation"_a = 1, "ceil_mode"_a = false);
  define(
      "max_pool2d",
      [](const Tensor& x, const Sizes& size, const std::optional<Sizes>& stride, const ImagePadding& padding,
         const Sizes& dilation, bool ceil_mode) {
        return max_pool2d(x, per_axis(size), {per_axis(stride), of_image(padding), per_axis(dilation), ceil_mode});
      },
      "dilation"_a = 1, "ceil_mode"_a = false);
  define(
      "avg_pool1d",
      [](const Tensor& x, Size size, std::optional<Size> stride, const SignalPadding& padding, bool ceil_mode,
         bool count_include_pad) {
        return avg_pool1d(x, size, {stride, of_axis(padding), ceil_mode, count_include_pad});
      },
      "ceil_mode"_a = false, "count_include_pad"_a = true);
  define(
      "avg_pool2d",
      [](const Tensor& x, const Sizes& size, const std::optional<Sizes>& stride, const ImagePadding& padding,
         bool ceil_mode, bool count_include_pad) {
        return avg_pool2d(x, per_axis(size), {per_axis(stride), of_image(padding), ceil_mode, count_include_pad});
      },
      "ceil_mode"_a = false, "count_include_pad"_a = true);
}

}  // namespace

void bind_convolution(nb::module_& module) {
  const auto define = [&](const char* name, auto function, const auto&... rest) {
    module.def(name, function, "x"_a, "w"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, rest...,
               WithoutGil());
  };
  define(
      "conv1d",
      [](const Tensor& x, const Tensor& w, const Bias& bias, Size stride, const SignalPadding& padding, Size dilation,
         Size groups) { return conv1d(x, w, {bias, stride, of_axis(padding), dilation, groups}); },
      "dilation"_a = 1, "groups"_a = 1,
      "`w` is `[filters, channels / groups, taps]`. `padding` is a number, `(left, right)` or `'same'`.");
  define(
      "conv2d",
      [](const Tensor& x, const Tensor& w, const Bias& bias, const Sizes& stride, const ImagePadding& padding,
         const Sizes& dilation,
         Size groups) { return conv2d(x, w, {bias, per_axis(stride), of_image(padding), per_axis(dilation), groups}); },
      "dilation"_a = 1, "groups"_a = 1,
      "A pair is `(height, width)`. `padding` may also be `((top, bottom), (left, right))` or `'same'`.");
  define(
      "conv3d",
      [](const Tensor& x, const Tensor& w, const Bias& bias, const VolumeSizes& stride, const VolumePadding& padding,
         const VolumeSizes& dilation, Size groups) {
        return conv3d(x, w, {bias, of_volume(stride), of_volume(padding), of_volume(dilation), groups});
      },
      "dilation"_a = 1, "groups"_a = 1, "As `conv2d`. A triple is `(depth, height, width)`.");
  define(
      "conv_transpose1d",
      [](const Tensor& x, const Tensor& w, const Bias& bias, Size stride, const SignalPadding& padding,
         Size output_padding, Size groups, Size dilation) {
        return conv_transpose1d(x, w, {bias, stride, of_axis(padding), output_padding, groups, dilation});
      },
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1,
      "The adjoint of `conv1d`. `w` is `[channels, filters / groups, taps]`.");
  define(
      "conv_transpose2d",
      [](const Tensor& x, const Tensor& w, const Bias& bias, const Sizes& stride, const ImagePadding& padding,
         const Sizes& output_padding, Size groups, const Sizes& dilation) {
        return conv_transpose2d(
            x, w, {bias, per_axis(stride), of_image(padding), per_axis(output_padding), groups, per_axis(dilation)});
      },
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1,
      "The adjoint of `conv2d`. `w` is `[channels, filters / groups, height, width]`.");
  bind_pooling(module);
  bind_layers(module);
}

}  // namespace tegula::python
