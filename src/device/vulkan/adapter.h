// A physical device, and what its driver offers.
#pragma once

#include <set>
#include <span>
#include <string>

#include "device/vulkan/api.h"

namespace tegula::backend::vulkan {

/// The features that kernels use if they are there.
struct Features {
  bool float64 = false;
  bool float16 = false;
  bool aliased_shared_memory = false;  ///< With accesses of 8 and 16 bits.
  bool int64_atomics = false;          ///< In global and in shared memory,
  bool float32_atomics = false;        ///< and so are these additions.
  bool matrices = false;
  bool bfloat16_matrices = false;
  bool statistics = false;
};

/// Vulkan's own structures for the features, linked together.
struct FeatureChain {
  FeatureChain() = default;
  FeatureChain(const FeatureChain&) = delete;
  FeatureChain& operator=(const FeatureChain&) = delete;

  /// Adds those of the extensions that `wanted` needs, and gives the names of these.
  std::vector<const char*> extend(const Features& wanted);
  /// Turns on what every kernel needs, and `wanted`.
  void enable(const Features& wanted);

  VkPhysicalDeviceVulkan13Features v13{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .pNext = &v13};
  VkPhysicalDeviceVulkan11Features v11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &v12};
  VkPhysicalDeviceFeatures2 head{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &v11};
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR layout{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR};
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomics{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR};
};

struct Adapter {
  explicit Adapter(VkPhysicalDevice handle);

  bool is_software() const { return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU; }
  /// The host's memory is the device's.
  bool is_unified() const { return is_software() || properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU; }

  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties{};
  /// The first thing that it needs and lacks. If there is one, the members below mean nothing.
  std::string lack;

  VkPhysicalDeviceVulkan11Properties v11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties v13{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  Features features;
  int compute_units = 0;  ///< 0 if the driver does not tell.
  std::uint32_t queue_family = 0;
  std::uint32_t timestamp_bits = 0;

 private:
  void read_properties(const std::set<std::string>& extensions);
  void read_features(const std::set<std::string>& extensions);
};

/// The best first: hardware before software, and those that can be used before the rest.
std::span<const Adapter> adapters();

}  // namespace tegula::backend::vulkan
