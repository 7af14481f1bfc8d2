// Dequantises rows in vector registers, into a tile or straight into a product.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "device/cpu/frame.h"
#include "device/cpu/loops.h"
#include "lang/dequantization.h"

namespace tegula::cpu {

/// Numbers that are some of the bits of each word of a plane.
struct BitField {
  int plane = 0;
  int word_bytes = 4;
  std::int64_t count = 0;  ///< In a row.
  Dtype dtype = float32;   ///< float32, half precision, or an integer of 8 bits.
  int shift = 0, bits = 32;
};

/// Scales or offsets, where they lie. They are floats, or integers with `scales` of their own, each for a run of a
/// power of two.
struct Factors {
  static constexpr int least_run = 8;

  BitField values;
  std::optional<BitField> scales;
};

/// A `dequantize` with the maths on its scales taken in. Its operands are planes, of which the codes are the first.
struct PackedFormat {
  static constexpr int group = 32, most_planes = 7;

  ir::CodeFormat codes;
  std::int64_t rows = 0, length = 0;
  std::optional<int> high, table;  ///< Their planes.
  Factors scales;
  std::optional<Factors> offsets;
  /// Its result is the transpose, and is never made: the `dot` that follows it reads the planes.
  bool feeds_dot = false;

  std::int64_t blocks() const { return scales.values.count; }
};

/// The planes, each with its elements adjacent along a row.
struct PackedRows {
  const PackedFormat& format;
  std::array<Strided, PackedFormat::most_planes> planes;
  float *scales, *offsets, *spare;  ///< Each has room for the blocks of a row, and a vector more.
};

/// Both take the rows `[first, first + count)`.
struct PackedLoops {
  /// Adds to each of `sums` the product of its row with `x`. The weights never leave the registers.
  void (*multiply)(const PackedRows& rows, std::int64_t first, std::int64_t count, const float* x, float* sums);
  void (*unpack)(const PackedRows& rows, std::int64_t first, std::int64_t count, float* weights);
};

/// Whether there are loops for such codes, in rows of `length` with so many `blocks`.
bool has_packed_loops(const ir::CodeFormat& codes, bool has_table, std::int64_t length, std::int64_t blocks);

struct PackedOperand {
  PackedFormat format;
  std::vector<Register> planes;
  std::vector<Form> forms;
  std::int64_t spare = 0;  ///< Where in the scratch memory it has `spare_bytes`.

  /// For a product of `m` rows, or with 0 for none.
  std::int64_t spare_bytes(std::int64_t m) const;
};

Step dequantize_step(const Home& result, const PackedOperand& packed, const InstructionSet& instructions);

/// `sum` gains the product of float32 `a`, which has `m` rows, with the transpose of `b`.
Step packed_product_step(const Home& sum, Register a, std::int64_t m, const PackedOperand& b,
                         const InstructionSet& instructions);

}  // namespace tegula::cpu
