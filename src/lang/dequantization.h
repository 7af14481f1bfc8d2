// The operation `dequantize`, and the ordinary operations on tiles that it stands for.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "lang/ir.h"
#include "tegula/quantized.h"
#include "tegula/target.h"

namespace tegula::ir {

/// How codes lie in their words, and what they mean. See `lang::QuantizedTile`.
struct CodeFormat {
  int bits = 8;
  int high_bits = 0;
  int interleave = 1;
  lang::Encoding encoding = lang::Encoding::unsigned_integer;  ///< `e2m1` has a table too.
  int zero = 0;                                                ///< Only unsigned integers without offsets have one.

  bool is_int8() const { return encoding == lang::Encoding::signed_integer && bits == 8; }
  bool is_float8() const { return encoding == lang::Encoding::e4m3fn || encoding == lang::Encoding::e5m2; }
};

/// A `dequantize` gives the float32 [rows, length] `scale * (code - zero) + offset`.
struct Dequantization {
  /// The bits of the float32 2^23, in whose mantissa the lowest bit counts 1.
  static constexpr int whole_numbers = (127 + 23) << 23;

  CodeFormat format;
  Value codes;   ///< Unsigned words, [rows, words].
  Value scales;  ///< float32 [rows, blocks].
  /// `whole_numbers`, as a uint32 scalar. A GPU's instruction holds one constant, so masking a code and setting it into
  /// this float are one instruction only if the device's compiler does not know it.
  Value magic;
  std::optional<Value> offsets;  ///< As `scales`.
  std::optional<Value> high;     ///< uint32 [rows, words].
  std::optional<Value> table;    ///< float32 [number of codes].

  static Dequantization of(const Op& op);
  std::vector<Value> operands() const;
  std::vector<std::int64_t> attributes() const;
};

bool has_dequantize(const Kernel& kernel);

/// Appends to `ops` ordinary operations that give the result of the `dequantize` `op`.
void expand_dequantize(Kernel& kernel, const Op& op, std::vector<Op>& ops);

/// The same for a `dot` of one row with the transpose of `weights`. The scales stay outside the sums. If the row holds
/// numbers of the dtype `half`, and the codes `fit_in_pairs`, they become such numbers too.
void expand_dequantized_dot(Kernel& kernel, const Op& dot, const Dequantization& weights, std::optional<Dtype> half,
                            std::vector<Op>& ops);

/// Whether a few operations on a word make two of its codes into numbers in half precision.
bool fit_in_pairs(const Kernel& kernel, const Dequantization& weights);

/// For a `reduce` that sums such products, or the row alone, along its last axis: their dtype.
std::optional<Dtype> half_of_terms(const Op& op);

/// The instruction that can do each thread's own multiply-adds with one row of `dtype`, or null.
const MatrixInstruction* row_product_instruction(std::span<const MatrixInstruction> instructions, Dtype dtype);

}  // namespace tegula::ir

namespace tegula::lang {

/// The public `partial_dots`, with the transpose of `weights`.
Tile partial_dots_transposed(const Tile& row, const ir::Dequantization& weights);

}  // namespace tegula::lang
