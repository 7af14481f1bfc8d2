// Finds, names and opens devices.
#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>

#include "core/text.h"
#include "device/device.h"
#include "device/failure_log.h"
#include "device/kernel_cache.h"
#include "device/memory_pool.h"
#include "device/vulkan_devices.h"

namespace tegula {

struct Device::State {
  explicit State(const std::shared_ptr<backend::Device>& device)
      : backend(device), pool(device), kernels(device), failures(*device) {}

  /// The device that `name` and `options` gave before, unless it has been lost, or else a new one.
  static State* find_or_open(std::string_view name, const DeviceOptions& options);

  std::shared_ptr<backend::Device> backend;
  backend::MemoryPool pool;
  backend::KernelCache kernels;
  backend::FailureLog failures;
};

namespace {

struct Backend {
  std::string_view name;
  int (*count)();
  std::shared_ptr<backend::Device> (*open)(int index, const DeviceOptions& options);
  /// If it can tell how many are hardware without opening them.
  int (*count_hardware)() = nullptr;
};

/// The best first.
constexpr std::array<Backend, 4> backends{{
    {"cuda", backend::count_cuda_devices, backend::open_cuda},
    {"vulkan", backend::count_vulkan_devices, backend::open_vulkan, backend::count_vulkan_gpus},
    {"webgpu", backend::count_webgpu_devices, backend::open_webgpu},
    {"cpu", [] { return 1; }, [](int, const DeviceOptions& options) { return backend::open_cpu(options); }},
}};

struct Address {
  const Backend* backend;
  int index = 0;

  std::string name() const { return str(backend->name, ':', index); }
};

Address parse_name(std::string_view name) {
  const std::size_t colon = name.find(':');
  Address address{std::ranges::find(backends, name.substr(0, colon), &Backend::name)};
  bool valid = address.backend != backends.end();
  if (colon != std::string_view::npos) {
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + colon + 1, last, address.index);
    valid = valid && error == std::errc() && end == last && address.index >= 0;
  }
  require(valid, "device: unknown name '", name,
          "'; expected auto, cpu, cuda, vulkan, webgpu, or a numbered one like cuda:1");
  return address;
}

std::shared_ptr<backend::Device> open_backend(const Address& address, const DeviceOptions& options) {
  try {
    if (options.checked && address.backend->name != "cpu") fail(ErrorCode::unsupported, "only the CPU can be checked");
    const int count = address.backend->count();
    if (address.index >= count) fail(ErrorCode::unavailable, "the back end has ", count, ", numbered from 0");
    return address.backend->open(address.index, options);
  } catch (const Error& error) {
    fail(error.code(), "device ", address.name(), ": ", error.what());
  }
}

struct Survey {
  std::vector<Device> devices;
  std::string first_failure;
};

/// Opens up to `wanted` devices of a back end, passing over those that do not work.
Survey survey(const Backend& backend, const DeviceOptions& options = {}, std::size_t wanted = SIZE_MAX,
              bool hardware_only = false) {
  Survey found;
  const auto attempt = [&](const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (found.first_failure.empty()) found.first_failure = error.what();
    }
  };
  int count = 0;
  attempt(
      [&] { count = hardware_only && backend.count_hardware != nullptr ? backend.count_hardware() : backend.count(); });
  for (int index = 0; index < count && found.devices.size() < wanted; ++index) {
    attempt([&] { found.devices.emplace_back(Address{&backend, index}.name(), options); });
  }
  return found;
}

Device best_device(const DeviceOptions& options) {
  for (const Backend& backend : backends) {
    const Survey found = survey(backend, options, 1, true);
    if (!found.devices.empty() && !found.devices.front().target().emulated) return found.devices.front();
  }
  return {"cpu", options};
}

}  // namespace

Device::State* Device::State::find_or_open(std::string_view name, const DeviceOptions& options) {
  struct Entry {
    std::string name;
    DeviceOptions options;
    State* state;
  };
  struct Registry {
    std::recursive_mutex mutex;
    std::vector<Entry> entries;
  };
  // Never destroyed: tensors in static storage may outlive it, and at exit a driver may be gone already.
  static auto* const registry = new Registry;

  const std::scoped_lock lock(registry->mutex);
  std::erase_if(registry->entries, [](const Entry& entry) { return entry.state->backend->is_lost(); });
  for (const Entry& entry : registry->entries) {
    if (entry.name == name && entry.options == options) return entry.state;
  }
  require(options.threads >= 0, "device: threads must not be negative, but is ", options.threads);
  require(options.memory_limit >= 0, "device: memory_limit must not be negative, but is ", options.memory_limit);

  State* state = nullptr;
  if (name == "auto") {
    state = best_device(options).state_;
  } else if (const Address address = parse_name(name); address.name() != name) {
    state = find_or_open(address.name(), options);
  } else {
    state = new State(open_backend(address, options));
  }
  registry->entries.push_back({std::string(name), options, state});
  return state;
}

Device::Device(std::string_view name, const DeviceOptions& options) : state_(State::find_or_open(name, options)) {}

const std::string& Device::name() const { return backend()->identity().name; }
const std::string& Device::description() const { return backend()->identity().description; }
const Target& Device::target() const { return backend()->identity().target; }
MemoryUsage Device::memory_usage() const { return pool().usage(); }

const std::shared_ptr<backend::Device>& Device::backend() const { return state_->backend; }
backend::MemoryPool& Device::pool() const { return state_->pool; }
backend::KernelCache& Device::kernels() const { return state_->kernels; }
backend::FailureLog& Device::failures() const { return state_->failures; }

Device device(std::string_view name, const DeviceOptions& options) { return {name, options}; }

std::vector<Device> devices() {
  std::vector<Device> all;
  for (const Backend& backend : backends) {
    const Survey found = survey(backend);
    all.insert(all.end(), found.devices.begin(), found.devices.end());
  }
  std::ranges::stable_partition(all, [](const Device& device) { return !device.target().emulated; });
  return all;
}

std::vector<MissingBackend> missing_backends() {
  std::vector<MissingBackend> missing;
  for (const Backend& backend : backends) {
    const Survey found = survey(backend, {}, 1);
    if (found.devices.empty()) missing.push_back({std::string(backend.name), found.first_failure});
  }
  return missing;
}

void synchronize(const Device& device) {
  device.failures().settle();
  device.failures().throw_unreported();
}

}  // namespace tegula
