// Vulkan's functions, from a loader that is opened at run time.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <vector>

#include "device/fork_guard.h"

namespace tegula::backend::vulkan {

// clang-format off
#define TEGULA_VULKAN_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(BeginCommandBuffer) X(CmdBindDescriptorSets) \
  X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch) X(CmdFillBuffer) X(CmdPipelineBarrier) X(CmdPushConstants) \
  X(CmdResetQueryPool) X(CmdUpdateBuffer) X(CmdWriteTimestamp) X(CreateCommandPool) X(CreateComputePipelines) \
  X(CreateDescriptorPool) X(CreateDescriptorSetLayout) X(CreateDevice) X(CreatePipelineCache) X(CreatePipelineLayout) \
  X(CreateQueryPool) X(CreateSemaphore) X(CreateShaderModule) X(DestroyCommandPool) X(DestroyDescriptorPool) \
  X(DestroyDescriptorSetLayout) X(DestroyDevice) X(DestroyPipeline) X(DestroyPipelineCache) X(DestroyPipelineLayout) \
  X(DestroyQueryPool) X(DestroySemaphore) X(DestroyShaderModule) X(EndCommandBuffer) \
  X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) X(GetBufferDeviceAddress) X(GetDeviceProcAddr) \
  X(GetDeviceQueue) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR) X(GetPhysicalDeviceFeatures2) \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties) \
  X(GetPipelineCacheData) X(GetPipelineExecutableStatisticsKHR) X(GetQueryPoolResults) X(GetSemaphoreCounterValue) \
  X(QueueSubmit) X(QueueWaitIdle) X(UpdateDescriptorSets) X(WaitSemaphores)
// clang-format on

struct Api {
  VkInstance instance = VK_NULL_HANDLE;
  PFN_vkGetInstanceProcAddr GetInstanceProcAddr = nullptr;
#define TEGULA_DECLARE(name) PFN_vk##name name = nullptr;
  TEGULA_VULKAN_FUNCTIONS(TEGULA_DECLARE)
#undef TEGULA_DECLARE
};

/// Starts Vulkan when it is first called, or throws `unavailable`.
const Api& vk();

inline constinit ForkGuard fork_guard("Vulkan");

/// The items of a function that is called once for their number, and once for them.
template <class Item, class Function, class... Arguments>
std::vector<Item> enumerate(const Item& blank, Function function, Arguments... arguments) {
  std::uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count, blank);
  if (count > 0) function(arguments..., &count, items.data());
  items.resize(count, blank);
  return items;
}

}  // namespace tegula::backend::vulkan
