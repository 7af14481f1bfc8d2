#include "kernels/convolution.h"

#include <algorithm>

#include "core/extent.h"
#include "graph/scheduler.h"
#include "kernels/schedule/convolution.h"
#include "kernels/weight_gradient.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/ops/filters.h"
#include "tensor/ops/parts.h"
#include "tensor/ops/sliding.h"
#include "tensor/promotion.h"
#include "tensor/tracing.h"

namespace tegula {

using namespace tensor;
using kernels::Sweep;

namespace {

// Where `merged` is more than 1, each group is so many smaller ones, as in `kernels::Convolution`.

/// From `x` [batch, groups, channels, height, width] and `w` [groups, filters, channels, taps down, taps across].
Tensor multiply_patches(const Tensor& x, const Tensor& w, Sweep sweep, std::int64_t merged, const Shape& shape);
/// For `images` and `places` with the axes of that `x`. Its result has the axes of that `w`.
Tensor filter_gradient(const Tensor& images, const Tensor& places, Sweep sweep, std::int64_t merged);

// Between the order of the axes that those take, and that of the kernels.
Tensor channels_first(const Tensor& x) { return permute_dims(x, {0, 1, 4, 2, 3}); }
Tensor channels_last(const Tensor& x) { return permute_dims(x, {0, 1, 3, 4, 2}); }
Tensor taps_last(const Tensor& w) { return permute_dims(w, {0, 3, 4, 1, 2}); }
Tensor taps_first(const Tensor& w) { return permute_dims(w, {0, 3, 4, 1, 2}); }

/// The cotangent `d_x` of a kernel's input `x`, with its channels adjacent if those of `x` are. The kernel that
/// computes it then writes whole vectors.
Tensor laid_like(const Tensor& x, const Tensor& d_x) {
  if (x.node()->layout.strides.back() != 1) return channels_last(d_x);
  return permute_dims(contiguous(permute_dims(d_x, {0, 3, 4, 1, 2})), {0, 3, 1, 2, 4});
}

std::string describe(const Sweep& sweep, std::int64_t merged) {
  return to_string(sweep) + (merged > 1 ? str(", merged_groups=", merged) : "");
}

/// Its inputs and its result are those of `kernels::Convolution`.
class Convolution : public graph::Primitive {
 public:
  Convolution(Sweep sweep, std::int64_t merged) : sweep_(sweep), merged_(merged) {}

  std::string name() const override { return "convolution"; }
  std::string parameters() const override { return describe(sweep_, merged_); }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    kernels::Convolution problem{scheduler.operand(op.inputs[0]), scheduler.operand(op.inputs[1]), sweep_};
    problem.merged_groups = merged_;
    const Shape shape = scheduler.type(op.results.front()).shape;
    graph::Step last = scheduler.take_epilogue(op.results, shape, scheduler.bindings_left({problem.x, problem.w}));
    problem.output = last.maps.front();
    problem.splits = choose_splits(problem, scheduler.target());
    if (problem.splits == 1) return add_product(std::move(last), problem, scheduler);

    lang::Operand stacked = parts_of(op.results.front(), problem.splits, scheduler);
    // The parts have their filters adjacent if the result does.
    if (problem.output.outputs.front().strides[2] == 1) {
      std::ranges::copy(std::array{std::int64_t{1}, shape[4] * shape[2], shape[2]}, stacked.strides.begin() + 3);
    }
    const lang::Operand parts = splits_last(stacked);
    problem.output = {{parts.shape, {{kernels::Formula::Given{0}}}, {0}}, {parts}};
    add_product(graph::Step::of_map("parts", problem.output), problem, scheduler);
    add_up(stacked, problem.x.dtype, std::move(last), scheduler);
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor x = channels_first(call.inputs[0]);
    const Tensor d_out = cotangent(call);
    const Tensor w = swapaxes(taps_last(call.inputs[1]), 1, 2);
    const Tensor d_w = sweep_.transposed ? swapaxes(filter_gradient(d_out, x, adjoint(sweep_), merged_), 1, 2)
                                         : filter_gradient(x, d_out, sweep_, merged_);
    return {laid_like(call.inputs[0], multiply_patches(d_out, w, adjoint(sweep_), merged_, x.shape())),
            taps_first(d_w)};
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    const WindowBatch batch(call, call.batched[1]);
    const Tensor w = taps_last(batch.weights(1));
    return {batch.result(multiply_patches(channels_first(batch.images(0)), w, sweep_, merged_, batch.result_shape()))};
  }

 private:
  void add_product(graph::Step step, const kernels::Convolution& problem, graph::Scheduler& scheduler) const {
    const Shape& image = sweep_.transposed ? problem.x.shape : problem.output.formula.shape;
    const std::int64_t places = image[0] * image[3] * image[sweep_.transposed ? 2 : 4];
    step.flops = 2.0 * static_cast<double>(places) * static_cast<double>(element_count(problem.w.shape));
    step.note_reads({problem.x, problem.w});
    step.set_kernel(name(), [problem] { return kernels::convolution(problem); });
    scheduler.add(std::move(step));
  }

  Sweep sweep_;
  std::int64_t merged_;
};

/// Its inputs and its result are those of `kernels::FilterGradient`.
class FilterGradient : public graph::Primitive {
 public:
  FilterGradient(Sweep sweep, std::int64_t merged) : sweep_(sweep), merged_(merged) {}

  std::string name() const override { return "filter_gradient"; }
  std::string parameters() const override { return describe(sweep_, merged_); }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const kernels::FilterGradient problem{scheduler.operand(op.inputs[0]), scheduler.operand(op.inputs[1]), sweep_.down,
                                          sweep_.across};
    const double flops = 2.0 * static_cast<double>(element_count(problem.places.shape)) * problem.images.shape.back() *
                         sweep_.down.taps * sweep_.across.taps;
    add_weight_gradient(op, problem, {problem.images, problem.places}, flops, scheduler);
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor images = channels_first(call.inputs[0]), places = channels_first(call.inputs[1]);
    const Tensor w = channels_first(cotangent(call));
    return {channels_last(multiply_patches(places, swapaxes(w, 1, 2), adjoint(sweep_), merged_, images.shape())),
            channels_last(multiply_patches(images, w, sweep_, merged_, places.shape()))};
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    const WindowBatch batch(call, true);
    const Tensor images = channels_first(batch.images(0)), places = channels_first(batch.images(1));
    return {unfolded(call, channels_last(filter_gradient(images, places, sweep_, merged_)))};
  }

 private:
  Sweep sweep_;
  std::int64_t merged_;
};

/// `x` in row-major memory, between zeros along `axis`.
Tensor between_zeros(const Tensor& x, int axis, std::int64_t before, std::int64_t after) {
  if (before == 0 && after == 0) return contiguous(x);
  const auto zeros = [&](std::int64_t extent) {
    Shape shape = x.shape();
    shape[axis] = extent;
    return constant(0, x.dtype(), shape, x.node()->value->device);
  };
  return concat({zeros(before), x, zeros(after)}, axis);
}

// The operands are copied into the order that the kernel reads by ordinary operations. So one that lies in that order
// is not copied, and the kernel that computes `x` can write it so.

/// From [batch, groups, channels, height, width], with `spare` more channels. It may take over the padding across.
Tensor pack_images(Tensor x, std::int64_t spare, Sweep& sweep, std::int64_t places_across) {
  const std::int64_t width = x.shape(4);
  const bool padded = kernels::prefers_padded_rows(sweep, x.shape(2), x.shape(1));
  x = permute_dims(x, {0, 3, 4, 1, 2});
  if (spare > 0) x = between_zeros(x, 4, 0, spare);

  const std::int64_t before = sweep.across.padding;
  const std::int64_t after = std::max<std::int64_t>(sweep.across.reach(places_across) - before - width, 0);
  if (padded && before + after <= 2 * width) {
    x = between_zeros(x, 2, before, after);
    sweep.across.padding = 0;
  }
  return permute_dims(contiguous(x), {0, 3, 1, 2, 4});
}

/// From [groups, filters, channels, taps down, taps across], with `spare` more channels.
Tensor pack_weights(const Tensor& w, std::int64_t spare, bool channels_adjacent) {
  // A trace keeps its copy of captured weights, except on a GPU, which copies fast and is short of room.
  const graph::Value& value = *w.node()->value;
  const bool fixed = value.trace == 0 && !value.symbolic && !value.is_shared();
  std::optional<TraceScope> scope;
  // An export holds the copy alone.
  if (fixed && value.device && (ExportScope::is_active() || !value.device->target().has_threads())) {
    scope.emplace(TraceScope::None{});
  }

  const Tensor ordered = permute_dims(w, filter_order(channels_adjacent));
  if (!channels_adjacent) return swapaxes(between_zeros(ordered, 3, 0, spare), 3, 4);
  return permute_dims(between_zeros(ordered, 4, 0, spare), {0, 2, 3, 1, 4});
}

Tensor multiply_patches(const Tensor& x, const Tensor& w, Sweep sweep, std::int64_t merged, const Shape& shape) {
  const std::int64_t channels = x.shape(2);
  const std::optional<Device>& device = x.node()->value->device;
  std::vector<Tensor> operands;
  if (device && kernels::prefers_channels_first(sweep, channels, shape.back(), ExportScope::target_for(*device))) {
    operands = {channels_last(x), pack_weights(w, 0, true)};
  } else {
    const std::int64_t vector = 16 / itemsize(x.dtype());
    const std::int64_t spare = channels > vector ? round_up(channels, vector) - channels : 0;
    // Multiply-adds are fastest with the filters adjacent. Matrix units take either order, and need aligned rows.
    // So the weights of a convolution serve the gradient of its input as they lie.
    const bool as_they_lie = sweep.transposed && is_half(w.dtype()) && spare == 0 && w.shape(1) % vector == 0 &&
                             permute_dims(w, {0, 2, 3, 4, 1}).node()->layout.is_row_major();
    operands = {pack_images(x, spare, sweep, shape.back()),
                as_they_lie ? taps_first(w) : pack_weights(w, spare, is_half(w.dtype()))};
  }
  return apply(std::make_shared<Convolution>(sweep, merged), operands, {{x.dtype(), shape}}).front();
}

Tensor filter_gradient(const Tensor& images, const Tensor& places, Sweep sweep, std::int64_t merged) {
  const std::optional<Device> device = common_device("filter_gradient", {images, places});
  const std::int64_t channels = images.shape(2), width = places.shape(4);
  std::vector operands{channels_last(images), channels_last(places)};
  // Where the taps see elements beyond the last place, the kernel gathers rows of channels.
  const bool in_runs = width + 1 >= images.shape(4);
  if (!device || !in_runs ||
      !kernels::prefers_channels_first(sweep, channels, width, ExportScope::target_for(*device))) {
    // As a rule the convolutions on both sides have made the same copies, and they are shared.
    Sweep unmoved;
    operands = {pack_images(images, 0, sweep, width), pack_images(places, 0, unmoved, width)};
  }
  const Shape shape{images.shape(1), places.shape(2), sweep.down.taps, sweep.across.taps, channels};
  const auto primitive = std::make_shared<FilterGradient>(sweep, merged);
  return channels_first(apply(primitive, operands, {{images.dtype(), shape}}).front());
}

/// `w` [groups, filters, channels, taps down, taps across], with each `count` groups along the diagonal of one.
Tensor merge_groups(const Tensor& w, std::int64_t count) {
  if (count == 1) return w;
  const std::int64_t groups = w.shape(0) / count, filters = w.shape(1), channels = w.shape(2);
  const std::int64_t down = w.shape(3), across = w.shape(4);
  const std::optional<Device>& device = w.node()->value->device;
  const Tensor own = positions({count, 1, 1, 1, 1, 1}, device) == positions({count, 1}, device);
  const Tensor rows = where(own, reshape(channels_last(w), {groups, count, filters, down, across, 1, channels}), 0);
  return channels_first(reshape(rows, {groups, count * filters, down, across, count * channels}));
}

/// The result is [batch, groups, filters, height, width].
Tensor convolve_groups(const Tensor& x, const Tensor& w, const Sweep& sweep, const Shape& shape) {
  if (x.size() == 0 || w.size() == 0) return constant(0, x.dtype(), shape, x.node()->value->device);
  const std::int64_t groups = shape[1];
  const std::int64_t filters = shape[2];
  const std::int64_t channels = x.shape(1) / groups;
  if (kernels::prefers_stencil(channels, filters)) {
    const Tensor factors = reshape(w, {groups, filters, w.shape(2), w.shape(3)});
    return stencil(x, factors, sweep, kernels::Pooling::sum, x.dtype(), shape);
  }
  const std::optional<Device>& device = x.node()->value->device;
  const kernels::ConvolutionSizes sizes{
      {shape[0], shape[3], shape[4]}, groups, w.shape(2) * w.shape(3), channels, filters, x.dtype()};
  const std::int64_t merged = device && groups > 1 ? choose_merged_groups(sizes, ExportScope::target_for(*device)) : 1;
  const Tensor grouped = reshape(w, {groups, w.shape(0) / groups, w.shape(1), w.shape(2), w.shape(3)});
  const Tensor images = reshape(x, {shape[0], groups / merged, merged * channels, x.shape(2), x.shape(3)});
  const Tensor weights = merge_groups(sweep.transposed ? swapaxes(grouped, 1, 2) : grouped, merged);
  const Shape of_merged{shape[0], groups / merged, merged * filters, shape[3], shape[4]};
  return reshape(multiply_patches(images, weights, sweep, merged, of_merged), shape);
}

Tensor convolve(const SlidingCall& call, const Tensor& x, const Tensor& w, const ConvTranspose2dOptions& options,
                bool transposed) {
  const auto& [bias, stride, padding, output_padding, groups, dilation] = options;
  const char* name = call.name;
  const auto demand = [&](bool condition, const std::string& problem) {
    require(condition, name, ": ", problem, "; x is ", x.shape(), " and w is ", w.shape());
  };
  std::vector<Tensor> given{call.to_images(x), w};
  if (bias) given.push_back(*bias);
  common_device(name, given);
  std::vector<Tensor> operands = meet(name, Domain::numbers, {given.begin(), given.end()});
  const Dtype dtype = operands[0].dtype();
  if (is_float8(dtype)) {  // Too coarse to round the sums to before the bias is added.
    for (Tensor& operand : operands) operand = astype(operand, float32);
  }
  const Tensor& images = operands[0];

  demand(w.ndim() == call.rank + 2, str("w needs ", call.rank + 2, " axes"));
  demand(groups >= 1, str("groups must be at least 1, but is ", groups));
  const std::int64_t channels = images.shape(1);
  demand(channels % groups == 0, str(channels, " input channels do not divide into ", groups, " groups"));
  demand(transposed || w.shape(0) % groups == 0,
         str(w.shape(0), " output channels do not divide into ", groups, " groups"));
  demand(transposed ? w.shape(0) == channels : w.shape(1) == channels / groups,
         str("with groups=", groups, ", axis ", transposed ? 0 : 1, " of w must have extent ",
             transposed ? channels : channels / groups));
  const Tensor weights = call.to_images(operands[1]);

  const auto course = [&](int axis, const SlideOptions& window, std::int64_t extra) {
    return transposed ? Course::transposed(name, images.shape(axis), window, extra)
                      : Course::over(name, images.shape(axis), window);
  };
  const Course down =
      course(2, {weights.shape(2), stride.height, padding.height, dilation.height}, output_padding.height);
  const Course across =
      course(3, {weights.shape(3), stride.width, padding.width, dilation.width}, output_padding.width);
  const Shape shape{images.shape(0), groups, transposed ? w.shape(1) : w.shape(0) / groups, down.length, across.length};
  require_shape(name, shape);
  const std::int64_t filters = groups * shape[2];
  if (bias) demand(bias->shape() == Shape{filters}, str("bias must be ", Shape{filters}, ", but is ", bias->shape()));

  const Tensor sums = reshape(convolve_groups(images, weights, {down.slide, across.slide, transposed}, shape),
                              {shape[0], filters, down.length, across.length});
  return call.from_images(astype(bias ? sums + reshape(operands[2], {filters, 1, 1}) : sums, dtype), x);
}

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& w, const Conv1dOptions& options) {
  const auto& [bias, stride, padding, dilation, groups] = options;
  return convolve({"conv1d", 1}, x, w, {bias, {1, stride}, {0, padding}, 0, groups, {1, dilation}}, false);
}

Tensor conv2d(const Tensor& x, const Tensor& w, const Conv2dOptions& options) {
  const auto& [bias, stride, padding, dilation, groups] = options;
  return convolve({"conv2d", 2}, x, w, {bias, stride, padding, 0, groups, dilation}, false);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& w, const ConvTranspose1dOptions& options) {
  const auto& [bias, stride, padding, output_padding, groups, dilation] = options;
  return convolve({"conv_transpose1d", 1}, x, w,
                  {bias, {1, stride}, {0, padding}, {0, output_padding}, groups, {1, dilation}}, true);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& w, const ConvTranspose2dOptions& options) {
  return convolve({"conv_transpose2d", 2}, x, w, options, true);
}

}  // namespace tegula
