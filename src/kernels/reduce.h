// The kernel of reductions over any axes.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/map.h"

namespace tegula::kernels {

struct Reduction {
  /// Gives a result for each input of the reducer. It is not empty.
  Formula input;
  /// How many of the input's first axes are kept. The others are reduced.
  int kept_axes = 0;
  Reducer reducer;
  /// How many blocks share each element of the result. With more than one, each writes what it has found, on one more
  /// axis after the kept ones, and another reduction must finish the work.
  std::int64_t splits = 1;
  /// Is given the reduced tuple.
  Map output;
  /// If set, the tuple is first converted to this.
  std::optional<Dtype> rounded_to;
};

/// Enough to fill the device, and to keep each running total short. It does not read the output.
std::int64_t choose_splits(const Reduction& reduction, const Target& target);

/// Records the kernel, within `lang::trace`.
Grid reduce(Reduction reduction);

}  // namespace tegula::kernels
