// Buffers, from Vulkan Memory Allocator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "device/vulkan/context.h"

struct VmaAllocator_T;
struct VmaAllocation_T;

namespace tegula::backend::vulkan {

enum class Placement : std::uint8_t {
  device,
  unified,  ///< In the device's memory, and mapped if the host can read that at full speed.
  upload,   ///< Mapped, for the host to write.
  download,
};

/// It must not outlive its allocator, nor be destroyed while the device uses it.
struct Memory {
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  VmaAllocator_T* allocator = nullptr;
  VmaAllocation_T* allocation = nullptr;
  VkBuffer buffer = VK_NULL_HANDLE;
  std::int64_t size = 0;
  std::uint64_t address = 0;
  std::byte* mapped = nullptr;  ///< Coherent, if there is one.
};

/// Threads may share it.
class Allocator {
 public:
  explicit Allocator(const Context& context);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator();

  /// Aligned to 256 bytes. Kernels reach it by its address, and copies by its buffer.
  std::shared_ptr<const Memory> allocate(std::int64_t bytes, Placement placement,
                                         VkBufferUsageFlags further_uses = 0) const;

 private:
  const Context& context_;
  VmaAllocator_T* handle_ = nullptr;
};

}  // namespace tegula::backend::vulkan
