#pragma once

#include "lang/trace.h"

namespace tegula::kernels {

/// Records, within `lang::trace`, a copy of `from` into the corner of `to`, which is row-major and gets zeros
/// elsewhere.
Grid pad_with_zeros(const lang::Operand& from, const lang::Operand& to);

}  // namespace tegula::kernels
