// The WebGPU back end, on wgpu-native.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "codegen/thread_ir.h"
#include "device/checks.h"
#include "device/shader.h"
#include "device/webgpu/queue.h"

namespace tegula::backend::webgpu {

class WebGpuBuffer final : public Buffer {
 public:
  WebGpuBuffer(std::shared_ptr<const Context> context, std::int64_t bytes);
  /// Frees the memory once queued work is done, even if a cached bind group still names it.
  ~WebGpuBuffer() override {
    if (!fork_guard.is_forked()) wgpuBufferDestroy(handle());
  }

  void* address() const override { return nullptr; }
  WGPUBuffer handle() const { return handle_.get(); }
  std::int64_t size() const { return size_; }
  /// Unlike a handle, never used again.
  std::uint64_t serial() const { return serial_; }
  const Context& context() const { return *context_; }

 private:
  std::shared_ptr<const Context> context_;
  std::int64_t size_;
  Owned<WGPUBuffer> handle_;
  std::uint64_t serial_;
};

struct WebGpuExecutable final : Shader {
  Pipeline pipeline;
};

class WebGpuDevice final : public Device, public std::enable_shared_from_this<WebGpuDevice> {
 public:
  WebGpuDevice(int index, const DeviceOptions& options);

  const Identity& identity() const override { return identity_; }

  std::shared_ptr<Buffer> allocate(std::int64_t bytes) override;
  std::shared_ptr<Buffer> borrow(void* address, std::shared_ptr<void> owner) override;
  void upload(Buffer& buffer, std::int64_t offset, std::span<const std::byte> bytes) override;
  void download(const Buffer& buffer, std::int64_t offset, std::span<std::byte> bytes) override;

  std::shared_ptr<const Executable> compile(const ir::Kernel& kernel) override;
  std::shared_ptr<const Executable> compile(const codegen::Program& program, codegen::Workload workload = {});
  void run(std::span<const Launch> launches) override;
  std::unique_ptr<Recording> record() override;

  void synchronize() override;
  std::vector<FailedLaunch> take_failures() override { return checks_.take_failures(); }
  double time(const std::function<void()>& work) override;
  bool is_lost() const override { return context_->is_lost(); }

  const Context& context() const { return *context_; }
  Queue& queue() { return queue_; }
  /// `buffer`, which must be of this device and hold the bytes from `begin` to `end`.
  const WebGpuBuffer& own(const Buffer* buffer, std::int64_t begin, std::int64_t end) const;
  /// What is bound in place of an empty window, which WebGPU forbids.
  BufferRange placeholder(bool writable) const;

 private:
  void read(WGPUBuffer buffer, std::int64_t offset, std::span<std::byte> bytes);

  std::shared_ptr<const Context> context_;
  Queue queue_;
  Identity identity_;
  WebGpuBuffer readable_placeholder_;
  WebGpuBuffer writable_placeholder_;
  CheckTable checks_;
};

}  // namespace tegula::backend::webgpu
