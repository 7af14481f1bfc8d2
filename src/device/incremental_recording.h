#pragma once

#include "device/device.h"

namespace tegula::backend {

/// A recording that remembers every argument by its address, so that a replay takes only as long as its changes do.
class IncrementalRecording : public Recording {
 public:
  virtual std::uint64_t address_of(const Buffer& buffer) const = 0;
  /// After a replay that succeeded. It reads the buffers and scalars only of the launches at `changed`, which ascend.
  virtual void replay_changes(std::span<const Launch> launches, std::span<const std::size_t> changed) = 0;
};

}  // namespace tegula::backend
