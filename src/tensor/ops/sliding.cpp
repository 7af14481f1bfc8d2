#include "tensor/ops/sliding.h"

#include <algorithm>
#include <limits>

#include "core/extent.h"
#include "graph/scheduler.h"
#include "kernels/schedule/stencil.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"

namespace tegula::tensor {
namespace {

using kernels::Pooling;
using kernels::Sweep;

/// What a stencil's second input is.
enum class Companion : std::uint8_t { none, weights, choices };

/// A view of `x` [batch, channels, height, width] as [batch, channels, taps down, taps across, places down, places
/// across], with `fill` beyond its borders.
Tensor windows(const Tensor& x, const Sweep& sweep, std::int64_t down, std::int64_t across, Scalar fill) {
  const auto border = [](const kernels::Slide& slide, std::int64_t places, std::int64_t extent) {
    return PadWidth{slide.padding, std::max<std::int64_t>(slide.reach(places) - slide.padding - extent, 0)};
  };
  const Tensor padded = pad(x, {{}, {}, border(sweep.down, down, x.shape(2)), border(sweep.across, across, x.shape(3))},
                            {.constant_values = fill});
  const Strides strides = row_major_strides(padded.shape());
  return view(padded, Layout::of({x.shape(0), x.shape(1), sweep.down.taps, sweep.across.taps, down, across},
                                 {strides[0], strides[1], strides[2] * sweep.down.dilation, sweep.across.dilation,
                                  strides[2] * sweep.down.stride, sweep.across.stride}));
}

/// The number of the first greatest tap of each window.
Tensor greatest_taps(const Tensor& x, const Sweep& sweep, const Shape& result) {
  // Padding must lose even to minus infinity.
  const double least =
      x.dtype() == float64 ? std::numeric_limits<double>::lowest() : std::numeric_limits<float>::lowest();
  const bool is_padded = sweep.down.padding > 0 || sweep.across.padding > 0;
  const Tensor values = is_padded ? maximum(astype(x, widened(x.dtype())), least) : x;
  const Tensor taps = windows(values, sweep, result[3], result[4], -std::numeric_limits<double>::infinity());
  return astype(argmax(taps, {.axis = {2, 3}}), int32);
}

/// Of a depthwise convolution. Each weight's is one long sum, into which the products are fused.
Tensor weight_gradient(const Tensor& x, const Tensor& d_out, const Sweep& sweep) {
  const Shape& shape = d_out.shape();
  const Tensor images = sweep.transposed ? reshape(d_out, {shape[0], shape[1] * shape[2], shape[3], shape[4]}) : x;
  const Tensor places = sweep.transposed ? expand_dims(x, 2) : d_out;
  const std::int64_t down = places.shape(3), across = places.shape(4);
  const Tensor taps = reshape(windows(images, sweep, down, across, 0),
                              {shape[0], shape[1], -1, sweep.down.taps, sweep.across.taps, down, across});
  const Dtype wide = widened(x.dtype());
  const Tensor products = astype(taps, wide) * astype(expand_dims(expand_dims(places, 3), 3), wide);
  return astype(sum(products, {.axis = {0, 5, 6}}), x.dtype());
}

/// Adds the launch that copies a stencil's weights so.
lang::Operand with_adjacent_channels(const graph::Use& w, graph::Scheduler& scheduler) {
  const Shape& shape = w.layout.shape;
  const Strides strides{1, shape[0] * shape[2] * shape[3], shape[0] * shape[3], shape[0]};
  const graph::Use copy{scheduler.add_scratch({scheduler.type(w.value).dtype, shape}), Layout::of(shape, strides)};
  graph::Step step = scheduler.write(w, copy);
  step.name = "copy";
  scheduler.add(std::move(step));
  return scheduler.operand(copy);
}

class Stencil : public graph::Primitive {
 public:
  Stencil(Sweep sweep, Pooling pooling, Companion companion)
      : sweep_(sweep), pooling_(pooling), companion_(companion) {}

  /// Itself on other inputs.
  Tensor operator()(const std::vector<Tensor>& inputs, Dtype dtype, const Shape& shape) const {
    return apply(std::make_shared<Stencil>(*this), inputs, {{dtype, shape}}).front();
  }

  std::string name() const override {
    if (companion_ == Companion::none) return pooling_ == Pooling::max ? "max_pool" : "sum_pool";
    return companion_ == Companion::weights ? "depthwise" : "choose_taps";
  }
  std::string parameters() const override { return to_string(sweep_); }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const graph::Type type = scheduler.type(op.results.front());
    kernels::Stencil problem{scheduler.operand(op.inputs[0]), {}, sweep_, pooling_, type.dtype};
    std::vector<lang::Operand> inputs{problem.x};
    if (companion_ != Companion::none) {
      (companion_ == Companion::weights ? problem.w : problem.choices) =
          inputs.emplace_back(scheduler.operand(op.inputs[1]));
    }
    graph::Step step = scheduler.take_epilogue(op.results, type.shape, scheduler.bindings_left(inputs));
    problem.output = step.maps.front();
    if (prefers_copied_weights(problem, scheduler.target())) {
      problem.w = inputs.back() = with_adjacent_channels(op.inputs[1], scheduler);
    }
    if (problem.w) {
      const std::int64_t places =
          sweep_.transposed ? element_count(problem.x.shape) * type.shape[2] : element_count(type.shape);
      step.flops = 2.0 * static_cast<double>(places) * static_cast<double>(sweep_.down.taps * sweep_.across.taps);
    }
    step.note_reads(inputs);
    step.set_kernel(name(), [problem] { return kernels::stencil(problem); });
    scheduler.add(std::move(step));
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor& x = call.inputs[0];
    const Tensor d_out = cotangent(call);
    const Shape& shape = d_out.shape();
    if (d_out.size() == 0) return std::vector<Tensor>(call.inputs.size());

    // Each filter goes back as a channel of its own.
    const std::int64_t filters = shape[2], planes = shape[1] * filters;
    std::vector inputs{reshape(d_out, {shape[0], planes, shape[3], shape[4]})};
    if (pooling_ == Pooling::max) inputs.push_back(greatest_taps(x, sweep_, shape));
    if (companion_ == Companion::choices) inputs.push_back(call.inputs[1]);
    if (companion_ == Companion::weights) {
      inputs.push_back(reshape(call.inputs[1], {planes, 1, sweep_.down.taps, sweep_.across.taps}));
    }
    const Stencil back(adjoint(sweep_), Pooling::sum, pooling_ == Pooling::max ? Companion::choices : companion_);
    const Tensor spread =
        back(inputs, filters == 1 ? x.dtype() : widened(x.dtype()), {shape[0], planes, 1, x.shape(2), x.shape(3)});
    const Tensor by_filter = reshape(spread, {shape[0], shape[1], filters, x.shape(2), x.shape(3)});
    std::vector cotangents{filters == 1 ? squeeze(by_filter, 2) : astype(sum(by_filter, {.axis = 2}), x.dtype())};
    if (companion_ == Companion::weights) cotangents.push_back(weight_gradient(x, d_out, sweep_));
    cotangents.resize(call.inputs.size());
    return cotangents;
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    const WindowBatch batch(call, companion_ == Companion::weights && call.batched[1]);
    std::vector inputs{batch.images(0)};
    if (companion_ != Companion::none)
      inputs.push_back(companion_ == Companion::weights ? batch.weights(1) : batch.images(1));
    return {batch.result((*this)(inputs, call.example_results.front().dtype(), batch.result_shape()))};
  }

 private:
  Sweep sweep_;
  Pooling pooling_;
  Companion companion_;
};

/// The bound keeps every product of two options within 64 bits.
void require_option(const char* name, const char* option, std::int64_t value, std::int64_t least) {
  require(value >= least && value <= INT32_MAX, name, ": ", option, " must be from ", least, " to ", INT32_MAX,
          ", but is ", value);
}

/// Without the padding that `same` stands for.
Course checked_course(const char* name, const SlideOptions& options) {
  require_option(name, "the kernel's size", options.taps, 1);
  require_option(name, "stride", options.stride, 1);
  require_option(name, "dilation", options.dilation, 1);
  for (const std::int64_t side : {options.padding.before, options.padding.after}) {
    require_option(name, "padding", side, 0);
  }
  return {{options.taps, options.stride, options.dilation, options.padding.before}, options.padding.after};
}

void share_padding(Course& course, std::int64_t total) {
  course.slide.padding = std::max<std::int64_t>(total, 0) / 2;
  course.padding_after = total - course.slide.padding;
}

}  // namespace

Tensor SlidingCall::to_images(const Tensor& x) const {
  require(x.ndim() == rank + 1 || x.ndim() == rank + 2, name, ": x needs the axes [batch, channels, ",
          rank == 1 ? "length" : "height, width", "], with or without the first, but has shape ", x.shape());
  const Tensor batched = x.ndim() == rank + 1 ? expand_dims(x) : x;
  return rank == 1 ? expand_dims(batched, 2) : batched;
}

Tensor SlidingCall::from_images(const Tensor& images, const Tensor& x) const {
  const Tensor batched = rank == 1 ? squeeze(images, 2) : images;
  return x.ndim() == rank + 1 ? squeeze(batched, 0) : batched;
}

Course Course::over(const char* name, std::int64_t extent, const SlideOptions& options, bool ceil_mode) {
  Course course = checked_course(name, options);
  kernels::Slide& slide = course.slide;
  if (options.padding.keeps_length) {
    share_padding(course, std::max<std::int64_t>(slide.reach(ceil_div(extent, slide.stride)) - extent, 0));
  }
  const std::int64_t padded = slide.padding + extent + course.padding_after;
  const std::int64_t room = padded - slide.span() + (ceil_mode ? slide.stride - 1 : 0);
  require(room >= 0, name, ": a window of ", slide.span(), " does not fit an axis of ", extent, ", padded to ", padded);
  course.length = room / slide.stride + 1;
  if (ceil_mode && (course.length - 1) * slide.stride >= slide.padding + extent) --course.length;
  if (course.length == 1) slide.stride = 1;  // No step is taken.
  return course;
}

Course Course::transposed(const char* name, std::int64_t extent, const SlideOptions& options,
                          std::int64_t output_padding) {
  Course course = checked_course(name, options);
  const kernels::Slide& slide = course.slide;
  require(output_padding >= 0 && output_padding < std::max(slide.stride, slide.dilation), name, ": output_padding ",
          output_padding, " must be at least 0, and less than stride ", slide.stride, " or dilation ", slide.dilation);
  require(extent > 0 && extent <= INT64_MAX / 2 / slide.stride, name, ": cannot spread an axis of ", extent,
          " by stride ", slide.stride);
  const std::int64_t whole = slide.reach(extent) + output_padding;
  if (options.padding.keeps_length) share_padding(course, whole - extent * slide.stride);
  course.length = whole - slide.padding - course.padding_after;
  require(course.length > 0, name, ": padding ", Shape{slide.padding, course.padding_after},
          " leaves nothing of a result of ", whole);
  if (extent == 1) course.slide.stride = 1;  // No step is taken, and each phase of a stride would cost a block.
  return course;
}

std::string to_string(const kernels::Sweep& sweep) {
  const auto& [down, across, transposed] = sweep;
  return str("taps=", Shape{down.taps, across.taps}, ", stride=", Shape{down.stride, across.stride},
             ", dilation=", Shape{down.dilation, across.dilation}, ", padding=", Shape{down.padding, across.padding},
             transposed ? ", transposed" : "");
}

Tensor WindowBatch::images(int input) const {
  Shape shape = call_.example_inputs[input].shape();
  shape[axis_] *= call_.size;
  return reshape(swapaxes(batched(call_, input), 0, axis_), shape);
}

Shape WindowBatch::result_shape() const {
  Shape shape = call_.example_results.front().shape();
  shape[axis_] *= call_.size;
  return shape;
}

Tensor WindowBatch::result(const Tensor& images) const {
  Shape shape = call_.example_results.front().shape();
  shape.insert(shape.begin() + axis_, call_.size);
  return swapaxes(reshape(images, shape), 0, axis_);
}

Tensor stencil(const Tensor& x, const std::optional<Tensor>& w, const Sweep& sweep, Pooling pooling, Dtype dtype,
               const Shape& shape) {
  if (!w) return Stencil(sweep, pooling, Companion::none)({x}, dtype, shape);
  return Stencil(sweep, pooling, Companion::weights)({x, *w}, dtype, shape);
}

}  // namespace tegula::tensor
