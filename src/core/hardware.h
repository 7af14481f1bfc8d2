// What the host has, and what to assume of hardware whose driver tells little.
#pragma once

#include <cstdint>

#include "tegula/target.h"

namespace tegula {

/// The most memory that this process can have, swap included.
std::int64_t host_memory_bytes();

Rates typical_gpu_rates(int compute_units);

/// Describes `target` as a GPU in software: each of the host's cores takes a block, and runs its subgroups in turn.
void describe_as_software(Target& target);

}  // namespace tegula
