// Stable sorts of the rows of a matrix: a short row within one tile, and a long one by a digit of its keys at a time.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/window.h"
#include "lang/trace.h"

namespace tegula::kernels {

struct Sort {
  Shape shape;  ///< [rows, length]
  Source keys;
  int bits = 0;  ///< How many of the keys' `lang::ordered_bits` count.
  bool descending = false;
  /// What moves with the keys. Without one, their positions do.
  Source payload;
  /// Either may be left out, or have shorter rows.
  std::optional<lang::Operand> sorted_keys, sorted_payload;
  /// The size of the widest element that moves.
  int itemsize = 4;
};

/// Sorts each tile of a row by itself. Of several, the first `kept` elements of each are put side by side.
Grid sort_tiles(const Sort& sort, std::int64_t kept);

/// Fills `leaders` [rows, runs] with the `lang::ordered_bits` of the key that would come first in each `run` of a row.
Grid find_leaders(const Sort& sort, std::int64_t run, const lang::Operand& leaders);

struct Digit {
  int shift = 0;
  int bits = 0;

  std::int64_t values() const { return std::int64_t{1} << bits; }
};

/// Fills `counts` [rows, tiles, values of the digit].
Grid count_digits(const Sort& sort, Digit digit, const lang::Operand& counts);
/// Sorts by the digit. `running_counts` are the running sums of the counts, over the tiles.
Grid sort_by_digit(const Sort& sort, Digit digit, const lang::Operand& running_counts);

}  // namespace tegula::kernels
