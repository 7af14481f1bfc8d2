#pragma once

#include "tensor/ops/launches.h"

namespace tegula::tensor {

/// The launches for running sums along the middle of three axes.
void add_cumsum(Launches& launches, const lang::Operand& input, const lang::Operand& output);

}  // namespace tegula::tensor
