// Convolutions and pooling.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/bits.h"
#include "core/extent.h"
#include "onnx/operators.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

/// How a kernel moves along one axis.
struct Window {
  std::int64_t size = 1, stride = 1, dilation = 1, before = 0, after = 0;

  std::int64_t span() const { return (size - 1) * dilation + 1; }
  Padding padding() const { return {before, after}; }
  /// An odd element goes to the end or to the start.
  void share_out(std::int64_t total, bool odd_one_last) {
    before = odd_one_last ? total / 2 : total - total / 2;
    after = total - before;
  }
};

Integers per_axis(const Call& call, const char* name, std::size_t count, std::int64_t least) {
  Integers values = call.integers(name, Integers(count, least));
  const auto fits = [&](std::int64_t value) { return value >= least && value <= INT32_MAX; };
  require(values.size() == count && std::ranges::all_of(values, fits), name, " needs ", count, " values of at least ",
          least, ", but is ", values);
  return values;
}

bool keeps_length(const Call& call) {
  const std::string mode = call.text("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER" || mode == "SAME_LOWER") return true;
  if (mode != "NOTSET" && mode != "VALID" && !mode.empty()) refuse("auto_pad=", mode);
  return false;
}

std::vector<Window> windows(const Call& call, const Tensor& x, const Shape& sizes) {
  require_rank(x, 3);
  const std::size_t rank = x.ndim() - 2;
  require(sizes.size() == rank && call.integers("kernel_shape", sizes) == sizes, "a kernel of ", sizes,
          " does not suit shape ", x.shape(), ", or kernel_shape");
  const Integers strides = per_axis(call, "strides", rank, 1), dilations = per_axis(call, "dilations", rank, 1);
  require(std::ranges::all_of(sizes, [](std::int64_t size) { return size <= INT32_MAX; }), "a kernel of ", sizes,
          " is too large");
  const Integers pads = per_axis(call, "pads", 2 * rank, 0);
  std::vector<Window> all;
  for (std::size_t i = 0; i < rank; ++i) {
    Window& window = all.emplace_back(Window{sizes[i], strides[i], dilations[i], pads[i], pads[i + rank]});
    if (!keeps_length(call)) continue;
    const std::int64_t length = x.shape()[i + 2];
    const std::int64_t reach = (ceil_div(length, window.stride) - 1) * window.stride + window.span();
    window.share_out(std::max<std::int64_t>(reach - length, 0), call.text("auto_pad") == "SAME_UPPER");
  }
  return all;
}

std::vector<Window> filter_windows(const Call& call, const Tensor& x, const Tensor& w, int most_axes) {
  require_rank(w, 3);
  if (w.ndim() - 2 > most_axes) refuse("a convolution over ", w.ndim() - 2, " axes");
  return windows(call, x, {w.shape().begin() + 2, w.shape().end()});
}

/// Kernels are fastest on images with their channels last. If a residual connection reads them so too, the layer before
/// need write nothing else.
void put_channels_last(Call& call) {
  const Value& x = call.value(0);
  if (x.is_known() || x.shape().size() != 4 || x.shape()[1] % 16 != 0) return;
  call.replace(0, permute_dims(contiguous(permute_dims(call[0], {0, 2, 3, 1})), {0, 3, 1, 2}));
}

Values convolve(Call& call) {
  if (call.integer("group", 1) == 1) put_channels_last(call);
  return {convolution(call, call[0], call[1], call.optional(2))};
}

Values convolve_transposed(Call& call) {
  const Tensor x = call[0], w = call[1];
  std::vector<Window> all = filter_windows(call, x, w, 2);
  Integers extra = per_axis(call, "output_padding", all.size(), 0);
  const Integers wanted = per_axis(call, "output_shape", all.size(), 0);
  for (std::size_t i = 0; i < all.size() && (call.has("output_shape") || keeps_length(call)); ++i) {
    const std::int64_t length = x.shape()[i + 2];
    require(length <= INT32_MAX, "an axis of ", length, " is too long");
    const std::int64_t excess = (length - 1) * all[i].stride + all[i].span() + extra[i] -
                                (call.has("output_shape") ? wanted[i] : length * all[i].stride);
    all[i].share_out(std::max<std::int64_t>(excess, 0), call.text("auto_pad", "") == "SAME_UPPER");
    extra[i] -= std::min<std::int64_t>(excess, 0);
  }
  const Window &a = all.front(), &b = all.back();
  const std::int64_t groups = call.integer("group", 1);
  if (all.size() == 1) {
    return {conv_transpose1d(x, w, {call.optional(2), a.stride, a.padding(), extra[0], groups, a.dilation})};
  }
  return {conv_transpose2d(x, w,
                           {call.optional(2),
                            {a.stride, b.stride},
                            {a.padding(), b.padding()},
                            {extra[0], extra[1]},
                            groups,
                            {a.dilation, b.dilation}})};
}

/// For each frequency, the filters that give its real and its imaginary part: `[2 * bins, parts, length]`.
Tensor fourier_filters(std::int64_t bins, std::int64_t parts, std::int64_t length, const TensorOptions& options) {
  std::vector<double> rotations;
  for (std::int64_t i = 0; i < length; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(length);
    for (const double entry : {std::cos(angle), std::sin(angle), -std::sin(angle), std::cos(angle)}) {
      // The sign of an imaginary part that should be 0 would decide a phase.
      rotations.push_back(4 * i % length == 0 ? std::round(entry) : entry);
    }
  }
  const Tensor table = slice(asarray(rotations, {length, 2, 2}, options), 2, {.stop = parts});
  const TensorOptions integers{int32, options.device};
  const Tensor turns = expand_dims(arange(bins, integers), 1) * arange(length, integers) % length;
  const Tensor filters = take(table, turns, {.axis = 0, .mode = IndexMode::drop});
  return reshape(permute_dims(filters, {0, 2, 3, 1}), {2 * bins, parts, length});
}

/// Frames are short, so their transforms are one convolution.
Values short_time_fourier_transform(Call& call) {
  constexpr std::int64_t longest_frame = 8192;
  require_rank(call[0], 2, 3);
  const Tensor x = wide(call[0].ndim() == 2 ? expand_dims(call[0], 2) : call[0]);
  require(x.shape(2) == 1 || x.shape(2) == 2, "a signal of shape ", x.shape(), " is neither real nor complex");
  const std::int64_t step = call.read_integer(1);
  const std::int64_t length = call.has(3) ? call.read_integer(3) : call.value(2).size();
  require(length > 0 && length <= x.shape(1), "a signal of ", x.shape(1), " has no frames of ", length);
  if (length > longest_frame) refuse("a frame of more than ", longest_frame, " samples");

  const std::int64_t bins = call.flag("onesided", true) ? length / 2 + 1 : length;
  Tensor filters = fourier_filters(bins, x.shape(2), length, {x.dtype(), x.device()});
  if (call.has(2)) {
    require(call[2].shape() == Shape{length}, "a window of shape ", call[2].shape(), " is no frame of ", length);
    filters = filters * wide(call[2]);
  }
  const Tensor y = swapaxes(conv1d(swapaxes(x, 1, 2), filters, {.stride = step}), 1, 2);
  return {astype(reshape(y, {y.shape(0), y.shape(1), bins, 2}), call[0].dtype())};
}

std::vector<Window> pool_windows(const Call& call) {
  return windows(call, call[0], per_axis(call, "kernel_shape", call.integers("kernel_shape").size(), 1));
}

/// Pooling in any form, an axis at a time. The windows' own padding holds `fill`, and what lies beyond it `identity`.
Tensor slide(Tensor x, const std::vector<Window>& all, bool ceil_mode,
             Tensor (*combine)(const TensorLike&, const TensorLike&), Scalar identity,
             std::optional<Scalar> fill = {}) {
  int axis = x.ndim() - static_cast<int>(all.size());
  for (const Window& window : all) {
    if (window.size > max_host_elements) refuse("a window of more than ", max_host_elements, " elements");
    const std::int64_t end = window.before + x.shape(axis), room = end + window.after - window.span();
    // With `ceil_mode` even the first window may reach beyond the padding.
    require(room >= (ceil_mode ? 1 - window.stride : 0), "a window of ", window.span(),
            " is longer than the padded axis of ", end + window.after);
    std::int64_t last = (ceil_mode ? ceil_div(room, window.stride) : room / window.stride) * window.stride;
    if (ceil_mode && last >= end) last -= window.stride;

    std::vector<PadWidth> own(x.ndim()), beyond(x.ndim());
    own[axis] = {window.before, window.after};
    beyond[axis].after = std::max<std::int64_t>(last - room, 0);
    const Tensor padded =
        pad(pad(x, own, {.constant_values = fill.value_or(identity)}), beyond, {.constant_values = identity});
    for (std::int64_t tap = 0; tap < window.span(); tap += window.dilation) {
      const Tensor taps = slice(padded, axis, {tap, tap + last + 1, window.stride});
      x = tap == 0 ? taps : combine(x, taps);
    }
    ++axis;
  }
  return x;
}

bool suits_kernel(const std::vector<Window>& all) {
  return all.size() <= 2 &&
         std::ranges::all_of(all, [](const Window& each) { return std::max(each.before, each.after) < each.size; });
}

Values max_pool(Call& call) {
  if (call.wants(1)) refuse("the output of indices");
  put_channels_last(call);
  const Tensor x = call[0];
  const std::vector<Window> all = pool_windows(call);
  const Window &a = all.front(), &b = all.back();
  const bool ceil_mode = call.flag("ceil_mode");
  if (!suits_kernel(all)) return {slide(x, all, ceil_mode, maximum, lowest(x.dtype()))};
  if (all.size() == 1) return {max_pool1d(x, a.size, {a.stride, a.padding(), a.dilation, ceil_mode})};
  const PerAxis<std::int64_t> strides(a.stride, b.stride);
  return {max_pool2d(x, {a.size, b.size}, {strides, {a.padding(), b.padding()}, {a.dilation, b.dilation}, ceil_mode})};
}

Values average_pool(Call& call) {
  const Tensor x = call[0];
  const std::vector<Window> all = pool_windows(call);
  const Window &a = all.front(), &b = all.back();
  const bool ceil_mode = call.flag("ceil_mode"), counts_padding = call.flag("count_include_pad");
  if (!suits_kernel(all) || a.dilation > 1 || b.dilation > 1) {
    Tensor counts = ones({}, {.device = x.device()});
    for (int axis = 2; axis < x.ndim(); ++axis) {
      const Tensor cells = ones({x.shape(axis)}, {.device = x.device()});
      counts = counts * along(slide(cells, {all[axis - 2]}, ceil_mode, add, 0, counts_padding ? 1 : 0), axis, x.ndim());
    }
    return {astype(slide(wide(x), all, ceil_mode, add, 0) / counts, x.dtype())};
  }
  if (all.size() == 1) return {avg_pool1d(x, a.size, {a.stride, a.padding(), ceil_mode, counts_padding})};
  const PerAxis<std::int64_t> strides(a.stride, b.stride);
  return {avg_pool2d(x, {a.size, b.size}, {strides, {a.padding(), b.padding()}, ceil_mode, counts_padding})};
}

Values lp_pool(Call& call) {
  const auto p = static_cast<double>(call.integer("p", 2));
  const Tensor sums = slide(pow(abs(wide(call[0])), p), pool_windows(call), call.flag("ceil_mode"), add, 0);
  return {astype(pow(sums, 1 / p), call[0].dtype())};
}

template <Tensor (*reduction)(const Tensor&, const ReduceOptions&)>
Values global_pool(Call& call) {
  std::vector<int> axes;
  for (int axis = 2; axis < call[0].ndim(); ++axis) axes.push_back(axis);
  return {reduction(call[0], {axes, true})};
}

Values local_response_normalization(Call& call) {
  const Tensor x = wide(call[0]);
  Window channels{call.integer("size")};
  require(channels.size > 0 && channels.size <= INT16_MAX, "the size is ", channels.size);
  channels.share_out(channels.size - 1, true);
  const Tensor sums = swapaxes(slide(swapaxes(square(x), 1, -1), {channels}, false, add, 0), 1, -1);
  const Tensor base = call.real("bias", 1) + sums * (call.real("alpha", 1e-4) / static_cast<double>(channels.size));
  return {astype(x / pow(base, call.real("beta", 0.75)), call[0].dtype())};
}

constexpr Operator rows[] = {
    {"AveragePool", average_pool, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"Conv", convolve, convolution_attributes},
    {"ConvTranspose", convolve_transposed,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<max>},
    {"LpPool", lp_pool, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"LRN", local_response_normalization, "alpha beta bias size"},
    // `storage_order` bears only on the indices.
    {"MaxPool", max_pool, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"STFT", short_time_fourier_transform, "onesided"},
};

}  // namespace

Tensor convolution(const Call& call, const Tensor& x, const Tensor& w, const std::optional<Tensor>& bias) {
  const std::vector<Window> all = filter_windows(call, x, w, 3);
  const Window &a = all.front(), &b = all.back();
  const std::int64_t groups = call.integer("group", 1);
  if (all.size() == 1) return conv1d(x, w, {bias, a.stride, a.padding(), a.dilation, groups});
  if (all.size() == 3) {
    const Window& middle = all[1];
    return conv3d(x, w,
                  {bias,
                   {a.stride, middle.stride, b.stride},
                   {a.padding(), middle.padding(), b.padding()},
                   {a.dilation, middle.dilation, b.dilation},
                   groups});
  }
  return conv2d(x, w, {bias, {a.stride, b.stride}, {a.padding(), b.padding()}, {a.dilation, b.dilation}, groups});
}

Family convolution_operators() { return rows; }

}  // namespace tegula::onnx
