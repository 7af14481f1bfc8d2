// FP8, whose codes are held in uint32 registers, to and from float32. Both are exact on every target, to the bit.
#pragma once

#include "codegen/lower/emitter.h"

namespace tegula::codegen {

/// The number in byte `index` of `word`. Neighbours share most of the work.
Reg decode_float8(Emitter& out, Reg word, int index, Dtype dtype);

/// The code nearest to `value`, as `to_bits` finds it.
Reg encode_float8(Emitter& out, Reg value, Dtype dtype);

}  // namespace tegula::codegen
