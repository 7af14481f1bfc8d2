#include "device/vulkan/device.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>

#include "core/extent.h"
#include "core/hardware.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "device/exit.h"
#include "device/vulkan/matrices.h"
#include "device/vulkan/recording.h"
#include "device/vulkan_devices.h"

namespace tegula::backend {
namespace vulkan {
namespace {

const Adapter& adapter_at(int index) {
  const int count = count_vulkan_devices();
  if (index < 0 || index >= count) fail(ErrorCode::unavailable, "there is no device ", index, " among ", count);
  return adapters()[index];
}

Features features_for(const Adapter& adapter, const DeviceOptions& options) {
  Features features = options.baseline ? Features{} : adapter.features;
  features.statistics = adapter.features.statistics && std::getenv("TEGULA_VULKAN_STATISTICS") != nullptr;
  return features;
}

/// Vulkan tells no rates, and timing them would let a run choose other tiles than the last, and so round otherwise.
Rates rates_of(const Adapter& adapter, int compute_units) {
  constexpr std::array with_stacked_memory = {"A100", "A800", "H100", "H200", "H800", "GH200", "B200", "GB200"};
  std::string name = str(' ', adapter.properties.deviceName, ' ');
  std::ranges::replace(name, '-', ' ');
  const auto is_named = [&](const char* card) { return name.find(str(' ', card, ' ')) != std::string::npos; };
  Rates rates = typical_gpu_rates(compute_units);
  if (std::ranges::any_of(with_stacked_memory, is_named)) rates.bandwidth *= 2;
  return rates;
}

Target describe(const Context& context, bool baseline) {
  const Adapter& adapter = context.adapter();
  const Features& features = context.features();
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  const int compute_units = adapter.compute_units > 0 ? adapter.compute_units : adapter.is_unified() ? 8 : 32;
  std::int64_t threads = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  if (context.lanes() > 1)
    threads = std::min(threads, std::int64_t{adapter.v13.maxComputeWorkgroupSubgroups} * context.lanes());
  const int max_threads = static_cast<int>(floor_pow2(threads));
  const std::uint64_t largest =
      std::min({adapter.v11.maxMemoryAllocationSize, adapter.v13.maxBufferSize, VkDeviceSize{INT64_MAX}});
  Target target{
      .execution = Execution::threads,
      .compute_units = compute_units,
      .max_threads = max_threads,
      .block_threads = std::min(max_threads, 256),
      .resident_threads = 1536,
      .lanes = context.lanes(),
      .local_bytes = std::min<std::int64_t>(limits.maxComputeSharedMemorySize, baseline ? 16 << 10 : INT32_MAX),
      .rates = rates_of(adapter, compute_units),
      .typed_shared_memory = !features.aliased_shared_memory,
      .float_atomics = features.float32_atomics,
      .int64_atomics = features.int64_atomics,
      .converts_half = features.float16 && adapter.v12.shaderRoundingModeRTEFloat16 &&
                       adapter.v12.shaderSignedZeroInfNanPreserveFloat16 &&
                       adapter.v12.roundingModeIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE &&
                       (!features.float64 || adapter.v12.shaderRoundingModeRTEFloat64),
      .has_float64 = features.float64,
      .max_buffer_bytes = static_cast<std::int64_t>(largest) / 256 * 256};
  if (adapter.is_software()) describe_as_software(target);
  return target;
}

}  // namespace

VulkanDevice::VulkanDevice(int index, const DeviceOptions& options, const Handicaps& handicaps)
    : connection_(std::make_shared<Connection>(str("vulkan:", index), adapter_at(index),
                                               features_for(adapter_at(index), options), options.cache_folder)),
      placement_(context().adapter().is_unified() && !handicaps.staged_copies ? Placement::unified : Placement::device),
      identity_{.name = context().name(), .target = describe(context(), options.baseline), .options = options} {
  const Adapter& adapter = context().adapter();
  identity_.description = str(adapter.properties.deviceName, ", ", adapter.v12.driverName, ' ', adapter.v12.driverInfo);
  dialect_.keeps_subnormal_halves =
      adapter.v12.shaderDenormPreserveFloat16 &&
      adapter.v12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
}

std::shared_ptr<VulkanDevice> VulkanDevice::open(int index, const DeviceOptions& options, const Handicaps& handicaps) {
  auto device = std::make_shared<VulkanDevice>(index, options, handicaps);
  const Uninterrupted to_the_end;
  const MatrixUnits units = find_matrix_units(*device, handicaps.opaque_matrices);
  device->identity_.target = units.target;
  device->dialect_ = units.dialect;
  return device;
}

std::shared_ptr<Buffer> VulkanDevice::allocate(std::int64_t bytes) {
  require(bytes >= 0, identity_.name, ": cannot allocate ", bytes, " bytes");
  if (const std::int64_t most = identity_.target.max_buffer_bytes; bytes > most) {
    fail(ErrorCode::out_of_memory, identity_.name, ": ", bytes, " bytes do not fit in a buffer of at most ", most);
  }
  // An atomic on a half takes its whole word.
  const std::int64_t size = std::max<std::int64_t>(round_up(bytes, 4), 4);
  const auto attempt = [&] {
    return std::make_shared<VulkanBuffer>(connection_, connection_->allocator.allocate(size, placement_));
  };
  try {
    return attempt();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
  }
  queue().drain();
  return attempt();
}

std::shared_ptr<Buffer> VulkanDevice::borrow(void* /*address*/, std::shared_ptr<void> /*owner*/) {
  fail(ErrorCode::unsupported, identity_.name, ": Vulkan cannot borrow memory by its address");
}

const Memory& VulkanDevice::memory_of(const Buffer* buffer, std::int64_t begin, std::int64_t end) const {
  // A replay asks this of each argument, so the messages are put together only when they are needed.
  const auto* ours =
      buffer != nullptr && typeid(*buffer) == typeid(VulkanBuffer) ? static_cast<const VulkanBuffer*>(buffer) : nullptr;
  if (ours == nullptr || ours->memory.connection() != connection_.get()) {
    fail(ErrorCode::invalid_argument, identity_.name, ": a buffer is of another device");
  }
  const Memory& memory = *ours->memory.get();
  if (begin < 0 || end > memory.size) {
    fail(ErrorCode::invalid_argument, identity_.name, ": bytes ", begin, " to ", end, " lie outside a buffer of ",
         memory.size);
  }
  return memory;
}

void VulkanDevice::upload(Buffer& buffer, std::int64_t offset, std::span<const std::byte> bytes) {
  queue().write(memory_of(&buffer, offset, offset + std::ssize(bytes)), offset, bytes);
}

void VulkanDevice::download(const Buffer& buffer, std::int64_t offset, std::span<std::byte> bytes) {
  read(&memory_of(&buffer, offset, offset + std::ssize(bytes)), offset, bytes);
}

void VulkanDevice::synchronize() { read(nullptr, 0, {}); }

void VulkanDevice::read(const Memory* memory, std::int64_t offset, std::span<std::byte> bytes) {
  const std::vector<codegen::CheckReport> reports = queue().read(memory, offset, bytes);
  const Uninterrupted to_the_end;
  for (const std::uint32_t report : checks_.note(reports)) queue().clear_report(report);
}

std::shared_ptr<const Executable> VulkanDevice::compile(const ir::Kernel& kernel) {
  return load(codegen::compile_spirv(kernel, identity_.target, dialect_), kernel);
}

std::shared_ptr<const Executable> VulkanDevice::load(const codegen::SpirvKernel& code, const ir::Kernel& kernel) {
  if (sizeof(codegen::SpirvLaunch) + 8 * (kernel.buffers.size() + kernel.scalars.size()) > max_argument_bytes) {
    fail(ErrorCode::unsupported, identity_.name, ": the ", kernel.buffers.size(), " arrays and ", kernel.scalars.size(),
         " scalars of kernel '", kernel.name, "' take more than ", max_argument_bytes, " bytes");
  }
  auto executable = std::make_shared<VulkanExecutable>(connection_, context().create_pipeline(code, kernel.name));
  executable->buffers = kernel.buffers;
  executable->scalar_count = kernel.scalars.size();
  executable->workload = {kernel, identity_.target};
  if (!code.checks.empty()) executable->first_check = checks_.add(code.checks);
  executable->ticketed = code.ticketed;
  return executable;
}

void VulkanDevice::run(std::span<const Launch> launches) { LaunchList(*this).submit(launches, nullptr); }

std::unique_ptr<Recording> VulkanDevice::record() { return std::make_unique<VulkanRecording>(shared_from_this()); }

double VulkanDevice::time(const std::function<void()>& work) {
  // The device's clock starts after earlier work by itself, and the host meanwhile gets ahead.
  if (context().adapter().timestamp_bits == 0) queue().drain();
  const auto start = std::chrono::steady_clock::now();
  const std::optional<double> seconds = queue().time(work);
  synchronize();
  return seconds.value_or(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

}  // namespace vulkan

std::shared_ptr<Device> open_vulkan(int index, const DeviceOptions& options) {
  std::shared_ptr<Device> device = vulkan::VulkanDevice::open(index, options);
  if (device->identity().target.emulated) drain_at_exit(device);
  return device;
}

}  // namespace tegula::backend
