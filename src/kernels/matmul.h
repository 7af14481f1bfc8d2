#pragma once

#include <functional>
#include <vector>

#include "kernels/weights.h"
#include "kernels/window.h"
#include "lang/trace.h"

namespace tegula::kernels {

/// Products of one `a` [batch..., m, k] with each of `b` [batch..., k, n]. All share the batch axes, and
/// the `b` a shape and a dtype. None is bool. Nothing but k may be 0.
struct Matmul {
  lang::Operand a;
  std::vector<lang::Operand> b;
  /// If set, computes `a`, of which only the shape and dtype are then used. Each block calls it once, with the window
  /// of its rows at column 0, which is the place to find a norm's statistics.
  std::function<Source(const Window& rows)> prologue;
  /// Gets a window of [batch..., m, n] and one sum for each of `b`, as its accumulator holds it.
  Epilogue epilogue;
  std::optional<Packed> packed;  ///< For all of `b`.
  Precision precision = Precision::full;
  /// With more than 1, so many blocks each sum a part of k, and the epilogue's window is of [batch..., splits, m, n].
  std::int64_t splits = 1;
  bool reads_in_epilogue = false;
  /// The epilogue may run twice for an element, since it does not read what it writes.
  bool may_overlap = false;

  ProductSizes sizes(const Target& target) const;
};

/// Records the kernel, within `lang::trace`.
Grid matmul(const Matmul& problem);

/// Adds each of `parts` [batch..., splits, m, n] along its splits, always in one order, and gives `epilogue` the sums.
Grid add_parts(const std::vector<lang::Operand>& parts, const Epilogue& epilogue);

}  // namespace tegula::kernels
