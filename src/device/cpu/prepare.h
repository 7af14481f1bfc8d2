// Rewrites a kernel into the part of the tile IR that the CPU has steps for.
#pragma once

#include "lang/ir.h"

namespace tegula::cpu {

/// Afterwards:
/// - halves are only moved, selected, multiplied by `dot`, and cast to float32 or from a wider float;
/// - no elementwise operation repeats its work along an axis that all its operands are broadcast on;
/// - every `reduce` is one `add`, `minimum` or `maximum` along rows of float32 that fit the work memory.
ir::Kernel prepare(ir::Kernel kernel);

}  // namespace tegula::cpu
