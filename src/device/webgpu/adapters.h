// The adapters of this machine.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "device/webgpu/api.h"

namespace tegula::backend::webgpu {

struct Adapter {
  Owned<WGPUAdapter> handle;
  WGPUAdapterType type = WGPUAdapterType_Unknown;
  std::uint32_t vendor = 0;  ///< Its PCI number.
  std::string name;
  std::string driver;

  bool is_software() const { return type == WGPUAdapterType_CPU; }
};

/// The best first. The first call loads the system's drivers.
std::span<const Adapter> adapters();

}  // namespace tegula::backend::webgpu
