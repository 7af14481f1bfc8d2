// Finds out what an open device can do.
#pragma once

#include "device/webgpu/queue.h"
#include "tegula/target.h"

namespace tegula::backend::webgpu {

/// Throws `unavailable` for a driver that is found to compute wrongly.
Target find_target(const Adapter& adapter, const Context& context, Queue& queue);

}  // namespace tegula::backend::webgpu
