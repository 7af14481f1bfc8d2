// An open WebGPU device, whose errors become exceptions.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "device/webgpu/adapters.h"
#include "device/webgpu/api.h"

namespace tegula::backend::webgpu {

/// A compute shader. Its one group binds a uniform buffer and then storage buffers.
struct Pipeline {
  Owned<WGPUBindGroupLayout> layout;
  Owned<WGPUComputePipeline> handle;
};

struct BufferRange {
  WGPUBuffer buffer = nullptr;
  std::int64_t offset = 0;
  std::int64_t size = 0;
};

/// Threads may share it.
class Context {
 public:
  /// Takes all that the adapter offers or, with `baseline`, what a browser gives by default.
  Context(std::string name, const Adapter& adapter, bool baseline);

  const std::string& name() const { return name_; }
  WGPUDevice device() const { return device_.get(); }
  const WGPULimits& limits() const { return limits_; }
  bool is_lost() const { return lost_; }
  bool has(WGPUFeatureName feature) const { return wgpuDeviceHasFeature(device(), feature) != 0; }

  /// Throws if a call on this thread has failed since the last check, or if the device is lost. wgpu-native aborts when
  /// it is asked to submit or map an invalid object, so every call that can fail is followed by this.
  void check(std::string_view action) const;

  Owned<WGPUBuffer> create_buffer(std::int64_t bytes, WGPUBufferUsage usage) const;
  /// `storage` has the type of each binding after the first. If it `has_report`, one more follows, at a dynamic offset.
  Pipeline create_pipeline(std::string_view wgsl, std::span<const WGPUBufferBindingType> storage,
                           bool has_report = false) const;
  Owned<WGPUBindGroup> create_group(const Pipeline& pipeline, std::span<const BufferRange> bindings) const;

 private:
  std::string name_;
  std::atomic<bool> lost_ = false;
  Owned<WGPUDevice> device_;
  WGPULimits limits_{};
};

}  // namespace tegula::backend::webgpu
