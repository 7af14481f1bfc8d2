#include "tensor/promotion.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/number.h"
#include "tegula/ops/elementwise.h"
#include "tensor/apply.h"

namespace tegula::tensor {
namespace {

Dtype meeting_dtype(std::string_view name, const std::vector<TensorLike>& operands) {
  std::optional<Dtype> strong;
  Dtype weak = bool_;
  for (const TensorLike& operand : operands) {
    const Dtype dtype = operand.tensor() != nullptr ? operand.tensor()->dtype() : default_dtype(*operand.scalar());
    if (is_weak(operand)) {
      weak = std::max(weak, dtype);
      continue;
    }
    try {
      strong = result_type(strong.value_or(dtype), dtype);
    } catch (const Error& error) {
      fail(error.code(), name, ": ", error.what());
    }
  }
  return strong && kind(*strong) >= kind(weak) ? *strong : weak;
}

Tensor in_dtype(const TensorLike& x, Dtype dtype) {
  return x.scalar() ? constant(*x.scalar(), dtype) : astype(*x.tensor(), dtype);
}

/// Operands of a comparison that meet in the integer `dtype`, which their numbers need not fit.
std::vector<Tensor> comparable(const std::vector<TensorLike>& operands, Dtype dtype) {
  const auto is_beyond = [dtype](const TensorLike& x) { return x.scalar() && !holds(dtype, *x.scalar()); };
  const auto is_unknown = [](const TensorLike& x) { return x.tensor() && is_weak(x); };
  Dtype common = dtype != uint64 && std::ranges::any_of(operands, is_unknown) ? int64 : dtype;
  if (std::ranges::any_of(operands, is_beyond)) common = float32;

  constexpr double infinity = std::numeric_limits<double>::infinity();
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const TensorLike& x : operands) {
    // A number beyond the range of `dtype` compares as the infinity on that side.
    tensors.push_back(in_dtype(is_beyond(x) ? (x.scalar()->to<double>() < 0 ? -infinity : infinity) : x, common));
  }
  return tensors;
}

}  // namespace

void require_fit(std::string_view name, Scalar number, Dtype dtype) {
  if (holds(dtype, number)) return;
  fail(ErrorCode::invalid_argument, name, ": the number ", integer_text(number), " does not fit in ", dtype);
}

std::vector<Tensor> meet(std::string_view name, Domain domain, const std::vector<TensorLike>& operands) {
  Dtype dtype = domain == Domain::truths ? bool_ : meeting_dtype(name, operands);
  if (domain == Domain::floats) dtype = floating(dtype);
  if (domain == Domain::numbers || domain == Domain::integers) {
    require(dtype != bool_, name, ": is not defined for bool; convert with astype");
  }
  if (domain == Domain::bits || domain == Domain::integers) {
    require(!is_floating(dtype), name, ": is not defined for ", dtype);
  }
  if (domain == Domain::comparable && is_integer(dtype)) return comparable(operands, dtype);

  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const TensorLike& operand : operands) {
    if (operand.scalar()) require_fit(name, *operand.scalar(), dtype);
    tensors.push_back(in_dtype(operand, dtype));
  }
  return tensors;
}

bool is_weak(const TensorLike& x) { return x.scalar() != nullptr || x.tensor()->node()->weak; }

Tensor weak_if(bool weak, const Tensor& x) {
  const graph::Node& node = *x.node();
  return node.weak == weak ? x : make_tensor(node.value, node.layout, weak);
}

Tensor weak_constant(Scalar value) {
  const Tensor tensor = constant(value, default_dtype(value));
  tensor.node()->value->number = value;
  return weak_if(true, tensor);
}

std::optional<Tensor> retype_number(const Tensor& x, Dtype dtype) {
  const graph::Node& node = *x.node();
  if (!node.weak) return {};
  if (const std::optional<Scalar>& number = node.value->number) {
    require_fit("jit", *number, dtype);
    return view(constant(*number, dtype), node.layout);
  }
  if (!node.value->argument || !node.value->argument->is_number) return {};
  auto value = std::make_shared<graph::Value>(*node.value);
  value->type.dtype = dtype;
  return make_tensor(std::move(value), node.layout);
}

Scalar excess_over(Scalar number, Dtype dtype) {
  const auto real = number.to<double>();
  if (real >= highest(dtype).to<double>() + 1) return 1.0;
  const double lost = real - std::fmax(std::trunc(real), lowest(dtype).to<double>());
  return lost > 0 ? 1.0 : lost < 0 ? -1.0 : lost;
}

Tensor excess_over(const Tensor& x, Dtype dtype) {
  const graph::Node& node = *x.node();
  if (node.weak && node.value->number) return constant(excess_over(*node.value->number, dtype), float32, x.shape());
  if (node.weak && node.value->argument && node.value->argument->is_number) {
    auto value = std::make_shared<graph::Value>(*node.value);
    value->argument->excess_over = dtype;
    return make_tensor(std::move(value), node.layout);
  }
  const Tensor real = astype(x, widened(x.dtype()));
  const Tensor lost = real - maximum(trunc(real), lowest(dtype).to<double>());
  return where(real >= highest(dtype).to<double>() + 1, 1, sign(lost));
}

}  // namespace tegula::tensor
