// Elements of every dtype, in the few that registers have. Half precision is held as float32 and short integers in 32
// bits, always with a value that their own dtype can hold. FP8 is held as its code, like a uint8, so moving it converts
// nothing.
#pragma once

#include "codegen/lower/emitter.h"

namespace tegula::codegen {

Dtype register_dtype(Dtype dtype);

Reg constant_element(Emitter& out, std::uint64_t bits, Dtype dtype);

/// An elementwise operation of the tile IR. `from` is the dtype of its last operand.
Reg compute_element(Emitter& out, ir::Opcode opcode, Dtype from, Dtype to, const Regs& operands);

/// The words that hold `elements` in memory. If they do not fill one, its upper bits are unspecified.
Regs to_words(Emitter& out, std::span<const Reg> elements, Dtype dtype);
Regs from_words(Emitter& out, std::span<const Reg> words, Dtype dtype, int count);

}  // namespace tegula::codegen
