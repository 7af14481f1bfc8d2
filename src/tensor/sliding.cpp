#include "tensor/sliding.h"

#include <algorithm>

#include "core/extent.h"
#include "graph/scheduler.h"
#include "tegula/ops/manipulation.h"
#include "tensor/apply.h"

namespace tegula::tensor {
namespace {

/// Its inputs are x, and the weights if it has them.
class Stencil : public graph::Primitive {
 public:
  Stencil(std::string name, kernels::Sweep sweep, kernels::Pooling pooling)
      : name_(std::move(name)), sweep_(sweep), pooling_(pooling) {}

  std::string name() const override { return name_; }
  std::string parameters() const override { return to_string(sweep_); }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const graph::Type type = scheduler.type(op.results.front());
    kernels::Stencil problem{scheduler.operand(op.inputs[0]), {}, sweep_, pooling_, type.dtype};
    std::vector<lang::Operand> inputs{problem.x};
    if (op.inputs.size() > 1) problem.w = inputs.emplace_back(scheduler.operand(op.inputs[1]));
    graph::Step step = scheduler.take_epilogue(op.results, type.shape, scheduler.bindings_left(inputs));
    problem.output = step.maps.front();
    if (problem.w) {
      const std::int64_t places =
          sweep_.transposed ? element_count(problem.x.shape) * type.shape[2] : element_count(type.shape);
      step.flops = 2.0 * static_cast<double>(places) * static_cast<double>(sweep_.down.taps * sweep_.across.taps);
    }
    step.note_reads(inputs);
    step.set_kernel(name_, [problem] { return kernels::stencil(problem); });
    scheduler.add(std::move(step));
  }

 private:
  std::string name_;
  kernels::Sweep sweep_;
  kernels::Pooling pooling_;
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

Tensor stencil(const Tensor& x, const std::optional<Tensor>& w, const kernels::Sweep& sweep, kernels::Pooling pooling,
               Dtype dtype, const Shape& shape) {
  const char* name = w ? "depthwise" : pooling == kernels::Pooling::max ? "max_pool" : "sum_pool";
  return apply(std::make_shared<Stencil>(name, sweep, pooling), w ? std::vector{x, *w} : std::vector{x},
               {{dtype, shape}})
      .front();
}

}  // namespace tegula::tensor
