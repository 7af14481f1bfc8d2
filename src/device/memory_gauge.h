#pragma once

#include <cstdint>

namespace tegula::backend {

/// A device that can tell how much memory it has left derives from this too.
class MemoryGauge {
 public:
  virtual ~MemoryGauge() = default;
  /// The most bytes that it could still allocate, given that its pool holds `held`.
  virtual std::int64_t free_bytes(std::int64_t held) const = 0;
};

}  // namespace tegula::backend
