// One pass over rows that stores one result and adds others up along the columns, as a norm's derivative does.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/map.h"

namespace tegula::kernels {

struct ColumnSums {
  /// Of at least two axes. Its last results are added up, and any before them is given to `output`.
  Formula input;
  Map output;
  /// [parts, columns] for each result that is added up. Each part is the sum of some rows.
  std::vector<lang::Operand> parts;
};

/// Whether a block holds whole rows of this length, so that `input` may reduce them.
bool holds_whole_rows(std::int64_t length, const Target& target);

/// Enough to fill the device, and to keep each running total short.
std::int64_t count_parts(const Shape& shape, const Target& target);

/// Records the kernel, within `lang::trace`.
Grid column_sums(ColumnSums problem);

}  // namespace tegula::kernels
