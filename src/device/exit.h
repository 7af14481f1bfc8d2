#pragma once

#include <memory>

#include "device/device.h"

namespace tegula::backend {

/// Has the process wait for the work of `device` before it exits. A software driver works on threads of this process,
/// and crashes if its static objects are destroyed under them.
void drain_at_exit(const std::shared_ptr<Device>& device);

}  // namespace tegula::backend
