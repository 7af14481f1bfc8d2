#include <algorithm>

#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/ops/sliding.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;
using kernels::Pooling;

namespace {

/// Of each whole image. As in any window, the first of several greatest elements gets all of the gradient.
Tensor greatest(const Tensor& images) {
  static const ReduceOptions planes{.axis = {2, 3}, .keepdims = true};
  const auto forward = [](const std::vector<Tensor>& x) { return std::vector{max(x[0], planes)}; };
  const auto backward = [](const Backward& call) {
    const Tensor& x = call.inputs[0];
    return std::vector{where(positions({x.shape(2), x.shape(3)}) == argmax(x, planes), cotangent(call), 0)};
  };
  return with_vjp("max_pool", {images}, forward, backward).front();
}

/// The windows of one call.
class Pool {
 public:
  Pool(const SlidingCall& call, const Tensor& x, const PerAxis<std::int64_t>& size, const MaxPool2dOptions& options)
      : images_(call.to_images(x)) {
    const PerAxis<std::int64_t> stride = options.stride.value_or(size);
    const auto course = [&](std::int64_t extent, const SlideOptions& window) {
      require(extent > 0, call.name, ": has no value for the empty axes of shape ", x.shape());
      const Course found = Course::over(call.name, extent, window, options.ceil_mode);
      require(std::max(found.slide.padding, found.padding_after) < found.slide.span(), call.name, ": padding ",
              Shape{found.slide.padding, found.padding_after}, " must be less than the window of ", found.slide.span());
      return found;
    };
    down_ = course(images_.shape(2), {size.height, stride.height, options.padding.height, options.dilation.height});
    across_ = course(images_.shape(3), {size.width, stride.width, options.padding.width, options.dilation.width});
  }

  Tensor reduce(Pooling pooling) const {
    const Dtype dtype = pooling == Pooling::max ? images_.dtype() : widened(images_.dtype());
    if (is_whole(down_, images_.shape(2)) && is_whole(across_, images_.shape(3))) {
      // A reduction shares one large window among many threads.
      if (pooling == Pooling::max) return greatest(images_);
      return sum(astype(images_, dtype), {.axis = {2, 3}, .keepdims = true});
    }
    const Shape shape{images_.shape(0), images_.shape(1), 1, down_.length, across_.length};
    return squeeze(stencil(images_, {}, {down_.slide, across_.slide}, pooling, dtype, shape), 2);
  }

  /// How many elements each window counts, which broadcasts to the result.
  Tensor counts(bool with_padding) const {
    const Tensor rows = count_along(down_, images_.shape(2), with_padding);
    return expand_dims(rows, -1) * count_along(across_, images_.shape(3), with_padding);
  }

 private:
  static bool is_whole(const Course& course, std::int64_t extent) {
    return course.length == 1 && course.slide.padding == 0 && course.slide.taps == extent && course.slide.dilation == 1;
  }

  Tensor count_along(const Course& course, std::int64_t extent, bool with_padding) const {
    const kernels::Slide& slide = course.slide;
    const Dtype dtype = widened(images_.dtype());
    const std::int64_t begin = with_padding ? 0 : slide.padding;
    const std::int64_t end = slide.padding + extent + (with_padding ? course.padding_after : 0);
    if (begin == 0 && slide.reach(course.length) <= end) return constant(slide.taps, dtype);
    const Dtype index = std::max(slide.reach(course.length), end) <= INT32_MAX ? int32 : int64;
    const Tensor starts = astype(positions({course.length}, images_.node()->value->device), index) * slide.stride;
    return astype(minimum(starts + slide.taps, end) - maximum(starts, begin), dtype);
  }

  Tensor images_;
  Course down_, across_;
};

Tensor max_pool(const SlidingCall& call, const Tensor& x, const PerAxis<std::int64_t>& size,
                const MaxPool2dOptions& options) {
  return call.from_images(Pool(call, x, size, options).reduce(Pooling::max), x);
}

Tensor avg_pool(const SlidingCall& call, const Tensor& x, const PerAxis<std::int64_t>& size,
                const AvgPool2dOptions& options) {
  const Dtype dtype = floating(x.dtype());
  const Pool pool(call, astype(x, dtype), size, {options.stride, options.padding, 1, options.ceil_mode});
  return call.from_images(astype(pool.reduce(Pooling::sum) / pool.counts(options.count_include_pad), dtype), x);
}

}  // namespace

Tensor max_pool1d(const Tensor& x, std::int64_t kernel_size, const MaxPool1dOptions& options) {
  const auto& [stride, padding, dilation, ceil_mode] = options;
  return max_pool({"max_pool1d", 1}, x, {1, kernel_size},
                  {{{1, stride.value_or(kernel_size)}}, {0, padding}, {1, dilation}, ceil_mode});
}

Tensor max_pool2d(const Tensor& x, const PerAxis<std::int64_t>& kernel_size, const MaxPool2dOptions& options) {
  return max_pool({"max_pool2d", 2}, x, kernel_size, options);
}

Tensor avg_pool1d(const Tensor& x, std::int64_t kernel_size, const AvgPool1dOptions& options) {
  const auto& [stride, padding, ceil_mode, count_include_pad] = options;
  return avg_pool({"avg_pool1d", 1}, x, {1, kernel_size},
                  {{{1, stride.value_or(kernel_size)}}, {0, padding}, ceil_mode, count_include_pad});
}

Tensor avg_pool2d(const Tensor& x, const PerAxis<std::int64_t>& kernel_size, const AvgPool2dOptions& options) {
  return avg_pool({"avg_pool2d", 2}, x, kernel_size, options);
}

}  // namespace tegula
