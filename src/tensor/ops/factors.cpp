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

std::vector<Tensor> LongFloats::of(const Tensor& x, const Tensor& n) {
  const Tensor is_ordinary = isfinite(x) && x != 0;
  const Tensor size = where(is_ordinary, abs(x), 1);
  const Tensor exponent = exponent_of(size);
  return {where(is_ordinary, sign(x), x), astype(ldexp(size, 62 - exponent), uint64) << 1, astype(n + exponent, int64)};
}

std::vector<Tile> LongFloats::multiply(const std::vector<Tile>& a, const std::vector<Tile>& b) {
  const auto high = [](const Tile& x) { return x >> 32; };
  const auto low = [](const Tile& x) { return x & UINT32_MAX; };
  const Tile product = high(a[1]) * high(b[1]) + high(high(a[1]) * low(b[1])) + high(low(a[1]) * high(b[1]));
  const Tile carry = product >> 63;
  return {a[0] * b[0], lang::where(carry == 0, product << 1, product), a[2] + b[2] + lang::astype(carry, int64)};
}

std::vector<Tensor> LongFloats::round(const std::vector<Tensor>& tuple) {
  constexpr int beyond_range = 1 << 20;
  return {tuple[0] * (astype(tuple[1], tuple[0].dtype()) * 0x1p-63),
          astype(clip(tuple[2], {-beyond_range, beyond_range}), int32)};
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
