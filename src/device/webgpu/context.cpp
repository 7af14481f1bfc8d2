#include "device/webgpu/context.h"

#include <optional>
#include <utility>
#include <vector>

#include "core/text.h"

namespace tegula::backend::webgpu {
namespace {

struct Failure {
  ErrorCode code;
  std::string message;
};

// wgpu-native reports an error on the thread that caused it, before the call returns. Error scopes would not do: all
// threads share one stack of them.
thread_local std::optional<Failure> failure;

void note_error(const WGPUDevice* /*device*/, WGPUErrorType type, WGPUStringView message, void* lost, void*) {
  // Until it is next polled, wgpu-native tells of a loss only in the text of each call's error.
  if (from_wgpu(message).find("device is lost") != std::string_view::npos)
    *static_cast<std::atomic<bool>*>(lost) = true;
  if (failure) return;
  failure = {type == WGPUErrorType_OutOfMemory ? ErrorCode::out_of_memory : ErrorCode::internal,
             std::string(from_wgpu(message))};
}

void note_loss(const WGPUDevice* /*device*/, WGPUDeviceLostReason /*reason*/, WGPUStringView /*message*/, void* lost,
               void*) {
  *static_cast<std::atomic<bool>*>(lost) = true;
}

struct Request {
  Owned<WGPUDevice> device;
  std::string refusal;
};

void note_answer(WGPURequestDeviceStatus /*status*/, WGPUDevice device, WGPUStringView message, void* request, void*) {
  *static_cast<Request*>(request) = {Owned<WGPUDevice>(device), std::string(from_wgpu(message))};
}

std::vector<WGPUFeatureName> wanted_features(WGPUAdapter adapter, bool baseline) {
  // Timestamps change nothing that a kernel can see.
  std::vector<WGPUFeatureName> features{WGPUFeatureName_TimestampQuery};
  if (!baseline) {
    features.insert(features.end(),
                    {native_feature(WGPUNativeFeature_Subgroup), native_feature(WGPUNativeFeature_ShaderInt64),
                     native_feature(WGPUNativeFeature_ShaderF64)});
  }
  std::erase_if(features, [&](WGPUFeatureName feature) { return wgpuAdapterHasFeature(adapter, feature) == 0; });
  return features;
}

}  // namespace

Context::Context(std::string name, const Adapter& adapter, bool baseline) : name_(std::move(name)) {
  const std::vector<WGPUFeatureName> features = wanted_features(adapter.handle.get(), baseline);
  WGPULimits highest{};
  wgpuAdapterGetLimits(adapter.handle.get(), &highest);
  const WGPUDeviceDescriptor descriptor{
      .requiredFeatureCount = features.size(),
      .requiredFeatures = features.data(),
      .requiredLimits = baseline ? nullptr : &highest,
      .deviceLostCallbackInfo = {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = note_loss, .userdata1 = &lost_},
      .uncapturedErrorCallbackInfo = {.callback = note_error, .userdata1 = &lost_}};

  Request request;  // Answered before the call returns.
  wgpuAdapterRequestDevice(adapter.handle.get(), &descriptor,
                           {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = note_answer, .userdata1 = &request});
  if (!request.device) fail(ErrorCode::unavailable, "cannot open ", adapter.name, ": ", request.refusal);
  device_ = std::move(request.device);
  wgpuDeviceGetLimits(device(), &limits_);
}

void Context::check(std::string_view action) const {
  const std::optional<Failure> found = std::exchange(failure, std::nullopt);
  if (lost_) {
    fail(ErrorCode::device_lost, name_, ": cannot ", action,
         ": the device was lost, with its tensors; ask for it by name to get a new one");
  }
  if (!found) return;
  fail(found->code, name_, ": cannot ", action, ": ",
       found->code == ErrorCode::out_of_memory ? "out of memory" : found->message);
}

Owned<WGPUBuffer> Context::create_buffer(std::int64_t bytes, WGPUBufferUsage usage) const {
  const WGPUBufferDescriptor descriptor{.usage = usage, .size = static_cast<std::uint64_t>(bytes)};
  Owned<WGPUBuffer> buffer(wgpuDeviceCreateBuffer(device(), &descriptor));
  check(str("allocate ", bytes, " bytes"));
  return buffer;
}

Pipeline Context::create_pipeline(std::string_view wgsl, std::span<const WGPUBufferBindingType> storage,
                                  bool has_report) const {
  std::vector<WGPUBindGroupLayoutEntry> entries;
  for (std::uint32_t i = 0; i <= storage.size(); ++i) {
    entries.push_back({.binding = i,
                       .visibility = WGPUShaderStage_Compute,
                       .buffer = {.type = i == 0 ? WGPUBufferBindingType_Uniform : storage[i - 1]}});
  }
  if (has_report) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .visibility = WGPUShaderStage_Compute,
                       .buffer = {.type = WGPUBufferBindingType_Storage, .hasDynamicOffset = 1}});
  }
  const WGPUBindGroupLayoutDescriptor group{.entryCount = entries.size(), .entries = entries.data()};
  Pipeline pipeline{.layout = Owned<WGPUBindGroupLayout>(wgpuDeviceCreateBindGroupLayout(device(), &group))};
  WGPUBindGroupLayout only_group = pipeline.layout.get();
  const WGPUPipelineLayoutDescriptor groups{.bindGroupLayoutCount = 1, .bindGroupLayouts = &only_group};
  const Owned<WGPUPipelineLayout> layout(wgpuDeviceCreatePipelineLayout(device(), &groups));

  const WGPUShaderSourceWGSL source{.chain = {.sType = WGPUSType_ShaderSourceWGSL}, .code = to_wgpu(wgsl)};
  const WGPUShaderModuleDescriptor shader{.nextInChain = &source.chain};
  const Owned<WGPUShaderModule> module(wgpuDeviceCreateShaderModule(device(), &shader));
  check("compile a kernel");

  const WGPUComputePipelineDescriptor descriptor{.layout = layout.get(),
                                                 .compute = {.module = module.get(), .entryPoint = to_wgpu("main")}};
  pipeline.handle.reset(wgpuDeviceCreateComputePipeline(device(), &descriptor));
  check("compile a kernel");
  return pipeline;
}

Owned<WGPUBindGroup> Context::create_group(const Pipeline& pipeline, std::span<const BufferRange> bindings) const {
  std::vector<WGPUBindGroupEntry> entries;
  entries.reserve(bindings.size());
  for (const BufferRange& range : bindings) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .buffer = range.buffer,
                       .offset = static_cast<std::uint64_t>(range.offset),
                       .size = static_cast<std::uint64_t>(range.size)});
  }
  const WGPUBindGroupDescriptor descriptor{
      .layout = pipeline.layout.get(), .entryCount = entries.size(), .entries = entries.data()};
  Owned<WGPUBindGroup> group(wgpuDeviceCreateBindGroup(device(), &descriptor));
  check("bind a kernel's arguments");
  return group;
}

}  // namespace tegula::backend::webgpu
