// The micro-kernel for AMX. It is a template over the instructions, so that tests can run it on a model of them.
#pragma once

#include <array>
#include <cstdint>

#include "device/cpu/narrow_product.h"

namespace tegula::cpu {

/// Has no `multiply` for dtypes that AMX lacks.
MicroKernel amx_kernel(Dtype left, Dtype right);

namespace amx {

/// Every tile register holds this many rows of this many words.
inline constexpr int side = 16;

/// What `ldtilecfg` reads.
struct alignas(64) Configuration {
  std::uint8_t palette = 1;
  std::uint8_t start_row = 0;
  std::array<std::uint8_t, 14> reserved{};
  std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<std::uint8_t, 16> rows{side, side, side, side, side, side, side, side};
};
static_assert(sizeof(Configuration) == 64);

/// Tiles 0 to 3 are accumulators, 4 and 5 hold `a`, and 6 and 7 hold `b`. Registers are not renamed, so each load comes
/// as long after its tile's last use as it can.
template <class Unit, Dtype left, Dtype right, bool tall>
void multiply_tiles(const Strip& strip) {
  const auto [upper, step, a, panel, rows, depth, coming] = strip;
  std::uint32_t* const lower = tall ? upper + side * step : nullptr;
  Unit::template load<0>(upper, step);
  Unit::template load<1>(upper + side, step);
  if constexpr (tall) {
    Unit::template load<2>(lower, step);
    Unit::template load<3>(lower + side, step);
  }
  for (std::int64_t p = 0; p < depth; p += side) {
    Unit::template load<4>(a + p, packed_row_step);
    Unit::template stream<6>(panel + p * 2 * side, 2 * side);
    Unit::template multiply<left, right, 0, 4, 6>();
    Unit::template stream<7>(panel + p * 2 * side + side, 2 * side);
    Unit::template multiply<left, right, 1, 4, 7>();
    if constexpr (tall) {
      Unit::template load<5>(a + side * packed_row_step + p, packed_row_step);
      Unit::template multiply<left, right, 2, 5, 6>();
      Unit::template multiply<left, right, 3, 5, 7>();
    }
    for (std::int64_t i = 0; i < coming.count; ++i) prefetch(coming.data + i * coming.step + p / side * cache_line);
  }
  Unit::template store<0>(upper, step);
  Unit::template store<1>(upper + side, step);
  if constexpr (tall) {
    Unit::template store<2>(lower, step);
    Unit::template store<3>(lower + side, step);
  }
}

template <class Unit, Dtype left, Dtype right>
void multiply_strip(Strip strip) {
  strip.rows > side ? multiply_tiles<Unit, left, right, true>(strip) : multiply_tiles<Unit, left, right, false>(strip);
}

template <class Unit>
MicroKernel kernel(Dtype left, Dtype right) {
  // Other libraries may use the tiles on this thread between two products, so each sets them up anew.
  static constexpr Configuration configuration;
  MicroKernel kernel{.itemsize = itemsize(left),
                     .width = 2 * side,
                     .rows = 2 * side,
                     .tile_side = side,
                     .begin = [] { Unit::configure(configuration); },
                     .end = &Unit::release};
  if (left == bfloat16) kernel.multiply = &multiply_strip<Unit, bfloat16, bfloat16>;
  if (left == int8)
    kernel.multiply = right == int8 ? &multiply_strip<Unit, int8, int8> : &multiply_strip<Unit, int8, uint8>;
  if (left == uint8)
    kernel.multiply = right == int8 ? &multiply_strip<Unit, uint8, int8> : &multiply_strip<Unit, uint8, uint8>;
  return kernel;
}

}  // namespace amx
}  // namespace tegula::cpu
