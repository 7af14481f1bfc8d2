#pragma once

#include "kernels/sort.h"
#include "tensor/ops/launches.h"

namespace tegula::tensor {

/// The narrowest dtype for a position in a row of `length`.
constexpr Dtype position_dtype(std::int64_t length) { return length <= INT32_MAX ? int32 : int64; }

/// The tiles of an array in memory.
kernels::Source source_of(const lang::Operand& array);

/// The launches that sort whole rows. The dtypes are those in which the keys and the payload pass between them.
void add_sort(Launches& launches, kernels::Sort sort, Dtype key_dtype, Dtype payload_dtype);

}  // namespace tegula::tensor
