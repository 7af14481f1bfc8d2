// What the runtime needs of a back end. Work on one device takes effect in the order of the calls, and every member
// may be called from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tegula/device.h"
#include "tegula/error.h"
#include "tegula/shape.h"

namespace tegula::ir {
struct Kernel;
}

namespace tegula::backend {

/// Device memory. It may be destroyed while work that uses it is still queued.
class Buffer {
 public:
  virtual ~Buffer() = default;
  /// The address in the device's own space, or null if it has none to show.
  virtual void* address() const = 0;
};

/// A compiled kernel.
class Executable {
 public:
  virtual ~Executable() = default;
};

/// An argument of a launch, in bytes from the start of `buffer`. With negative strides it reaches below `origin`.
struct Binding {
  std::shared_ptr<Buffer> buffer;
  std::int64_t origin = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// What a checked device is told of a launch.
struct Manifest;

struct Launch {
  std::shared_ptr<const Executable> kernel;
  Grid grid;  ///< An empty one runs nothing.
  std::vector<Binding> buffers;
  std::vector<std::uint64_t> scalars;
  std::shared_ptr<const Manifest> manifest;
  std::uint32_t report = 0;  ///< Which of the device's reports its first failed check goes to. Nobody owns report 0.
};

inline constexpr std::uint32_t max_reports = 4096;

struct FailedLaunch {
  std::uint32_t report = 0;
  Error error;
};

/// What a back end keeps in order to run one list of launches again cheaply. It keeps no `Buffer` object alive.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Enqueues `launches`. From one call to the next only their buffers, scalars and reports may differ.
  virtual void replay(std::span<const Launch> launches) = 0;
};

/// Another library's queue of work on the same hardware, numbered as DLPack does.
using ForeignStream = std::intptr_t;

class Device {
 public:
  struct Identity {
    std::string name;
    std::string description;
    Target target;
    DeviceOptions options;
  };

  virtual ~Device() = default;
  virtual const Identity& identity() const = 0;

  /// Fresh memory, aligned to 256 bytes, or an `out_of_memory` error. Pooling and the memory limit are `MemoryPool`'s.
  virtual std::shared_ptr<Buffer> allocate(std::int64_t bytes) = 0;
  /// Memory of this device that `owner` keeps alive. Throws `unsupported` where buffers have no address.
  virtual std::shared_ptr<Buffer> borrow(void* address, std::shared_ptr<void> owner) = 0;
  /// `bytes` may be reused on return.
  virtual void upload(Buffer& buffer, std::int64_t offset, std::span<const std::byte> bytes) = 0;
  /// Waits for earlier work, as `synchronize` does.
  virtual void download(const Buffer& buffer, std::int64_t offset, std::span<std::byte> bytes) = 0;

  /// Slow, so callers keep the result and compile on several threads.
  virtual std::shared_ptr<const Executable> compile(const ir::Kernel& kernel) = 0;
  virtual void run(std::span<const Launch> launches) = 0;
  virtual std::unique_ptr<Recording> record() = 0;

  /// Waits for earlier work. An interrupt ends the wait, and the work goes on.
  virtual void synchronize() = 0;
  /// The checks that have failed in work that has been waited for, each once. Their reports are then blank again.
  virtual std::vector<FailedLaunch> take_failures() = 0;
  /// The seconds that the work enqueued by `work` takes, by the device's clock where it has one.
  virtual double time(const std::function<void()>& work) = 0;

  /// Whether the driver has taken it away. Its name then opens a new one.
  virtual bool is_lost() const { return false; }

  /// The stream that this device's work is on, for a library that is to order its own before it.
  virtual ForeignStream stream() const { return 0; }
  /// Makes later work on `other` wait for the work enqueued here so far.
  virtual void precede(ForeignStream /*other*/) { synchronize(); }
};

/// Each gives how many devices its back end has, or throws `unavailable` with the reason that it has none.
int count_cuda_devices();
int count_webgpu_devices();

std::shared_ptr<Device> open_cpu(const DeviceOptions& options);
std::shared_ptr<Device> open_cuda(int index, const DeviceOptions& options);
/// Hardware adapters come first.
std::shared_ptr<Device> open_webgpu(int index, const DeviceOptions& options);

}  // namespace tegula::backend
