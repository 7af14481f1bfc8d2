#pragma once

#include <vector>

#include "device/cpu/packed_product.h"
#include "lang/ir.h"

namespace tegula::cpu {

/// Fuses each `dequantize` with the maths that makes its scales, and with the product that reads it. One that the
/// vector loops do not have becomes ordinary operations. Those that remain have the planes of a format as their
/// operands, and its place in the result as their attribute.
std::vector<PackedFormat> fuse_dequantization(ir::Kernel& kernel);

}  // namespace tegula::cpu
