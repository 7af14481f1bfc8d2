// Triangles, repetitions, borders, and the positions of what is not zero.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tegula/tensor.h"

namespace tegula {

/// Ones on diagonal `k`, which is above the main one if positive. float32 by default.
Tensor eye(std::int64_t rows, std::int64_t columns, std::int64_t k = 0, const TensorOptions& options = {});
/// Keeps what is on and below diagonal `k` of the last two axes, and makes the rest zero.
Tensor tril(const Tensor& x, std::int64_t k = 0);
/// Keeps what is on and above it.
Tensor triu(const Tensor& x, std::int64_t k = 0);

/// Copies of the whole of `x`, so many along each of the last axes.
Tensor tile(const Tensor& x, const std::vector<std::int64_t>& repetitions);

enum class PadMode : std::uint8_t {
  constant,
  edge,
  reflect,    ///< Mirrored about the first and the last element.
  symmetric,  ///< Mirrored so that those occur twice.
  wrap,
};
struct PadWidth {
  std::int64_t before = 0;
  std::int64_t after = 0;
};
struct PadOptions {
  PadMode mode = PadMode::constant;
  TensorLike constant_values = 0;  ///< One value.
};
/// `pad_width` has an entry for each axis, or one for all.
Tensor pad(const Tensor& x, const std::vector<PadWidth>& pad_width, const PadOptions& options = {});

/// For each axis, the int64 coordinates of the elements that are not zero, in row-major order. Their number must be
/// read from the device, which `jit` does not allow.
std::vector<Tensor> nonzero(const Tensor& x);

}  // namespace tegula
