// Products with quantised weights.
#pragma once

#include "device/cpu/frame.h"
#include "device/cpu/loops.h"
#include "lang/packing.h"

namespace tegula::cpu {

/// The planes of some rows of `length` weights.
struct PackedRows {
  Packing packing;
  std::int64_t length;
  Strided codes, high, scales, multipliers;
  float *factors, *zeros;  ///< Each has room for two for each group of a row, and a vector more.
};

/// Both take the rows `[first, first + count)`.
struct PackedLoops {
  /// Adds to each of `sums` the product of its row with `x`. The weights never leave the registers.
  void (*multiply)(const PackedRows& rows, std::int64_t first, std::int64_t count, const float* x, float* sums);
  void (*unpack)(const PackedRows& rows, std::int64_t first, std::int64_t count, float* weights);
};

/// `sum` [m, n] gains the product of float32 `a` [m, k] with n packed rows.
struct PackedProduct {
  Home sum;
  Register a, codes, high, scales, multipliers;
  Packing packing;
  std::int64_t m, n, k;
  std::int64_t spare = 0;  ///< Where in the scratch memory it has `spare_bytes()`.

  std::int64_t spare_bytes() const;
};
Step packed_product_step(const PackedProduct& product, const InstructionSet& instructions);

}  // namespace tegula::cpu
