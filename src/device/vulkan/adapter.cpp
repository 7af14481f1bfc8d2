#include "device/vulkan/adapter.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "core/text.h"
#include "device/vulkan_devices.h"

namespace tegula::backend {
namespace vulkan {
namespace {

void link(auto& head, auto& structure) { structure.pNext = std::exchange(head.pNext, &structure); }

/// What every kernel needs, with its name.
std::array<std::pair<VkBool32*, const char*>, 10> essentials(FeatureChain& chain) {
  return {{{&chain.head.features.shaderInt64, "64-bit integers"},
           {&chain.head.features.shaderInt16, "16-bit integers"},
           {&chain.v12.shaderInt8, "8-bit integers"},
           {&chain.v11.storageBuffer16BitAccess, "16-bit storage"},
           {&chain.v12.storageBuffer8BitAccess, "8-bit storage"},
           {&chain.v12.bufferDeviceAddress, "buffer device addresses"},
           {&chain.v12.vulkanMemoryModel, "the Vulkan memory model"},
           {&chain.v12.timelineSemaphore, "timeline semaphores"},
           {&chain.v13.subgroupSizeControl, "control of the subgroup size"},
           {&chain.v13.computeFullSubgroups, "full subgroups"}}};
}

auto rank(const Adapter& adapter) {
  // Old software drivers are faulty.
  const std::int64_t age = adapter.is_software() ? -std::int64_t{adapter.properties.driverVersion} : 0;
  return std::tuple(adapter.is_software(), !adapter.lack.empty(),
                    adapter.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, age);
}

std::vector<Adapter> find_adapters() {
  const Api& api = vk();
  fork_guard.require_unforked();
  std::vector<Adapter> found;
  for (VkPhysicalDevice handle : enumerate(VkPhysicalDevice{}, api.EnumeratePhysicalDevices, api.instance)) {
    found.emplace_back(handle);
  }
  std::ranges::stable_sort(found, {}, rank);
  return found;
}

}  // namespace

std::vector<const char*> FeatureChain::extend(const Features& wanted) {
  std::vector<const char*> names;
  const auto add = [&](bool is_wanted, const char* name, auto& structure) {
    if (!is_wanted) return;
    names.push_back(name);
    link(head, structure);
  };
  add(wanted.aliased_shared_memory, VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME, layout);
  add(wanted.float32_atomics, VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, atomics);
  add(wanted.matrices, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, matrices);
  add(wanted.bfloat16_matrices, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, bfloat16);
  add(wanted.statistics, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME, statistics);
  return names;
}

void FeatureChain::enable(const Features& wanted) {
  for (const auto& [feature, name] : essentials(*this)) *feature = VK_TRUE;
  head.features.shaderFloat64 = wanted.float64;
  v12.shaderFloat16 = wanted.float16;
  v12.shaderBufferInt64Atomics = v12.shaderSharedInt64Atomics = wanted.int64_atomics;
  // These count only if their extension has been added.
  layout.workgroupMemoryExplicitLayout = VK_TRUE;
  layout.workgroupMemoryExplicitLayout8BitAccess = layout.workgroupMemoryExplicitLayout16BitAccess = VK_TRUE;
  atomics.shaderBufferFloat32AtomicAdd = atomics.shaderSharedFloat32AtomicAdd = VK_TRUE;
  matrices.cooperativeMatrix = VK_TRUE;
  bfloat16.shaderBFloat16Type = bfloat16.shaderBFloat16CooperativeMatrix = VK_TRUE;
  statistics.pipelineExecutableInfo = VK_TRUE;
}

Adapter::Adapter(VkPhysicalDevice handle) : handle(handle) {
  vk().GetPhysicalDeviceProperties(handle, &properties);
  if (properties.apiVersion < VK_API_VERSION_1_3) {
    lack = "Vulkan 1.3";
    return;
  }
  std::set<std::string> extensions;
  for (const auto& extension :
       enumerate(VkExtensionProperties{}, vk().EnumerateDeviceExtensionProperties, handle, nullptr)) {
    extensions.insert(extension.extensionName);
  }
  read_properties(extensions);
  read_features(extensions);

  const auto families = enumerate(VkQueueFamilyProperties{}, vk().GetPhysicalDeviceQueueFamilyProperties, handle);
  const auto family =
      std::ranges::find_if(families, [](const auto& one) { return (one.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; });
  if (family == families.end()) {
    lack = "a compute queue";
    return;
  }
  queue_family = static_cast<std::uint32_t>(family - families.begin());
  timestamp_bits = family->timestampValidBits;
}

void Adapter::read_properties(const std::set<std::string>& extensions) {
  VkPhysicalDeviceProperties2 head{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  link(head, v11);
  link(head, v12);
  link(head, v13);
  if (extensions.contains(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) link(head, nvidia);
  if (extensions.contains(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) link(head, amd);
  vk().GetPhysicalDeviceProperties2(handle, &head);
  v11.pNext = v12.pNext = v13.pNext = nullptr;
  compute_units = static_cast<int>(std::max(nvidia.shaderSMCount, amd.activeComputeUnitCount));
}

void Adapter::read_features(const std::set<std::string>& extensions) {
  FeatureChain chain;
  chain.extend({.aliased_shared_memory = extensions.contains(VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME),
                .float32_atomics = extensions.contains(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME),
                .matrices = extensions.contains(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME),
                .bfloat16_matrices = extensions.contains(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME),
                .statistics = extensions.contains(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME)});
  vk().GetPhysicalDeviceFeatures2(handle, &chain.head);
  for (const auto& [feature, name] : essentials(chain)) {
    if (!*feature && lack.empty()) lack = name;
  }
  if (!v12.shaderSignedZeroInfNanPreserveFloat32) lack = "infinities and NaNs in float32";

  const bool aliases = chain.layout.workgroupMemoryExplicitLayout &&
                       chain.layout.workgroupMemoryExplicitLayout8BitAccess &&
                       chain.layout.workgroupMemoryExplicitLayout16BitAccess;
  const bool matrices = aliases && chain.matrices.cooperativeMatrix && chain.v12.shaderFloat16;
  features = {.float64 = chain.head.features.shaderFloat64 && v12.shaderSignedZeroInfNanPreserveFloat64,
              .float16 = chain.v12.shaderFloat16 == VK_TRUE,
              .aliased_shared_memory = aliases,
              .int64_atomics = aliases && chain.v12.shaderBufferInt64Atomics && chain.v12.shaderSharedInt64Atomics,
              .float32_atomics =
                  aliases && chain.atomics.shaderBufferFloat32AtomicAdd && chain.atomics.shaderSharedFloat32AtomicAdd,
              .matrices = matrices,
              .bfloat16_matrices =
                  matrices && chain.bfloat16.shaderBFloat16Type && chain.bfloat16.shaderBFloat16CooperativeMatrix,
              .statistics = chain.statistics.pipelineExecutableInfo == VK_TRUE};
}

std::span<const Adapter> adapters() {
  // Never destroyed, like the devices that point here.
  static const auto* const all = new std::vector<Adapter>(find_adapters());
  return *all;
}

}  // namespace vulkan

int count_vulkan_devices() {
  const auto count = static_cast<int>(vulkan::adapters().size());
  if (count == 0) fail(ErrorCode::unavailable, "the drivers show no device; install the GPU's Vulkan driver");
  return count;
}

int count_vulkan_gpus() {
  return count_vulkan_devices() -
         static_cast<int>(std::ranges::count_if(vulkan::adapters(), &vulkan::Adapter::is_software));
}

}  // namespace tegula::backend
