// Functions of the tile language that are written in it.
#pragma once

#include <concepts>
#include <cstdint>

#include "tegula/lang.h"

namespace tegula::lang {

/// The quotient of two integers, rounded up: how many tiles of extent `y` cover `x`. It is 0 for a divisor of 0.
Tile cdiv(const Tile& x, const Tile& y);
/// The same on the host, as for the extent of a grid.
constexpr std::int64_t cdiv(std::integral auto x, std::integral auto y) {
  const auto dividend = static_cast<std::int64_t>(x), divisor = static_cast<std::int64_t>(y);
  if (divisor == 0) return 0;
  return dividend / divisor + (dividend % divisor != 0 && (dividend < 0) == (divisor < 0) ? 1 : 0);
}

/// 1 / (1 + exp(-x)). It never overflows, and keeps its precision far out on the left.
Tile sigmoid(const Tile& x);

/// The int32 position of the first largest or smallest element, or of the first NaN. Without an axis, positions count
/// in row-major order.
Tile argmax(const Tile& x, const ReduceOptions& options = {}, Where where = Where::current());
Tile argmin(const Tile& x, const ReduceOptions& options = {}, Where where = Where::current());

// Counter-based random numbers. Each is the element that the function of `tegula::random` gives at that row-major
// position, so it depends on no tile size, block or device. `key` is a view of a key, or an integer scalar: the seed of
// one. `positions` is a tile of integers, and gives the result its shape.

/// Unsigned integers.
Tile random_bits(const TileOrView& key, const Tile& positions, Dtype dtype = uint32, Where where = Where::current());
/// Floats in `[0, 1)`.
Tile random_uniform(const TileOrView& key, const Tile& positions, Dtype dtype = float32,
                    Where where = Where::current());
/// Floats of mean 0 and variance 1. Devices agree on them up to rounding.
Tile random_normal(const TileOrView& key, const Tile& positions, Dtype dtype = float32, Where where = Where::current());

}  // namespace tegula::lang
