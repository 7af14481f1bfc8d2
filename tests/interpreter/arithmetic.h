// What one thread computes, on the bits of its registers.
#pragma once

#include <cstdint>
#include <span>

#include "lang/opcode.h"

namespace tegula::interpreter {

using Bits = std::uint64_t;

/// `from` is the dtype of the last operand.
Bits compute(ir::Opcode opcode, Dtype from, Dtype to, std::span<const Bits> operands);

/// The value of a float16 or a bfloat16.
float widen(Bits bits, Dtype dtype);

/// The code of a float32, as `Kind::narrow_to_float8` finds it.
Bits saturate_to_float8(Bits value, Dtype dtype);

/// What an atomic leaves in an element that held `old`.
Bits after_atomic(ir::Atomic::Kind kind, Dtype dtype, Bits old, Bits value, Bits expected = 0);

}  // namespace tegula::interpreter
