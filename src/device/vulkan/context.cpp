#include "device/vulkan/context.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "core/file.h"
#include "core/text.h"

namespace tegula::backend::vulkan {
namespace {

bool can_require_lanes(const Adapter& adapter) {
  return (adapter.v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
}

/// Where a device has a choice, AMD's runs best with 32 of 32 or 64, and Intel's with 16 of 8, 16 or 32.
int choose_lanes(const Adapter& adapter) {
  const std::uint32_t fewest = adapter.v13.minSubgroupSize, most = adapter.v13.maxSubgroupSize;
  const bool shuffles = (adapter.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0;
  if (!shuffles || (fewest < most && !can_require_lanes(adapter))) return 1;
  return static_cast<int>(std::clamp(most > 32 ? 32U : 16U, fewest, most));
}

std::string_view bytes_of(const auto& items) {
  return {reinterpret_cast<const char*>(std::data(items)), std::size(items) * sizeof items[0]};
}

/// Leaves a module in the folder that the environment names, if it names one and that can be written.
void keep_module(std::string_view bytes) {
  const char* folder = std::getenv("TEGULA_VULKAN_MODULES");
  if (folder == nullptr || *folder == '\0') return;
  const std::string path = str(folder, '/', std::hash<std::string_view>()(bytes), ".spv"), draft = draft_name(path);
  if (std::ofstream(draft, std::ios::binary) << bytes << std::flush) std::rename(draft.c_str(), path.c_str());
}

}  // namespace

void Context::Close::operator()(VkDevice device) const {
  if (!fork_guard.is_forked()) vk().DestroyDevice(device, nullptr);
}

Context::Context(std::string name, const Adapter& adapter, const Features& features,
                 const std::optional<std::string>& cache_folder)
    : name_(std::move(name)),
      adapter_(adapter),
      features_(features),
      lanes_(choose_lanes(adapter)),
      disk_cache_(cache_folder) {
  fork_guard.require_unforked();
  if (!adapter.lack.empty()) fail(ErrorCode::unavailable, adapter.properties.deviceName, " lacks ", adapter.lack);
  FeatureChain chain;
  chain.enable(features);
  const std::vector<const char*> extensions = chain.extend(features);
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &chain.head,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  VkDevice opened = VK_NULL_HANDLE;
  if (const VkResult result = vk().CreateDevice(adapter.handle, &info, nullptr, &opened); result != VK_SUCCESS) {
    fail(ErrorCode::unavailable, "the driver of ", adapter.properties.deviceName, " would not open it (VkResult ",
         int{result}, ')');
  }
  device_.reset(opened);

  const VkDescriptorSetLayoutBinding arguments{.descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
                                               .descriptorCount = 1,
                                               .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
  set_layout_ = create(
      vk().CreateDescriptorSetLayout, vk().DestroyDescriptorSetLayout,
      {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1, .pBindings = &arguments});
  VkDescriptorSetLayout set = set_layout();
  const VkPushConstantRange blocks{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(codegen::SpirvBlocks)};
  layout_ = create(vk().CreatePipelineLayout, vk().DestroyPipelineLayout,
                   {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                    .setLayoutCount = 1,
                    .pSetLayouts = &set,
                    .pushConstantRangeCount = 1,
                    .pPushConstantRanges = &blocks});
}

void Context::check(VkResult result, std::string_view action) const {
  if (result >= VK_SUCCESS) return;
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  require_usable();
  if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
      result == VK_ERROR_TOO_MANY_OBJECTS) {
    fail(ErrorCode::out_of_memory, name_, ": there is not enough memory to ", action);
  }
  fail(ErrorCode::internal, name_, ": the driver failed to ", action, " (VkResult ", int{result}, ')');
}

void Context::require_usable() const {
  fork_guard.require_unforked();
  if (lost_) fail(ErrorCode::device_lost, name_, ": the device was lost, with its tensors; open it again by its name");
}

// Each kernel has a pipeline cache of its own, so that processes can share the folder, and old entries leave it.
Owned<VkPipeline> Context::create_pipeline(const codegen::SpirvKernel& kernel, std::string_view kernel_name) const {
  require_usable();
  keep_module(bytes_of(kernel.words));
  const std::string key = str("vulkan ", adapter_.properties.deviceID, ' ', adapter_.properties.driverVersion, ' ',
                              lanes_, ' ', bytes_of(adapter_.properties.pipelineCacheUUID), bytes_of(kernel.words));
  const std::string saved = disk_cache_.load(key).value_or("");
  const auto cache = create(vk().CreatePipelineCache, vk().DestroyPipelineCache,
                            {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                             .initialDataSize = saved.size(),
                             .pInitialData = saved.data()});
  const auto shader = create(vk().CreateShaderModule, vk().DestroyShaderModule,
                             {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                              .codeSize = 4 * kernel.words.size(),
                              .pCode = kernel.words.data()});

  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<std::uint32_t>(lanes_)};
  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .pNext = lanes_ > 1 && can_require_lanes(adapter_) ? &subgroup : nullptr,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .module = shader.get(),
                                             .pName = "main"},
                                   .layout = layout()};
  if (lanes_ > 1 && kernel.threads % lanes_ == 0)
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  if (features_.statistics) info.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  VkPipeline made = VK_NULL_HANDLE;
  check(vk().CreateComputePipelines(device(), cache.get(), 1, &info, nullptr, &made),
        str("compile kernel '", kernel_name, '\''));
  Owned<VkPipeline> pipeline(made, {device(), vk().DestroyPipeline});
  if (features_.statistics) print_statistics(made, kernel_name);

  std::size_t size = 0;
  if (saved.empty()) vk().GetPipelineCacheData(device(), cache.get(), &size, nullptr);
  if (size > sizeof(VkPipelineCacheHeaderVersionOne)) {
    std::string data(size, '\0');
    if (vk().GetPipelineCacheData(device(), cache.get(), &size, data.data()) == VK_SUCCESS)
      disk_cache_.store(key, data.substr(0, size));
  }
  return pipeline;
}

void Context::print_statistics(VkPipeline pipeline, std::string_view kernel_name) const {
  const VkPipelineExecutableInfoKHR which{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                          .pipeline = pipeline};
  const VkPipelineExecutableStatisticKHR blank{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
  std::vector<std::string> figures;
  for (const auto& one : enumerate(blank, vk().GetPipelineExecutableStatisticsKHR, device(), &which)) {
    // NVIDIA's driver leaves the upper word of a count undefined.
    const bool is_count = one.format != VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR;
    if (is_count && one.value.b32 != 0) figures.push_back(str(one.name, ' ', one.value.b32));
  }
  std::fputs(str(name_, ": ", kernel_name, ": ", join(figures, ", "), '\n').c_str(), stderr);
}

}  // namespace tegula::backend::vulkan
