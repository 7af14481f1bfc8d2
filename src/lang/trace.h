// Records a kernel written in the tile language, with the arguments of one launch.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "lang/ir.h"
#include "tegula/lang.h"
#include "tegula/target.h"

namespace tegula::lang {

/// A strided array in memory that the caller knows by `slot`. That memory starts on a multiple of 16 bytes.
struct Operand {
  int slot = 0;
  Dtype dtype = float32;
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;  ///< In elements.

  friend bool operator==(const Operand&, const Operand&) = default;
};

/// A kernel and what it is to be launched on. Operands of other sizes in the same alignment class give the same kernel.
struct Call {
  ir::Kernel kernel;  ///< Verified and simplified.
  Grid grid;
  std::vector<Operand> buffers;        ///< One for each of `kernel.buffers`.
  std::vector<std::uint64_t> scalars;  ///< The bits of each of `kernel.scalars`.
  /// For each scalar that was passed, in order: its place in `scalars`, or -1 if the kernel has no use for it.
  std::vector<int> scalar_places;
  std::vector<std::string> buffer_names;  ///< For people. There may be none.
};

/// Runs `body`, which binds its operands with the functions below and returns the grid. If an operand turns out to need
/// 64-bit addresses, `body` runs a second time.
Call trace(std::string name, const Target& target, const std::function<Grid()>& body);

/// The kernel specialises on the dtype, on strides of 0 and 1, and on whether the origin, the other strides and the
/// size along a stride of 1 are multiples of 16 bytes (or of 8 or 4, for short elements). Binding the same operand
/// again gives the same buffer.
View input(const Operand& operand);
View output(const Operand& operand);

/// A scalar that is passed at launch, so that another value compiles nothing.
Tile parameter(Scalar value, Dtype dtype);
/// The same, in the kernel's index dtype.
Tile index_parameter(std::int64_t value);

}  // namespace tegula::lang
