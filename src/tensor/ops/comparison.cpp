// Comparisons. Integers are never rounded or wrapped to meet the other operand.
#include <cmath>
#include <functional>

#include "tegula/ops/elementwise.h"
#include "tensor/ops/elementwise.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;
using lang::Tile;

namespace {

Dtype dtype_of(const TensorLike& x) { return x.tensor() ? x.tensor()->dtype() : x.scalar()->dtype(); }

/// A relation with its operands exchanged.
template <class Relation>
struct Reversed {
  auto operator()(const auto& a, const auto& b) const { return Relation{}(b, a); }
};

/// An integer stands to a real number as it does to the number's whole part, unless it equals that.
template <class Relation>
Tensor compare_with_real(const Tensor& x, const TensorLike& y) {
  constexpr Relation holds;
  const Tensor integers = x.dtype() == bool_ ? astype(x, uint8) : x;
  const Dtype dtype = integers.dtype();
  if (const Scalar* number = y.scalar()) {
    const Scalar whole = from_bits(to_bits(*number, dtype), dtype);
    const auto excess = excess_over(*number, dtype).to<double>();
    Tensor elsewhere = holds(integers, whole);
    if (holds(0, excess) == holds(0, 0) && !std::isnan(excess)) return elsewhere;
    return where(integers == whole || std::isnan(excess), holds(0, excess), elsewhere);
  }
  const Tensor whole = astype(*y.tensor(), dtype), excess = excess_over(*y.tensor(), dtype);
  return where(integers == whole || isnan(excess), holds(0, excess), holds(integers, whole));
}

template <class Relation>
Tensor compare_with_unsigned(const Tensor& x, const Tensor& y) {
  constexpr Relation holds;
  return where(x < 0, holds(0, 1), holds(astype(maximum(x, 0), uint64), y));
}

/// Nothing, unless `x` holds integers that the dtype in which it would meet `y` does not.
template <class Relation>
std::optional<Tensor> compare_unlike(const TensorLike& x, const TensorLike& y) {
  if (!x.tensor() || is_floating(dtype_of(x))) return {};
  if (is_floating(dtype_of(y)) && !is_weak(x)) return compare_with_real<Relation>(*x.tensor(), y);
  if (is_signed_integer(dtype_of(x)) && y.tensor() && dtype_of(y) == uint64 && !(is_weak(x) && is_weak(y))) {
    return compare_with_unsigned<Relation>(*x.tensor(), *y.tensor());
  }
  if (!is_weak(x) && dtype_of(x) != uint64 && y.tensor() && is_weak(y) && dtype_of(y) == uint64) {
    return Relation{}(astype(*x.tensor(), uint64), y);
  }
  return {};
}

template <class Relation>
Tensor compare(const char* name, const TensorLike& x, const TensorLike& y) {
  if (x.tensor() && y.tensor() && dtype_of(x) != dtype_of(y)) {
    // So that an error has the operator's own name.
    broadcast_shapes(name, x.tensor()->shape(), y.tensor()->shape());
    common_device(name, {*x.tensor(), *y.tensor()});
  }
  if (std::optional<Tensor> result = compare_unlike<Relation>(x, y)) return *std::move(result);
  if (std::optional<Tensor> result = compare_unlike<Reversed<Relation>>(y, x)) return *std::move(result);
  return binary(name, Domain::comparable, x, y, [](const Tile& a, const Tile& b) { return Relation{}(a, b); });
}

}  // namespace

Tensor equal(const TensorLike& x, const TensorLike& y) { return compare<std::equal_to<>>("equal", x, y); }
Tensor not_equal(const TensorLike& x, const TensorLike& y) { return compare<std::not_equal_to<>>("not_equal", x, y); }
Tensor less(const TensorLike& x, const TensorLike& y) { return compare<std::less<>>("less", x, y); }
Tensor less_equal(const TensorLike& x, const TensorLike& y) { return compare<std::less_equal<>>("less_equal", x, y); }
Tensor greater(const TensorLike& x, const TensorLike& y) { return compare<std::greater<>>("greater", x, y); }
Tensor greater_equal(const TensorLike& x, const TensorLike& y) {
  return compare<std::greater_equal<>>("greater_equal", x, y);
}

}  // namespace tegula
