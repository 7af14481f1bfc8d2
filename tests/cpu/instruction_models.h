// AMX and VNNI in plain C++, so that the code around them is tested on any processor.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "device/cpu/amx.h"

namespace tegula::test {

/// `accumulator` plus the products of the elements of two words.
template <Dtype left, Dtype right>
std::uint32_t add_products(std::uint32_t accumulator, std::uint32_t a, std::uint32_t b) {
  if constexpr (left == bfloat16) {
    const auto real = [](std::uint32_t bits) { return std::bit_cast<float>(bits); };
    return std::bit_cast<std::uint32_t>(real(accumulator) + real(a << 16) * real(b << 16) +
                                        real(a & 0xffff0000) * real(b & 0xffff0000));
  }
  const auto byte = [](std::uint32_t bits, Dtype dtype) -> int {
    return dtype == int8 ? static_cast<std::int8_t>(bits) : static_cast<std::uint8_t>(bits);
  };
  for (int shift = 0; shift < 32; shift += 8) accumulator += byte(a >> shift, left) * byte(b >> shift, right);
  return accumulator;
}

/// A tile has the shape that it was configured with, and none before that or once it is released.
class TileUnitModel {
 public:
  static void configure(const cpu::amx::Configuration& configuration) {
    const auto bytes = std::bit_cast<std::array<std::uint8_t, 64>>(configuration);
    ASSERT_EQ(bytes[0], 1) << "the palette";
    for (int i = 0; i < 8; ++i) tiles_[i] = {.rows = bytes[48 + i], .columns = bytes[16 + 2 * i] / 4};
  }
  static void release() { tiles_ = {}; }
  static bool is_released() { return tiles_[0].rows == 0; }

  template <int tile>
  static void load(const std::uint32_t* from, std::int64_t step) {
    auto& [rows, columns, words] = tiles_[tile];
    for (int i = 0; i < rows; ++i) std::copy_n(from + i * step, columns, words[i].begin());
  }
  template <int tile>
  static void stream(const std::uint32_t* from, std::int64_t step) {
    load<tile>(from, step);
  }
  template <int tile>
  static void store(std::uint32_t* to, std::int64_t step) {
    const auto& [rows, columns, words] = tiles_[tile];
    for (int i = 0; i < rows; ++i) std::copy_n(words[i].begin(), columns, to + i * step);
  }

  template <Dtype left, Dtype right, int c, int a, int b>
  static void multiply() {
    static_assert(c != a && c != b && a != b);
    ASSERT_TRUE(tiles_[c].rows == tiles_[a].rows && tiles_[c].columns == tiles_[b].columns &&
                tiles_[a].columns == tiles_[b].rows);
    for (int i = 0; i < tiles_[c].rows; ++i) {
      for (int p = 0; p < tiles_[a].columns; ++p) {
        for (int j = 0; j < tiles_[c].columns; ++j) {
          std::uint32_t& accumulator = tiles_[c].words[i][j];
          accumulator = add_products<left, right>(accumulator, tiles_[a].words[i][p], tiles_[b].words[p][j]);
        }
      }
    }
  }

 private:
  struct Tile {
    int rows, columns;
    std::array<std::array<std::uint32_t, 16>, 16> words;
  };
  static inline std::array<Tile, 8> tiles_{};
};

/// VNNI multiplies only unsigned bytes by signed ones.
inline cpu::MicroKernel vnni_model(Dtype left, Dtype right) {
  static constexpr std::int64_t width = 32;
  static constexpr auto multiply = []<Dtype a, Dtype b>(const cpu::Strip& strip) {
    for (std::int64_t i = 0; i < strip.rows; ++i) {
      std::uint32_t* row = strip.accumulator + i * strip.accumulator_step;
      for (std::int64_t at = 0; at < strip.depth * width; ++at) {
        row[at % width] =
            add_products<a, b>(row[at % width], strip.a[i * cpu::packed_row_step + at / width], strip.panel[at]);
      }
    }
  };
  cpu::MicroKernel kernel{.itemsize = 1, .width = width, .flips_sign = left == right};
  if (right == int8) kernel.multiply = [](cpu::Strip strip) { multiply.operator()<uint8, int8>(strip); };
  if (right == uint8) kernel.multiply = [](cpu::Strip strip) { multiply.operator()<int8, uint8>(strip); };
  return kernel;
}

}  // namespace tegula::test
