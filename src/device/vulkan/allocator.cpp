#include "device/vulkan/allocator.h"

#define VMA_IMPLEMENTATION
#define VMA_VULKAN_VERSION 1003000
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_STATS_STRING_ENABLED 0
#include <vk_mem_alloc.h>

#include "core/text.h"

namespace tegula::backend::vulkan {
namespace {

constexpr VkDeviceSize alignment = 256;
constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags coherent = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags cached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

VmaAllocationCreateInfo request_for(Placement placement) {
  constexpr VmaAllocationCreateFlags mapped = VMA_ALLOCATION_CREATE_MAPPED_BIT;
  switch (placement) {
    case Placement::unified: return {.flags = mapped, .requiredFlags = local | coherent | cached};
    case Placement::upload: return {.flags = mapped, .usage = VMA_MEMORY_USAGE_CPU_ONLY, .requiredFlags = coherent};
    case Placement::download: return {.flags = mapped, .requiredFlags = coherent, .preferredFlags = cached};
    default: return {.requiredFlags = local};
  }
}

}  // namespace

Memory::~Memory() {
  if (buffer != VK_NULL_HANDLE && !fork_guard.is_forked()) vmaDestroyBuffer(allocator, buffer, allocation);
}

Allocator::Allocator(const Context& context) : context_(context) {
  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = vk().GetInstanceProcAddr,
                                     .vkGetDeviceProcAddr = vk().GetDeviceProcAddr};
  const VmaAllocatorCreateInfo info{.flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
                                    .physicalDevice = context.adapter().handle,
                                    .device = context.device(),
                                    .pVulkanFunctions = &functions,
                                    .instance = vk().instance,
                                    .vulkanApiVersion = VK_API_VERSION_1_3};
  context.check(vmaCreateAllocator(&info, &handle_), "start an allocator");
}

Allocator::~Allocator() {
  if (!fork_guard.is_forked()) vmaDestroyAllocator(handle_);
}

std::shared_ptr<const Memory> Allocator::allocate(std::int64_t bytes, Placement placement,
                                                  VkBufferUsageFlags further_uses) const {
  context_.require_usable();
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = static_cast<VkDeviceSize>(bytes),
                                .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                         VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_DST_BIT | further_uses};
  auto memory = std::make_shared<Memory>();
  VmaAllocationInfo made{};
  const auto attempt = [&](const VmaAllocationCreateInfo& request) {
    return vmaCreateBufferWithAlignment(handle_, &info, &request, alignment, &memory->buffer, &memory->allocation,
                                        &made);
  };
  VkResult result = attempt(request_for(placement));
  // An integrated GPU calls only a small part of the memory its own, and works as well in the rest.
  if (result != VK_SUCCESS && placement == Placement::unified) result = attempt({.preferredFlags = local});
  if (result != VK_SUCCESS) context_.check(result, str("allocate ", bytes, " bytes"));

  const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                        .buffer = memory->buffer};
  memory->allocator = handle_;
  memory->size = bytes;
  memory->address = vk().GetBufferDeviceAddress(context_.device(), &which);
  memory->mapped = static_cast<std::byte*>(made.pMappedData);
  return memory;
}

}  // namespace tegula::backend::vulkan
