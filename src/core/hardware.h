// What to assume of hardware whose driver tells little.
#pragma once

#include "tegula/target.h"

namespace tegula {

Rates typical_gpu_rates(int compute_units);

/// Describes `target` as a GPU in software: each of the host's cores takes a block, and runs its subgroups in turn.
void describe_as_software(Target& target);

}  // namespace tegula
