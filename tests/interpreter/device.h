// The interpreter behind the device interface.
#pragma once

#include <memory>
#include <string>

#include "device/device.h"
#include "interpreter/gpus.h"

namespace tegula::interpreter {

/// Its `run` does the work at once, and throws what `interpret` finds wrong with a program.
std::shared_ptr<backend::Device> open(std::string name, const Target& gpu, const DeviceOptions& options = {});

}  // namespace tegula::interpreter
