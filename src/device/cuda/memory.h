// Device memory, and the pinned memory through which the host reaches it.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <span>

#include "device/cuda/stream.h"
#include "device/device.h"

namespace tegula::cuda {

inline CUdeviceptr address_of(const backend::Buffer& buffer, std::int64_t offset = 0) {
  return reinterpret_cast<CUdeviceptr>(buffer.address()) + static_cast<CUdeviceptr>(offset);
}

/// Destroying it waits for the stream, as `cuMemFree` would for the whole card. `MemoryPool` makes that rare.
std::shared_ptr<backend::Buffer> allocate(std::shared_ptr<const Stream> stream, std::int64_t bytes);

/// Keeps the owners of borrowed memory until the work that was queued on it is done, so that nobody has to wait.
class Loans : public std::enable_shared_from_this<Loans> {
 public:
  explicit Loans(std::shared_ptr<const Stream> stream) : stream_(std::move(stream)) {}
  ~Loans();

  std::shared_ptr<backend::Buffer> borrow(void* address, std::shared_ptr<void> owner);
  /// Lets go of the owners whose work is done. That runs their code, so the caller must hold no lock.
  void settle();

 private:
  class Borrowed;
  struct Ending {
    Event done;
    std::shared_ptr<void> owner;
  };

  void end(std::shared_ptr<void> owner) noexcept;

  std::shared_ptr<const Stream> stream_;
  std::mutex mutex_;
  std::deque<Ending> ending_;
};

using PinnedMemory = Owned<std::byte*, &Driver::cuMemFreeHost>;
/// Needs a `Scope`.
PinnedMemory allocate_pinned(std::size_t bytes);

/// Copies to the device through a ring of pinned memory. It waits for the device only when the ring is full.
/// Threads may share it, and need a `Scope`.
class Uploader {
 public:
  Uploader() : ring_(allocate_pinned(segment_count * segment_bytes)) {}

  void upload(const Stream& stream, CUdeviceptr destination, std::span<const std::byte> bytes);

 private:
  static constexpr std::size_t segment_count = 4;
  static constexpr std::size_t segment_bytes = std::size_t{2} << 20;

  std::mutex mutex_;
  PinnedMemory ring_;
  std::array<Event, segment_count> emptied_;
  std::size_t segment_ = 0;
  std::size_t used_ = 0;
};

}  // namespace tegula::cuda
