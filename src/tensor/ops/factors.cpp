#include "tensor/ops/factors.h"

#include "tegula/ops/elementwise.h"
#include "tensor/ops/elementwise.h"

namespace tegula::tensor {

using lang::Tile;

namespace {

struct Format {
  Dtype bits;
  int fraction_bits, bias;

  static Format of(Dtype dtype) { return dtype == float64 ? Format{int64, 52, 1023} : Format{int32, 23, 127}; }
};

Tile clamp(const Tile& n, int limit) { return lang::minimum(lang::maximum(n, -limit), limit); }

}  // namespace

Tile exponent_of(const Tile& x) {
  const auto [bits, fraction_bits, bias] = Format::of(x.dtype());
  const Tile field = lang::astype(lang::bitcast(x, bits) >> fraction_bits, int32) & (2 * bias + 1);
  return clamp(field - bias, bias - 1);
}

Tile ldexp(const Tile& x, const Tile& n) {
  const Format format = Format::of(x.dtype());
  const auto power = [&](const Tile& exponent) {
    return lang::bitcast(lang::astype(exponent + format.bias, format.bits) << format.fraction_bits, x.dtype());
  };
  const Tile whole = clamp(n, 2 * (format.bias - 1));
  return x * power(whole >> 1) * power(whole - (whole >> 1));
}

Tensor exponent_of(const Tensor& x) {
  return elementwise("exponent", {x}, int32, {[](const std::vector<Tile>& tiles) { return exponent_of(tiles[0]); }});
}

Tensor ldexp(const Tensor& x, const Tensor& n) {
  const auto compute = [](const std::vector<Tile>& tiles) { return ldexp(tiles[0], tiles[1]); };
  return elementwise("ldexp", {x, n}, x.dtype(), {compute}, [](const Point& at) { return ldexp(at.g, at.inputs[1]); });
}

Factors Factors::of(const Tensor& x, const Tensor& exponent) {
  const Tensor is_zero = x == 0;
  const Tensor taken = where(is_zero, 0, exponent);
  return {ldexp(where(is_zero, 1, x), -taken), taken, astype(is_zero, int32), where(is_zero, x, 0)};
}

Tensor Factors::product_without(const Factors& one) const {
  const Tensor other_zeros = zero_count - one.zero_count;
  const Tensor of_zeros = where(other_zeros == 0, 1, where(other_zeros == 1, zero_sum - one.zero_sum, 0));
  return ldexp(significand / one.significand * of_zeros, exponent - one.exponent);
}

}  // namespace tegula::tensor
