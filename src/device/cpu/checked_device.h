#pragma once

#include <memory>

#include "device/device.h"

namespace tegula::cpu {

/// A CPU that has `identity`, so that kernels pick the same blocks, but runs them one after another and watches them.
std::shared_ptr<backend::Device> open_checked(backend::Device::Identity identity);

}  // namespace tegula::cpu
