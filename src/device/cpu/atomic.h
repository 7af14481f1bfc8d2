// An atomic on one element of host memory.
#pragma once

#include <cstddef>

#include "lang/opcode.h"

namespace tegula::cpu {

/// Each pointer is to an element of `dtype`. What `address` held goes to `previous`.
void perform(ir::Atomic atomic, Dtype dtype, std::byte* address, std::byte* value, std::byte* expected,
             std::byte* previous);

}  // namespace tegula::cpu
