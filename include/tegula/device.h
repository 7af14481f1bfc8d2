#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/target.h"

namespace tegula {

namespace backend {
class Device;
class FailureLog;
class KernelCache;
class MemoryPool;
}  // namespace backend

struct DeviceOptions {
  /// Where compiled kernels are kept: by default `tegula` in the user's cache folder; if empty, nowhere.
  std::optional<std::string> cache_folder;
  /// Threads that run blocks on the CPU, and that compile kernels. 0 takes one for each core.
  int threads = 0;
  /// The most bytes that the device may hold at once. 0 sets no limit.
  std::int64_t memory_limit = 0;
  /// Use only what every device of the back end has: sm_80's instructions on CUDA, and a browser's default features
  /// and limits on WebGPU.
  bool baseline = false;
  /// On the CPU: watch every access of every kernel, slowly, and report races between blocks and reads of memory that
  /// was never written.
  bool checked = false;
  /// Time other blockings of each product, convolution and attention when it is first compiled, and keep the fastest.
  /// Another blocking may round differently.
  bool autotune = false;

  friend bool operator==(const DeviceOptions&, const DeviceOptions&) = default;
};

/// Bytes of device memory that Tegula holds, pooled blocks included.
struct MemoryUsage {
  std::int64_t current = 0;
  std::int64_t peak = 0;
};

/// A handle to a device, which stays open until the process ends. Copies are cheap, and threads may share it.
class Device {
 public:
  /// The same as `device(name)`, so that a name serves wherever a device does.
  template <std::convertible_to<std::string_view> Name>
  Device(const Name& name) : Device(name, DeviceOptions{}) {}
  Device(std::string_view name, const DeviceOptions& options);

  /// "cuda:0", "webgpu:0" or "cpu".
  const std::string& name() const;
  /// The hardware, in its maker's words.
  const std::string& description() const;
  const Target& target() const;
  MemoryUsage memory_usage() const;

  /// These four are not part of the stable interface.
  const std::shared_ptr<backend::Device>& backend() const;
  backend::MemoryPool& pool() const;
  backend::KernelCache& kernels() const;
  backend::FailureLog& failures() const;

  friend bool operator==(const Device&, const Device&) = default;

 private:
  struct State;
  State* state_;
};

/// Opens "cpu", "cuda", "cuda:1", "vulkan", "webgpu" or "auto". "auto" takes CUDA, then a hardware Vulkan device, then
/// a hardware WebGPU adapter, then the CPU. The same name and options give the same device.
Device device(std::string_view name = "auto", const DeviceOptions& options = {});

/// Every device that works here, the best first.
std::vector<Device> devices();

struct MissingBackend {
  std::string name;
  std::string reason;  ///< Why it has no device here, and how to get one.
};
std::vector<MissingBackend> missing_backends();

/// Waits for the work sent to `device`, and throws an error that this thread's kernels raised, unless it has been
/// thrown before.
void synchronize(const Device& device);

}  // namespace tegula
