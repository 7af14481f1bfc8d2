#include "device/webgpu/device.h"

#include <algorithm>
#include <chrono>

#include "codegen/codegen.h"
#include "codegen/wgsl/wgsl.h"
#include "core/extent.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "device/exit.h"
#include "device/webgpu/capabilities.h"
#include "device/webgpu/recording.h"

namespace tegula::backend {
namespace webgpu {
namespace {

std::atomic<std::uint64_t> buffers_made = 0;

/// Kernels may see a buffer as an array of vectors.
constexpr std::int64_t vector_bytes = 16;

const Adapter& adapter(int index) {
  const int count = count_webgpu_devices();
  fork_guard.require_unforked();
  if (index < 0 || index >= count) fail(ErrorCode::unavailable, "there is no adapter ", index, " among ", count);
  return adapters()[index];
}

}  // namespace

WebGpuBuffer::WebGpuBuffer(std::shared_ptr<const Context> context, std::int64_t bytes)
    : context_(std::move(context)),
      size_(std::max(round_up(bytes, vector_bytes), vector_bytes)),
      handle_(
          context_->create_buffer(size_, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst)),
      serial_(++buffers_made) {}

WebGpuDevice::WebGpuDevice(int index, const DeviceOptions& options)
    : context_(std::make_shared<Context>(str("webgpu:", index), adapter(index), options.baseline)),
      queue_(*context_),
      identity_{.name = context_->name(),
                .description = adapter(index).name,
                .target = find_target(adapter(index), *context_, queue_),
                .options = options},
      readable_placeholder_(context_, 0),
      writable_placeholder_(context_, 0) {}

std::shared_ptr<Buffer> WebGpuDevice::allocate(std::int64_t bytes) {
  fork_guard.require_unforked();
  require(bytes >= 0, identity_.name, ": cannot allocate ", bytes, " bytes");
  if (const std::int64_t most = identity_.target.max_buffer_bytes; bytes > most) {
    fail(ErrorCode::out_of_memory, identity_.name, ": ", bytes, " bytes do not fit in a buffer of at most ", most);
  }
  try {
    return std::make_shared<WebGpuBuffer>(context_, bytes);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
  }
  queue_.drain();
  return std::make_shared<WebGpuBuffer>(context_, bytes);
}

std::shared_ptr<Buffer> WebGpuDevice::borrow(void* /*address*/, std::shared_ptr<void> /*owner*/) {
  fail(ErrorCode::unsupported, identity_.name, ": WebGPU cannot borrow memory by its address");
}

const WebGpuBuffer& WebGpuDevice::own(const Buffer* buffer, std::int64_t begin, std::int64_t end) const {
  const auto* ours = dynamic_cast<const WebGpuBuffer*>(buffer);
  require(ours != nullptr && &ours->context() == context_.get(), identity_.name, ": a buffer is of another device");
  require(begin >= 0 && end <= ours->size(), identity_.name, ": bytes ", begin, " to ", end,
          " lie outside a buffer of ", ours->size());
  return *ours;
}

BufferRange WebGpuDevice::placeholder(bool writable) const {
  const WebGpuBuffer& buffer = writable ? writable_placeholder_ : readable_placeholder_;
  return {buffer.handle(), 0, buffer.size()};
}

void WebGpuDevice::upload(Buffer& buffer, std::int64_t offset, std::span<const std::byte> bytes) {
  queue_.write(own(&buffer, offset, offset + std::ssize(bytes)).handle(), offset, bytes);
}

void WebGpuDevice::download(const Buffer& buffer, std::int64_t offset, std::span<std::byte> bytes) {
  read(own(&buffer, offset, offset + std::ssize(bytes)).handle(), offset, bytes);
}

void WebGpuDevice::synchronize() { read(nullptr, 0, {}); }

void WebGpuDevice::read(WGPUBuffer buffer, std::int64_t offset, std::span<std::byte> bytes) {
  const std::vector<codegen::CheckReport> reports = queue_.read(buffer, offset, bytes);
  const Uninterrupted to_the_end;
  for (const std::uint32_t report : checks_.note(reports)) queue_.clear_report(report);
}

std::shared_ptr<const Executable> WebGpuDevice::compile(const ir::Kernel& kernel) {
  return compile(codegen::lower(kernel, identity_.target), {kernel, identity_.target});
}

std::shared_ptr<const Executable> WebGpuDevice::compile(const codegen::Program& program, codegen::Workload workload) {
  fork_guard.require_unforked();
  std::vector<WGPUBufferBindingType> storage;
  for (const ir::BufferParameter& buffer : program.buffers) {
    storage.insert(storage.end(), buffer.bindings,
                   buffer.writable ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_ReadOnlyStorage);
  }
  if (const int most = identity_.target.max_bindings; std::ssize(storage) > most) {
    fail(ErrorCode::unsupported, identity_.name, ": a kernel's arguments take ", storage.size(),
         " bindings, and the device has ", most);
  }
  auto executable = std::make_shared<WebGpuExecutable>();
  const bool has_checks = !program.checks.empty();
  if (has_checks) executable->first_check = checks_.add(program.checks);
  executable->pipeline = context_->create_pipeline(codegen::print_wgsl(program, identity_.target), storage, has_checks);
  executable->buffers = program.buffers;
  executable->workload = std::move(workload);
  executable->scalar_count = program.scalars.size();
  return executable;
}

void WebGpuDevice::run(std::span<const Launch> launches) { WebGpuRecording(shared_from_this()).replay(launches); }

std::unique_ptr<Recording> WebGpuDevice::record() { return std::make_unique<WebGpuRecording>(shared_from_this()); }

double WebGpuDevice::time(const std::function<void()>& work) {
  queue_.drain();
  const auto start = std::chrono::steady_clock::now();
  const std::optional<double> seconds = queue_.time(work);
  synchronize();
  return seconds.value_or(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

}  // namespace webgpu

std::shared_ptr<Device> open_webgpu(int index, const DeviceOptions& options) {
  auto device = std::make_shared<webgpu::WebGpuDevice>(index, options);
  if (device->identity().target.emulated) drain_at_exit(device);
  return device;
}

}  // namespace tegula::backend
