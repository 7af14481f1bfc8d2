#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "device/device.h"

namespace tegula::backend {

/// Recycles the memory of one device, and holds it to `DeviceOptions::memory_limit`. Threads may share it.
///
/// A block may be handed out again while queued work still uses it: that is safe because a device works in order.
class MemoryPool {
 public:
  struct IdleLimits {
    std::int64_t resting = std::int64_t{1} << 30;
    /// Applied before asking the device for more, so that idle blocks add little to the peak.
    std::int64_t growing = std::int64_t{128} << 20;
  };

  explicit MemoryPool(std::shared_ptr<Device> device) : MemoryPool(std::move(device), IdleLimits{}) {}
  MemoryPool(std::shared_ptr<Device> device, IdleLimits limits);

  /// At least `bytes` (which may be 0) of unspecified contents, or an `out_of_memory` error. The pointer is to the back
  /// end's own buffer, and has a `use_count` of 1. The block returns with its last copy, which may outlive the pool.
  std::shared_ptr<Buffer> allocate(std::int64_t bytes);

  /// While the result lives, so many more bytes may stay idle, for work that will ask for them again. They still give
  /// way whenever the pool grows. Of several such wishes the largest counts.
  std::shared_ptr<void> keep_idle(std::int64_t bytes);

  MemoryUsage usage() const;
  /// How many more bytes it could hand out. Nothing if there is no limit and the device does not tell.
  std::optional<std::int64_t> available() const;

  /// The size of the block that serves `bytes`: a multiple of 256, and from 1 MiB on less than 2% larger.
  static std::int64_t block_size(std::int64_t bytes);

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace tegula::backend
