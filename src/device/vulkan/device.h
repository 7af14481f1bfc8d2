// The Vulkan back end.
#pragma once

#include <memory>
#include <vector>

#include "device/checks.h"
#include "device/shader.h"
#include "device/vulkan/queue.h"

namespace tegula::backend::vulkan {

/// What a device's buffers, kernels and recordings keep alive.
struct Connection {
  Connection(std::string name, const Adapter& adapter, const Features& features,
             const std::optional<std::string>& cache_folder)
      : context(std::move(name), adapter, features, cache_folder), allocator(context), queue(context, allocator) {}

  Context context;
  Allocator allocator;
  Queue queue;
};

/// Hands an object of the driver to the queue when it goes, since queued work may still use it.
template <class T>
class Retiring {
 public:
  Retiring(std::shared_ptr<Connection> connection, std::shared_ptr<T> object)
      : connection_(std::move(connection)), object_(std::move(object)) {}
  Retiring(const Retiring&) = delete;
  Retiring& operator=(const Retiring&) = delete;
  ~Retiring() { connection_->queue.retire(std::move(object_)); }

  T* get() const { return object_.get(); }
  const Connection* connection() const { return connection_.get(); }

 private:
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<T> object_;
};

struct VulkanBuffer final : Buffer {
  VulkanBuffer(std::shared_ptr<Connection> connection, std::shared_ptr<const Memory> memory)
      : memory(std::move(connection), std::move(memory)) {}

  void* address() const override { return nullptr; }

  Retiring<const Memory> memory;
};

struct VulkanExecutable final : Shader {
  VulkanExecutable(std::shared_ptr<Connection> connection, Owned<VkPipeline> pipeline)
      : pipeline(std::move(connection), std::move(pipeline)) {}

  Retiring<std::remove_pointer_t<VkPipeline>> pipeline;
  bool ticketed = false;
};

/// For tests: what other devices than the one at hand would make it do.
struct Handicaps {
  bool opaque_matrices = false;
  bool staged_copies = false;
};

class VulkanDevice final : public Device, public std::enable_shared_from_this<VulkanDevice> {
 public:
  /// It has no matrix instructions yet.
  VulkanDevice(int index, const DeviceOptions& options, const Handicaps& handicaps);
  static std::shared_ptr<VulkanDevice> open(int index, const DeviceOptions& options, const Handicaps& handicaps = {});

  const Identity& identity() const override { return identity_; }

  std::shared_ptr<Buffer> allocate(std::int64_t bytes) override;
  std::shared_ptr<Buffer> borrow(void* address, std::shared_ptr<void> owner) override;
  void upload(Buffer& buffer, std::int64_t offset, std::span<const std::byte> bytes) override;
  void download(const Buffer& buffer, std::int64_t offset, std::span<std::byte> bytes) override;

  std::shared_ptr<const Executable> compile(const ir::Kernel& kernel) override;
  /// `kernel` gives the name, the parameters and the workload of `code`.
  std::shared_ptr<const Executable> load(const codegen::SpirvKernel& code, const ir::Kernel& kernel);
  void run(std::span<const Launch> launches) override;
  std::unique_ptr<Recording> record() override;

  void synchronize() override;
  std::vector<FailedLaunch> take_failures() override { return checks_.take_failures(); }
  double time(const std::function<void()>& work) override;
  bool is_lost() const override { return context().is_lost(); }

  const Context& context() const { return connection_->context; }
  Queue& queue() { return connection_->queue; }
  const codegen::SpirvDialect& dialect() const { return dialect_; }
  /// That of `buffer`, which must be of this device and hold the bytes from `begin` to `end`.
  const Memory& memory_of(const Buffer* buffer, std::int64_t begin, std::int64_t end) const;

 private:
  void read(const Memory* memory, std::int64_t offset, std::span<std::byte> bytes);

  std::shared_ptr<Connection> connection_;
  Placement placement_;
  Identity identity_;
  codegen::SpirvDialect dialect_;
  CheckTable checks_;
};

}  // namespace tegula::backend::vulkan
