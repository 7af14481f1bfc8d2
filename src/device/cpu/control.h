// Loops and branches, and the values that they carry.
#pragma once

#include <functional>

#include "device/cpu/builder.h"

namespace tegula::cpu {

using RegionLowering = std::function<void(const ir::Region&)>;

/// Emits the step of a `for_`, an `if_` or a `while_`. `lower` emits those of the operations in a region.
void lower_control(const ir::Op& op, Builder& builder, const RegionLowering& lower);

}  // namespace tegula::cpu
