// Turns launches into dispatches, and keeps what the next replay can use again.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "device/webgpu/device.h"

namespace tegula::backend::webgpu {

/// A command buffer serves once, so each replay encodes anew. It keeps the bind groups, and one uniform buffer of which
/// it rewrites only what has changed.
class WebGpuRecording final : public Recording {
 public:
  explicit WebGpuRecording(std::shared_ptr<WebGpuDevice> device) : device_(std::move(device)) {}

  void replay(std::span<const Launch> launches) override;

 private:
  /// Where the windows of an argument start. An empty argument has none, and serial 0.
  struct Placement {
    const WebGpuBuffer* buffer = nullptr;  ///< Valid only during a replay.
    std::uint64_t serial = 0;
    std::int64_t start = 0;

    bool operator==(const Placement& other) const { return serial == other.serial && start == other.start; }
  };
  struct Group {
    std::vector<Placement> placements;
    Owned<WGPUBindGroup> handle;
  };
  struct Step {
    BufferRange uniforms;
    std::vector<Group> groups;  ///< The most recently used first.
    std::vector<codegen::Workload::Part> parts;
    std::vector<std::uint64_t> scalars;  ///< Those that `parts` is for.
  };

  void lay_out(std::span<const Launch> launches);
  /// Sets the uniforms that follow the header, and gives the bind group.
  WGPUBindGroup prepare(const Launch& launch, Step& step);
  /// Submits `dispatches`, and leaves none.
  void flush(std::vector<Dispatch>& dispatches);
  Placement place(const Binding& binding, const ir::BufferParameter& parameter) const;
  WGPUBindGroup find_group(const WebGpuExecutable& kernel, Step& step) const;
  Owned<WGPUBindGroup> create_group(const WebGpuExecutable& kernel, const Step& step) const;

  std::shared_ptr<WebGpuDevice> device_;
  std::mutex mutex_;
  std::vector<Step> steps_;
  Owned<WGPUBuffer> uniforms_;
  Uniforms arguments_{INT64_MAX};      // Each write is expensive, so there is just one.
  std::vector<Placement> placements_;  // Of the launch being prepared.
};

}  // namespace tegula::backend::webgpu
