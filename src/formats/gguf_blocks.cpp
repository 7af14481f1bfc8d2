#include "formats/gguf_blocks.h"

#include <array>
#include <cstring>

namespace tegula {
namespace {

constexpr std::uint32_t each_byte = 0x01010101;

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write(std::byte* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

/// Numbers of a few `bits`, from byte `at` of a block. The first `run` take the lowest bits of as many bytes, the next
/// `run` the bits above those, and so on until the bytes are full.
struct Field {
  int at = 0, bits = 0, run = 0;

  /// Numbers `i` to `i + 3`, a byte each.
  std::uint32_t four(const std::byte* block, int i) const {
    if (bits == 0) return 0;
    // The product moves each of four neighbouring bits to a byte of its own.
    if (run == 1) return (read<std::uint32_t>(block + at) >> i & 15) * 0x00204081 & each_byte;
    const int turns = 8 / bits;
    const auto bytes = read<std::uint32_t>(block + at + i / (run * turns) * run + i % run);
    return bytes >> (i / run % turns * bits) & ((1U << bits) - 1) * each_byte;
  }
};

/// Where the parts of a block lie. An offset follows its scale.
struct Block {
  Packing packing;
  int bytes;
  Field low, high = {};
  int scale = 0, multipliers = 0;
};

/// Eight pairs of six bits share twelve bytes. The last four pairs keep their top bits above the first four.
std::array<std::byte, 2> six_bit_pair(const std::byte* bytes, int i) {
  constexpr std::byte six{63}, four{15};
  if (i < 4) return {bytes[i] & six, bytes[i + 4] & six};
  return {(bytes[i + 4] & four) | bytes[i - 4] >> 6 << 4, bytes[i + 4] >> 4 | bytes[i] >> 6 << 4};
}

template <Block layout>
void repack_codes(const std::byte* block, int first, std::byte* codes, std::byte* high) {
  constexpr int high_bits = layout.packing.high_words();
  std::array<std::uint32_t, layout.packing.code_words()> low_words{};
  std::array<std::uint32_t, 2> high_words{};
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    const std::uint32_t low = layout.low.four(block, first + 4 * i);
    if constexpr (layout.packing.bits == 8) {
      low_words[i] = low ^ 128 * each_byte;  // They are signed in the file.
    } else {
      low_words[i % 4] |= low << (i / 4 * 4);
      high_words[i * high_bits / 8] |= layout.high.four(block, first + 4 * i) << (i * high_bits % 8);
    }
  }
  write(codes, low_words);
  std::memcpy(high, high_words.data(), high_bits * sizeof(std::uint32_t));
}

template <Block layout>
void repack(const std::byte* block, std::int64_t length, std::byte* planes) {
  constexpr Packing packing = layout.packing;
  constexpr int groups = packing.block / Packing::group;
  const Packing::Row row = packing.row(length);
  for (std::int64_t index = 0; index < length / packing.block; ++index, block += layout.bytes) {
    if constexpr (packing.offsets) {
      // A block of several groups subtracts its offset.
      const std::uint32_t sign = packing.has_multipliers() ? 1U << 31 : 0;
      write(planes + row.scales + 4 * index, read<std::uint32_t>(block + layout.scale) ^ sign);
    } else {
      write(planes + row.scales + 2 * index, read<std::uint16_t>(block + layout.scale));
    }
#pragma GCC unroll 8
    for (int i = 0; i < groups; ++i) {
      const std::int64_t group = index * groups + i;
      repack_codes<layout>(block, i * Packing::group, planes + group * 4 * packing.code_words(),
                           planes + row.high + group * 4 * packing.high_words());
      if constexpr (packing.has_multipliers()) {
        const std::byte* from = block + layout.multipliers;
        write(planes + row.multipliers + 2 * group,
              packing.offsets ? six_bit_pair(from, i) : std::array{from[2 * i], from[2 * i + 1]});
      }
    }
  }
}

template <Block layout>
constexpr BlockFormat format(std::string_view name) {
  return {name, layout.bytes, layout.packing, &repack<layout>};
}

constexpr std::array formats{
    format<Block{{.bits = 4, .zero = 8}, 18, {2, 4, 16}}>("Q4_0"),
    format<Block{{.bits = 4, .offsets = true}, 20, {4, 4, 16}}>("Q4_1"),
    format<Block{{.bits = 5, .zero = 16}, 22, {6, 4, 16}, {2, 1, 1}}>("Q5_0"),
    format<Block{{.bits = 5, .offsets = true}, 24, {8, 4, 16}, {4, 1, 1}}>("Q5_1"),
    format<Block{{.bits = 8, .zero = 128}, 34, {2, 8, 32}}>("Q8_0"),
    format<Block{{.bits = 4, .block = 256, .offsets = true}, 144, {16, 4, 32}, {}, 0, 4}>("Q4_K"),
    format<Block{{.bits = 5, .block = 256, .offsets = true}, 176, {48, 4, 32}, {16, 1, 32}, 0, 4}>("Q5_K"),
    format<Block{{.bits = 6, .zero = 32, .block = 256}, 210, {0, 4, 64}, {128, 2, 32}, 208, 192}>("Q6_K"),
};

}  // namespace

std::span<const BlockFormat> block_formats() { return formats; }

}  // namespace tegula
