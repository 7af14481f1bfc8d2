#include "tegula/ops/creation.h"

#include <algorithm>
#include <cmath>

#include "core/bits.h"
#include "core/extent.h"
#include "graph/scheduler.h"
#include "tegula/ops/elementwise.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;

namespace {

/// An array that any kernel can make for itself.
class Generated : public graph::Primitive {
 public:
  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override { scheduler.add_fusible(op); }
};

/// The number is a parameter of the kernel, so that another compiles nothing.
class Constant : public Generated {
 public:
  Constant(Scalar value, Dtype dtype) : bits_(to_bits(value, dtype)), dtype_(dtype) {}

  std::string name() const override { return "constant"; }
  std::string parameters() const override { return str(from_bits(bits_, dtype_).to<double>(), '\n', bits_); }
  graph::FusionRule fusion_rule() const override {
    const auto make = [value = from_bits(bits_, dtype_), dtype = dtype_](const std::vector<lang::Tile>&) {
      return lang::parameter(value, dtype);
    };
    return graph::ElementwiseRule{make, 0};
  }

 private:
  std::uint64_t bits_;
  Dtype dtype_;
};

class Positions : public Generated {
 public:
  std::string name() const override { return "positions"; }
  graph::FusionRule fusion_rule() const override { return graph::PositionRule{}; }
};

Device device_of(const TensorOptions& options) { return options.device ? *options.device : device(); }

TensorOptions like(const Tensor& x, const TensorOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device ? *options.device : x.device()};
}

bool is_whole(Scalar number) { return std::trunc(number.to<double>()) == number.to<double>(); }

std::int64_t count_steps(Scalar start, Scalar stop, Scalar step, bool real) {
  require(step.to<double>() != 0, "arange: the step is 0");
  if (real) {
    const double count = std::ceil((stop.to<double>() - start.to<double>()) / step.to<double>());
    require(count < 0x1p59, "arange: cannot count from ", start.to<double>(), " to ", stop.to<double>(), " by ",
            step.to<double>());
    return count > 0 ? static_cast<std::int64_t>(count) : 0;
  }
  // In unsigned arithmetic, which holds any distance.
  const bool rises = step.to<double>() > 0;
  const auto [low, high] = rises ? std::pair(start, stop) : std::pair(stop, start);
  const bool empty =
      low.dtype() == uint64 || high.dtype() == uint64
          ? high.to<double>() < 0 || (low.to<double>() >= 0 && high.to<std::uint64_t>() <= low.to<std::uint64_t>())
          : high.to<std::int64_t>() <= low.to<std::int64_t>();
  if (empty) return 0;
  const std::uint64_t stride = rises ? step.to<std::uint64_t>() : -step.to<std::uint64_t>();
  const std::uint64_t count = (high.to<std::uint64_t>() - low.to<std::uint64_t>() - 1) / stride + 1;
  return static_cast<std::int64_t>(std::min<std::uint64_t>(count, INT64_MAX));
}

/// The dtype that holds `count` integers from `start` on: int64, or else uint64.
Dtype counting_dtype(Scalar start, Scalar step, std::int64_t count) {
  const auto first = start.to<long double>();  // Which is exact for integers of 64 bits.
  const long double last = first + step.to<long double>() * static_cast<long double>(count - 1);
  if (count == 0 || std::max(first, last) <= INT64_MAX) return int64;
  require(std::min(first, last) >= 0, "arange: no dtype holds both negative integers and those beyond int64");
  return uint64;
}

}  // namespace

Tensor tensor::constant(Scalar value, Dtype dtype, const Shape& shape, const std::optional<Device>& device) {
  return apply(std::make_shared<Constant>(value, dtype), {}, {{dtype, shape}}, device).front();
}

Tensor tensor::positions(const Shape& shape, const std::optional<Device>& device) {
  const Dtype dtype = element_count(shape) <= INT32_MAX ? int32 : int64;
  return apply(std::make_shared<Positions>(), {}, {{dtype, shape}}, device).front();
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  require_shape("full", shape);
  const Dtype dtype = options.dtype.value_or(default_dtype(value));
  require_fit("full", value, dtype);
  return constant(value, dtype, shape, device_of(options));
}

Tensor zeros(const Shape& shape, const TensorOptions& options) {
  require_shape("zeros", shape);
  return full(shape, 0.0, options);
}

Tensor ones(const Shape& shape, const TensorOptions& options) {
  require_shape("ones", shape);
  return full(shape, 1.0, options);
}

Tensor zeros_like(const Tensor& x, const TensorOptions& options) { return full_like(x, 0, options); }
Tensor ones_like(const Tensor& x, const TensorOptions& options) { return full_like(x, 1, options); }
Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options) {
  return full(x.shape(), value, like(x, options));
}

Tensor arange(Scalar start, Scalar stop, Scalar step, const TensorOptions& options) {
  const bool real = start.dtype() == float64 || stop.dtype() == float64 || step.dtype() == float64;
  const Shape shape{count_steps(start, stop, step, real)};
  require_shape("arange", shape);
  const Dtype counting = real ? int64 : counting_dtype(start, step, shape[0]);
  const Dtype dtype = options.dtype.value_or(real ? float32 : counting);

  // float32 would skip integers from 2²⁴ on.
  const bool exact = !real || (is_integer(dtype) && is_whole(start) && is_whole(step));
  const Dtype working = !exact ? widened(floating(dtype)) : is_integer(dtype) && !real ? dtype : counting;
  Tensor values = positions(shape, device_of(options));
  if (step.to<double>() != 1) values = astype(values, working) * constant(step, working);
  if (start.to<double>() != 0) values = astype(values, working) + constant(start, working);
  return astype(values, dtype);
}

Tensor arange(Scalar start, Scalar stop, const TensorOptions& options) { return arange(start, stop, 1, options); }
Tensor arange(Scalar stop, const TensorOptions& options) { return arange(0, stop, 1, options); }

}  // namespace tegula
