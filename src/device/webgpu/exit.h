#pragma once

#include <memory>

#include "device/webgpu/device.h"

namespace tegula::backend::webgpu {

/// Has the process wait for the work of `device` before it exits. A software driver works on threads of this process,
/// and crashes if its static objects are destroyed under them.
void drain_at_exit(const std::shared_ptr<WebGpuDevice>& device);

}  // namespace tegula::backend::webgpu
