// Products of bytes, int16 and bfloat16, by instructions that multiply the neighbours along k in a 32-bit word and add
// them all to one accumulator. Blocking, packing and edges are the same for every such instruction.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/cpu/loops.h"

namespace tegula::cpu {

/// The most words along k that are packed at a time.
inline constexpr std::int64_t packed_depth = 256;
/// Words from one packed row of `a` to the next. The excess keeps them out of one cache set.
inline constexpr std::int64_t packed_row_step = packed_depth + 16;

/// `count` runs of `length` adjacent elements, `step` bytes apart.
struct Runs {
  const std::byte* data = nullptr;
  std::int64_t step = 0, count = 0, length = 0;
};

/// Packed columns of `b`, `width` to a panel. Word `p` of a panel's column `j` is at `p * width + j`.
struct Panels {
  std::uint32_t* data;
  std::int64_t width, step;
};

/// Packed rows of `a`, a panel of `b`, and the accumulators that gain their product. Steps are in words.
struct Strip {
  std::uint32_t* accumulator;
  std::int64_t accumulator_step;
  const std::uint32_t* a;
  const std::uint32_t* panel;
  std::int64_t rows, depth;
  Runs coming;  ///< Rows that are packed next. A kernel that outruns memory should prefetch them.
};

struct MicroKernel {
  void (*multiply)(Strip strip) = nullptr;
  int itemsize = 2;            ///< Of a packed element.
  std::int64_t width = 0;      ///< Of a panel: at most 32, and a multiple of two vectors.
  std::int64_t rows = 48;      ///< How many rows of `a` to pack at a time, at most 48.
  std::int64_t tile_side = 1;  ///< A strip's rows and depth are multiples of this.
  /// It takes `a` with the other signedness, so each byte is moved by 128, and the driver makes up for that.
  bool flips_sign = false;
  /// Come before and after a thread's calls of `multiply`.
  void (*begin)() = [] {};
  void (*end)() = [] {};
};

/// Dense accumulators gain the product of a few rows of int16, which end in zeros, with `b` where it lies.
struct SkinnyProduct {
  std::uint32_t* accumulator;
  const std::uint32_t* a;
  std::int64_t a_step, rows;
  Runs b;
};

/// The loops that read operands of one dtype. The packing ones give each row or column `depth` words, which end in
/// zeros. They write whole pairs of vectors, so may pass the last word or column.
struct OperandLoops {
  /// Each run lies along k, and becomes a row of words.
  void (*pack_runs)(std::uint32_t* to, std::int64_t to_step, Runs from, std::int64_t depth);
  /// Each run lies across k.
  void (*interleave_runs)(Panels to, Runs from, std::int64_t depth);
  /// Rounds `rows` up to whole vectors, and `columns` to fours.
  void (*transpose_words)(std::uint32_t* to, std::int64_t to_step, const std::uint32_t* from, std::int64_t from_step,
                          std::int64_t rows, std::int64_t columns);
  /// For integers, whose runs are columns or rows of `b`.
  void (*multiply_by_columns)(const SkinnyProduct& product);
  void (*multiply_by_rows)(const SkinnyProduct& product);
};

/// Whether `dot` takes integers of this dtype as they are. The others are first cast to their accumulator's.
inline bool has_narrow_integer_product(Dtype dtype) { return dtype == int8 || dtype == uint8 || dtype == int16; }

DotLoop narrow_product(const InstructionSet& set, const MicroKernel& kernel, Dtype left, Dtype right);

/// The best loop for a `dot` of any dtypes. Its bits depend on the count of `rows` only below 9.
DotLoop find_dot(const InstructionSet& set, Dtype left, Dtype right, std::int64_t rows);

}  // namespace tegula::cpu
