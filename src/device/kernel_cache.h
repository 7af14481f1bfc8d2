#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/device.h"

namespace tegula::backend {

/// The compiled kernels of one device, by their text. It keeps the `capacity` that were asked for last. Threads may
/// share it, and those that want the same kernel wait for one compilation. A failure is thrown, and not remembered.
class KernelCache {
 public:
  explicit KernelCache(std::shared_ptr<Device> device, std::size_t capacity = 4096);
  ~KernelCache();

  std::shared_ptr<const Executable> get(const ir::Kernel& kernel);

  /// One for each of `kernels`. Those that are new compile side by side, on `DeviceOptions::threads` threads.
  std::vector<std::shared_ptr<const Executable>> get(std::span<const ir::Kernel* const> kernels);

  /// What tells kernels apart: their text, and on a checked device, whose reports give them, their authors' lines.
  std::string key(const ir::Kernel& kernel) const;

  /// How many kernels it has asked the device to compile.
  std::size_t compilations() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tegula::backend
