// An open Vulkan device: its errors, its objects' owners, and its pipelines.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "codegen/spirv/spirv.h"
#include "device/disk_cache.h"
#include "device/vulkan/adapter.h"

namespace tegula::backend::vulkan {

template <class Handle>
struct Destroy {
  VkDevice device = VK_NULL_HANDLE;
  void (*function)(VkDevice, Handle, const VkAllocationCallbacks*) = nullptr;

  void operator()(Handle object) const {
    if (!fork_guard.is_forked()) function(device, object, nullptr);
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle>>;

/// Threads may share it.
class Context {
 public:
  Context(std::string name, const Adapter& adapter, const Features& features,
          const std::optional<std::string>& cache_folder);

  const std::string& name() const { return name_; }
  const Adapter& adapter() const { return adapter_; }
  const Features& features() const { return features_; }
  VkDevice device() const { return device_.get(); }
  /// The size that subgroups are held to, or 1 if they cannot be.
  int lanes() const { return lanes_; }
  /// Every kernel has the same.
  VkDescriptorSetLayout set_layout() const { return set_layout_.get(); }
  VkPipelineLayout layout() const { return layout_.get(); }

  /// Throws the error of a call that failed to do `action`.
  void check(VkResult result, std::string_view action) const;
  bool is_lost() const { return lost_; }
  /// Throws if the device is lost, or is the parent process's.
  void require_usable() const;

  template <class Info, class Handle>
  Owned<Handle> create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                       void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
                       const std::type_identity_t<Info>& info) const {
    Handle object = VK_NULL_HANDLE;
    check(make(device(), &info, nullptr, &object), "create an object");
    return {object, {device(), destroy}};
  }

  Owned<VkPipeline> create_pipeline(const codegen::SpirvKernel& kernel, std::string_view kernel_name) const;

 private:
  struct Close {
    void operator()(VkDevice device) const;
  };

  void print_statistics(VkPipeline pipeline, std::string_view kernel_name) const;

  std::string name_;
  const Adapter& adapter_;
  Features features_;
  int lanes_;
  mutable std::atomic<bool> lost_ = false;
  mutable DiskCache disk_cache_;
  std::unique_ptr<std::remove_pointer_t<VkDevice>, Close> device_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
};

}  // namespace tegula::backend::vulkan
