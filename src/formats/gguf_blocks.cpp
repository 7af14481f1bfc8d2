#include "formats/gguf_blocks.h"

#include <algorithm>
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

/// The multipliers of one group, as `Packing` has them, from the `bytes` that a block keeps its own in.
using Multipliers = std::array<std::byte, 2> (*)(const std::byte* bytes, int group);

/// Where the parts of a block lie. An offset follows its scale.
struct Block {
  int bytes;
  Field low, high = {};
  int scale = 0, multipliers = 0;
  Multipliers read_multipliers = nullptr;
};

std::array<std::byte, 2> two_bytes(const std::byte* bytes, int i) { return {bytes[2 * i], bytes[2 * i + 1]}; }

/// Eight pairs of six bits share twelve bytes. The last four pairs keep their top bits above the first four.
std::array<std::byte, 2> six_bit_pair(const std::byte* bytes, int i) {
  constexpr std::byte six{63}, four{15};
  if (i < 4) return {bytes[i] & six, bytes[i + 4] & six};
  return {(bytes[i + 4] & four) | bytes[i - 4] >> 6 << 4, bytes[i + 4] >> 4 | bytes[i] >> 6 << 4};
}

/// A number of six bits, less 32, from the low bits of two bytes.
std::byte centred(std::byte low, std::byte high) {
  return static_cast<std::byte>(static_cast<int>((low & std::byte{15}) | (high & std::byte{3}) << 4) - 32);
}

/// Sixteen have their low bits in eight bytes, and their high bits in the next four.
std::array<std::byte, 2> two_of_sixteen(const std::byte* bytes, int i) {
  const auto one = [&](int j) { return centred(bytes[j % 8] >> (j / 8 * 4), bytes[8 + j % 4] >> (j / 4 * 2)); };
  return {one(2 * i), one(2 * i + 1)};
}

/// Eight have their high bits in two bytes, and their low bits in the next four, both in order.
std::array<std::byte, 2> one_of_eight(const std::byte* bytes, int i) {
  return {centred(bytes[2 + i / 2] >> (i % 2 * 4), bytes[i / 4] >> (i % 4 * 2))};
}

template <Packing packing, Block layout>
void repack_codes(const std::byte* block, int first, std::byte* codes, std::byte* high) {
  constexpr int high_bits = packing.high_bits();
  std::array<std::uint32_t, packing.low_bits()> low_words{};
  std::array<std::uint32_t, 2> high_words{};
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    const std::uint32_t low = layout.low.four(block, first + 4 * i);
    if constexpr (packing.low_bits() == 8) {
      low_words[i] = low ^ 128 * each_byte;  // They are signed in the file.
    } else if constexpr (packing.low_bits() == 4) {
      low_words[i % 4] |= low << (i / 4 * 4);
    } else {
      low_words[i / 4] |= low << (i % 4 * 2);
    }
    high_words[i * high_bits / 8] |= layout.high.four(block, first + 4 * i) << (i * high_bits % 8);
  }
  write(codes, low_words);
  std::memcpy(high, high_words.data(), high_bits * sizeof(std::uint32_t));
}

template <Packing packing, Block layout>
void repack(const std::byte* block, std::int64_t length, std::byte* planes) {
  constexpr int groups = packing.block / Packing::group;
  const Packing::Row row = packing.row(length);
  for (std::int64_t index = 0; index < length / packing.block; ++index, block += layout.bytes) {
    std::byte* scale = planes + row.scales + index * packing.scale_bytes();
    std::memcpy(scale, block + layout.scale, packing.scale_bytes());
    // A block of several groups subtracts its offset.
    if constexpr (packing.offsets && packing.sub_block != 0) scale[3] ^= std::byte{0x80};
#pragma GCC unroll 8
    for (int i = 0; i < groups; ++i) {
      const std::int64_t group = index * groups + i;
      repack_codes<packing, layout>(block, i * Packing::group, planes + group * 4 * packing.low_bits(),
                                    planes + row.high + group * 4 * packing.high_bits());
      if constexpr (constexpr int bytes = packing.multiplier_bytes(); bytes != 0) {
        std::memcpy(planes + row.multipliers + group * bytes,
                    layout.read_multipliers(block + layout.multipliers, i).data(), bytes);
      }
    }
  }
}

/// Lets a string be a template's argument.
struct Name {
  constexpr Name(const char* text) { std::copy_n(text, std::string_view(text).size(), letters.begin()); }

  std::array<char, 8> letters{};
};

template <Name name, Block layout>
constexpr BlockFormat format() {
  constexpr Packing packing = packing_named(name.letters.data());
  return {name.letters.data(), layout.bytes, packing, &repack<packing, layout>};
}

constexpr std::array formats{
    format<"Q4_0", Block{18, {2, 4, 16}}>(),
    format<"Q4_1", Block{20, {4, 4, 16}}>(),
    format<"Q5_0", Block{22, {6, 4, 16}, {2, 1, 1}}>(),
    format<"Q5_1", Block{24, {8, 4, 16}, {4, 1, 1}}>(),
    format<"Q8_0", Block{34, {2, 8, 32}}>(),
    format<"Q2_K", Block{84, {16, 2, 32}, {}, 80, 0, &two_bytes}>(),
    format<"Q3_K", Block{110, {32, 2, 32}, {0, 1, 32}, 108, 96, &two_of_sixteen}>(),
    format<"Q4_K", Block{144, {16, 4, 32}, {}, 0, 4, &six_bit_pair}>(),
    format<"Q5_K", Block{176, {48, 4, 32}, {16, 1, 32}, 0, 4, &six_bit_pair}>(),
    format<"Q6_K", Block{210, {0, 4, 64}, {128, 2, 32}, 208, 192, &two_bytes}>(),
    format<"IQ4_NL", Block{18, {2, 4, 16}}>(),
    format<"IQ4_XS", Block{136, {8, 4, 16}, {}, 0, 2, &one_of_eight}>(),
    format<"MXFP4", Block{17, {1, 4, 16}}>(),
};

}  // namespace

std::span<const BlockFormat> block_formats() { return formats; }

}  // namespace tegula
