// How the registry reaches the Vulkan back end.
#pragma once

#include "device/device.h"

namespace tegula::backend {

/// Both throw `unavailable`, with the reason, if there is no device at all.
int count_vulkan_devices();
/// Those that are not software, which come first.
int count_vulkan_gpus();

std::shared_ptr<Device> open_vulkan(int index, const DeviceOptions& options);

}  // namespace tegula::backend
