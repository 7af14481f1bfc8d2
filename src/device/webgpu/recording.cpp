#include "device/webgpu/recording.h"

#include <algorithm>
#include <utility>

#include "codegen/wgsl/wgsl.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::backend::webgpu {
namespace {

/// A step's results alternate between a few buffers of the pool.
constexpr std::size_t groups_kept = 8;

const WebGpuExecutable& kernel_of(const Launch& launch) { return static_cast<const WebGpuExecutable&>(*launch.kernel); }

}  // namespace

void WebGpuRecording::replay(std::span<const Launch> launches) {
  fork_guard.require_unforked();
  const std::scoped_lock lock(mutex_);
  if (launches.size() != steps_.size()) lay_out(launches);

  std::vector<Dispatch> dispatches;
  dispatches.reserve(launches.size());
  for (std::size_t i = 0; i < launches.size(); ++i) {
    if (is_empty(launches[i].grid)) continue;
    const WebGpuExecutable& kernel = kernel_of(launches[i]);
    Step& step = steps_[i];
    WGPUBindGroup group = prepare(launches[i], step);
    for (const auto& [first, end, seconds] : step.parts) {
      const auto header = codegen::WgslLaunch::fold(launches[i].grid, first, end, kernel.first_check);
      // The parts of a launch take turns with its uniforms.
      if (first > 0) flush(dispatches);
      std::int64_t offset = step.uniforms.offset;
      arguments_.put(offset, header);
      dispatches.push_back({.pipeline = kernel.pipeline.handle.get(),
                            .group = group,
                            .x = header.row_blocks,
                            .y = header.rows(),
                            .report = kernel.first_check != 0 ? std::optional(launches[i].report) : std::nullopt,
                            .seconds = seconds});
    }
  }
  flush(dispatches);
}

void WebGpuRecording::flush(std::vector<Dispatch>& dispatches) {
  // The queue keeps its order, so a replay that is still running sees the old values.
  for (const Uniforms::Range& range : arguments_.stale())
    device_->queue().write(uniforms_.get(), range.begin, arguments_.bytes(range));
  arguments_.mark_sent();
  device_->queue().dispatch(dispatches);
  dispatches.clear();
}

void WebGpuRecording::lay_out(std::span<const Launch> launches) {
  std::vector<Step> steps;
  steps.reserve(launches.size());
  std::int64_t total = 0;
  for (const Launch& launch : launches) {
    const std::int64_t bytes = kernel_of(launch).argument_bytes<codegen::WgslLaunch>();
    steps.push_back({.uniforms = {.offset = total, .size = round_up(bytes, 16)}});
    total += round_up(bytes, device_->context().limits().minUniformBufferOffsetAlignment);
  }
  uniforms_ = device_->context().create_buffer(total, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst);
  for (Step& step : steps) step.uniforms.buffer = uniforms_.get();
  steps_ = std::move(steps);
  arguments_.reset(total);
}

WGPUBindGroup WebGpuRecording::prepare(const Launch& launch, Step& step) {
  const WebGpuExecutable& kernel = kernel_of(launch);
  const std::string& device = device_->identity().name;
  kernel.require_arguments(launch, device);

  if (step.parts.empty() || step.scalars != launch.scalars) {
    step.parts = kernel.workload.divide(launch.grid, launch.scalars, device);
    step.scalars = launch.scalars;
  }
  std::int64_t offset = step.uniforms.offset + std::int64_t{sizeof(codegen::WgslLaunch)};
  placements_.clear();
  for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
    placements_.push_back(place(launch.buffers[i], kernel.buffers[i]));
    arguments_.put(offset, launch.buffers[i].origin - placements_.back().start);
  }
  for (const std::uint64_t scalar : launch.scalars) arguments_.put(offset, scalar);
  return find_group(kernel, step);
}

// Windows start where the buffer does if they can, and are as long as they can be, so that a bind group still serves
// when an argument moves or grows within its buffer.
WebGpuRecording::Placement WebGpuRecording::place(const Binding& binding, const ir::BufferParameter& parameter) const {
  if (binding.begin >= binding.end) return {};
  const WebGpuBuffer& buffer = device_->own(binding.buffer.get(), binding.begin, binding.end);
  const std::int64_t reach = parameter.bindings * codegen::wgsl_window_bytes(device_->identity().target);
  const std::int64_t start = binding.end <= reach ? 0 : binding.begin - binding.begin % codegen::wgsl_window_alignment;
  require(binding.end - start <= reach, device_->identity().name, ": an argument of ", binding.end - binding.begin,
          " bytes does not fit in ", parameter.bindings, " bindings");
  return {&buffer, buffer.serial(), start};
}

WGPUBindGroup WebGpuRecording::find_group(const WebGpuExecutable& kernel, Step& step) const {
  std::vector<Group>& groups = step.groups;
  auto found = std::ranges::find(groups, placements_, &Group::placements);
  if (found == groups.end()) {
    if (groups.size() == groups_kept) groups.pop_back();
    found = groups.insert(groups.end(), {placements_, create_group(kernel, step)});
  }
  std::rotate(groups.begin(), found, std::next(found));
  return groups.front().handle.get();
}

Owned<WGPUBindGroup> WebGpuRecording::create_group(const WebGpuExecutable& kernel, const Step& step) const {
  const std::int64_t window_bytes = codegen::wgsl_window_bytes(device_->identity().target);
  std::vector<BufferRange> ranges{step.uniforms};
  for (std::size_t i = 0; i < placements_.size(); ++i) {
    const auto [buffer, serial, start] = placements_[i];
    const bool writable = kernel.buffers[i].writable;
    for (std::size_t j = 0; j < i; ++j) {
      require(serial == 0 || serial != placements_[j].serial || writable == kernel.buffers[j].writable,
              device_->identity().name, ": arguments ", j, " and ", i,
              " share an allocation, but only one of them is writable");
    }
    for (int window = 0; window < kernel.buffers[i].bindings; ++window) {
      const std::int64_t offset = start + window * window_bytes;
      const std::int64_t size = buffer == nullptr ? 0 : std::min(buffer->size() - offset, window_bytes);
      ranges.push_back(size > 0 ? BufferRange{buffer->handle(), offset, size} : device_->placeholder(writable));
    }
  }
  if (kernel.first_check != 0) ranges.push_back(device_->queue().first_report());
  return device_->context().create_group(kernel.pipeline, ranges);
}

}  // namespace tegula::backend::webgpu
