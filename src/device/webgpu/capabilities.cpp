#include "device/webgpu/capabilities.h"

#include <algorithm>
#include <array>
#include <bit>

#include "codegen/wgsl/wgsl.h"
#include "core/hardware.h"
#include "core/text.h"

namespace tegula::backend::webgpu {
namespace {

/// Runs one workgroup of a shader that reads `input` and combines its findings in `output`, which starts as 0.
std::uint32_t probe(const Context& context, Queue& queue, std::string_view main, std::uint32_t input) {
  constexpr std::string_view bindings = R"(
    @group(0) @binding(0) var<uniform> input: u32;
    @group(0) @binding(1) var<storage, read_write> output: atomic<u32>;)";
  const Pipeline pipeline = context.create_pipeline(str(bindings, main), std::array{WGPUBufferBindingType_Storage});
  const Owned<WGPUBuffer> in = context.create_buffer(16, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst);
  const Owned<WGPUBuffer> out = context.create_buffer(16, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc);
  const Owned<WGPUBindGroup> group =
      context.create_group(pipeline, std::array{BufferRange{in.get(), 0, 16}, BufferRange{out.get(), 0, 16}});

  std::uint32_t output = 0;
  queue.write(in.get(), 0, std::as_bytes(std::span(&input, 1)));
  queue.dispatch(std::array{Dispatch{pipeline.handle.get(), group.get()}});
  queue.read(out.get(), 0, std::as_writable_bytes(std::span(&output, 1)));
  return output;
}

/// Old versions of lavapipe leave every loop after 65,535 iterations, and say nothing.
bool finishes_long_loops(const Context& context, Queue& queue) {
  constexpr std::uint32_t iterations = 70'000;
  constexpr std::string_view main = R"(
    @compute @workgroup_size(1) fn main() {
      for (var i = 0u; i < input; i++) { atomicAdd(&output, 1u); }
    })";
  return probe(context, queue, main, iterations) == iterations;
}

/// A probe speaks for every shader only where subgroups never shrink below what it finds: NVIDIA's and Apple's have 32
/// lanes, AMD's 32 or 64, and a software driver's are as wide as the host's vectors. Intel's vary with the shader.
int count_lanes(const Adapter& adapter, const Context& context, Queue& queue) {
  constexpr std::array<std::uint32_t, 3> nvidia_amd_apple{0x10de, 0x1002, 0x106b};
  const bool steady = adapter.is_software() || std::ranges::count(nvidia_amd_apple, adapter.vendor) > 0;
  if (!steady || !context.has(native_feature(WGPUNativeFeature_Subgroup))) return 1;

  constexpr std::uint32_t most = 32;
  constexpr std::string_view main = R"(
    @compute @workgroup_size(256)
    fn main(@builtin(local_invocation_index) thread: u32, @builtin(subgroup_size) size: u32) {
      var failed = size;
      for (var distance = 1u; distance < min(size, input); distance *= 2u) {
        failed |= select(distance, 0u, subgroupShuffleXor(thread, distance) == (thread ^ distance));
      }
      atomicOr(&output, failed);
    })";
  return 1 << std::countr_zero(probe(context, queue, main, most) | most);
}

}  // namespace

Target find_target(const Adapter& adapter, const Context& context, Queue& queue) {
  if (adapter.is_software() && !finishes_long_loops(context, queue)) {
    fail(ErrorCode::unavailable, adapter.name, " of ", adapter.driver,
         " cuts long loops short; install a newer Mesa, or name one in VK_DRIVER_FILES");
  }
  const WGPULimits& limits = context.limits();
  const auto whole_windows = [](std::uint64_t bytes, std::int64_t most) {
    constexpr std::int64_t alignment = codegen::wgsl_window_alignment;
    return static_cast<std::int64_t>(std::min<std::uint64_t>(bytes, most)) / alignment * alignment;
  };
  const bool has_int64 = context.has(native_feature(WGPUNativeFeature_ShaderInt64));
  Target target = codegen::browser_target();
  // WebGPU does not say, so this is a guess by kind.
  target.compute_units = adapter.type == WGPUAdapterType_DiscreteGPU ? 128 : 16;
  target.rates = typical_gpu_rates(target.compute_units);
  target.max_threads =
      static_cast<int>(std::min(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX));
  target.block_threads = std::min(target.block_threads, target.max_threads);
  target.lanes = count_lanes(adapter, context, queue);
  target.local_bytes = limits.maxComputeWorkgroupStorageSize;
  target.has_int64 = has_int64;
  // The bits of a float64 can only be had as an integer of its width.
  target.has_float64 = has_int64 && context.has(native_feature(WGPUNativeFeature_ShaderF64));
  // One is kept for the report of checks.
  target.max_bindings = static_cast<int>(std::min<std::uint32_t>(limits.maxStorageBuffersPerShaderStage - 1, 64));
  target.max_binding_bytes =
      whole_windows(limits.maxStorageBufferBindingSize, INT32_MAX) - codegen::wgsl_window_alignment;
  target.max_buffer_bytes = whole_windows(limits.maxBufferSize, codegen::wgsl_max_buffer_bytes);
  if (adapter.is_software()) describe_as_software(target);
  return target;
}

}  // namespace tegula::backend::webgpu
