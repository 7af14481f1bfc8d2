// wgpu-native's C interface, with owners for its objects.
#pragma once

#include <wgpu.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "device/fork_guard.h"

namespace tegula::backend::webgpu {

inline constinit ForkGuard fork_guard("WebGPU");

struct Release {
  void operator()(WGPUAdapter object) const { wgpuAdapterRelease(object); }
  void operator()(WGPUBindGroup object) const { wgpuBindGroupRelease(object); }
  void operator()(WGPUBindGroupLayout object) const { wgpuBindGroupLayoutRelease(object); }
  void operator()(WGPUBuffer object) const { wgpuBufferRelease(object); }
  void operator()(WGPUCommandBuffer object) const { wgpuCommandBufferRelease(object); }
  void operator()(WGPUCommandEncoder object) const { wgpuCommandEncoderRelease(object); }
  void operator()(WGPUComputePassEncoder object) const { wgpuComputePassEncoderRelease(object); }
  void operator()(WGPUComputePipeline object) const { wgpuComputePipelineRelease(object); }
  void operator()(WGPUDevice object) const { wgpuDeviceRelease(object); }
  void operator()(WGPUInstance object) const { wgpuInstanceRelease(object); }
  void operator()(WGPUPipelineLayout object) const { wgpuPipelineLayoutRelease(object); }
  void operator()(WGPUQuerySet object) const { wgpuQuerySetRelease(object); }
  void operator()(WGPUQueue object) const { wgpuQueueRelease(object); }
  void operator()(WGPUShaderModule object) const { wgpuShaderModuleRelease(object); }
};

struct ReleaseUnlessForked {
  template <class Handle>
  void operator()(Handle object) const {
    if (!fork_guard.is_forked()) Release()(object);
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, ReleaseUnlessForked>;

inline WGPUStringView to_wgpu(std::string_view text) { return {text.data(), text.size()}; }

inline std::string_view from_wgpu(WGPUStringView text) {
  if (text.data == nullptr) return {};
  return text.length == WGPU_STRLEN ? std::string_view(text.data) : std::string_view(text.data, text.length);
}

inline WGPUFeatureName native_feature(WGPUNativeFeature feature) { return static_cast<WGPUFeatureName>(feature); }

}  // namespace tegula::backend::webgpu
