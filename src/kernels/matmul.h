#pragma once

#include <functional>
#include <vector>

#include "kernels/weights.h"
#include "kernels/window.h"
#include "lang/trace.h"

namespace tegula::kernels {

/// Products of one `a` [batch..., m, k] with each of `b` [batch..., k, n]. All share a dtype, which is not bool, and
/// the batch axes; the `b` share a shape. Nothing but k may be 0.
struct Matmul {
  lang::Operand a;
  std::vector<lang::Operand> b;
  /// If set, computes `a`, of which only the shape and dtype are then used. Each block calls it once, with the window
  /// of its rows at column 0, which is the place to find a norm's statistics.
  std::function<Source(const Window& rows)> prologue;
  /// Gets a window of [batch..., m, n] and one sum for each of `b`, in float32 for halves.
  Epilogue epilogue;
  std::optional<Packed> packed;  ///< For all of `b`.
};

/// Records the kernel, within `lang::trace`.
Grid matmul(const Matmul& problem);

}  // namespace tegula::kernels
