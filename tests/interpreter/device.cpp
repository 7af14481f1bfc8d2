#include "interpreter/device.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>

#include "codegen/codegen.h"
#include "core/text.h"
#include "interpreter/interpreter.h"

namespace tegula::interpreter {
namespace {

struct Memory final : backend::Buffer {
  /// Starts as NaNs.
  explicit Memory(std::int64_t size) : bytes(size, std::byte{0xff}) {}
  void* address() const override { return nullptr; }

  std::vector<std::byte> bytes;
};

struct Kernel final : backend::Executable {
  explicit Kernel(codegen::Program lowered) : program(std::move(lowered)) {}

  codegen::Program program;
};

struct Recording final : backend::Recording {
  explicit Recording(backend::Device& owner) : device(owner) {}
  void replay(std::span<const backend::Launch> launches) override { device.run(launches); }

  backend::Device& device;
};

class Device final : public backend::Device {
 public:
  explicit Device(Identity identity) : identity_(std::move(identity)) {}

  const Identity& identity() const override { return identity_; }

  std::shared_ptr<backend::Buffer> allocate(std::int64_t bytes) override { return std::make_shared<Memory>(bytes); }
  std::shared_ptr<backend::Buffer> borrow(void*, std::shared_ptr<void>) override {
    fail(ErrorCode::unsupported, "the interpreter borrows no memory");
  }
  void upload(backend::Buffer& buffer, std::int64_t offset, std::span<const std::byte> bytes) override {
    const std::scoped_lock lock(mutex_);
    std::ranges::copy(bytes, static_cast<Memory&>(buffer).bytes.begin() + offset);
  }
  void download(const backend::Buffer& buffer, std::int64_t offset, std::span<std::byte> bytes) override {
    const std::scoped_lock lock(mutex_);
    std::copy_n(static_cast<const Memory&>(buffer).bytes.begin() + offset, bytes.size(), bytes.begin());
  }

  std::shared_ptr<const backend::Executable> compile(const ir::Kernel& kernel) override {
    return std::make_shared<Kernel>(codegen::lower(kernel, identity_.target));
  }
  void run(std::span<const backend::Launch> launches) override {
    const std::scoped_lock lock(mutex_);
    for (const backend::Launch& launch : launches) {
      Launch own{.grid = launch.grid, .scalars = launch.scalars, .lanes = identity_.target.lanes};
      for (const backend::Binding& binding : launch.buffers) {
        own.buffers.push_back(binding.buffer ? Buffer{static_cast<Memory&>(*binding.buffer).bytes, binding.origin}
                                             : Buffer{});
      }
      if (std::optional<Error> failed = interpret(static_cast<const Kernel&>(*launch.kernel).program, own)) {
        failures_.push_back({launch.report, std::move(*failed)});
      }
    }
  }
  std::unique_ptr<backend::Recording> record() override { return std::make_unique<Recording>(*this); }

  void synchronize() override {}
  std::vector<backend::FailedLaunch> take_failures() override {
    const std::scoped_lock lock(mutex_);
    return std::exchange(failures_, {});
  }
  double time(const std::function<void()>& work) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  Identity identity_;
  std::mutex mutex_;
  std::vector<backend::FailedLaunch> failures_;
};

}  // namespace

std::shared_ptr<backend::Device> open(std::string name, const Target& gpu, const DeviceOptions& options) {
  return std::make_shared<Device>(Device::Identity{std::move(name), "an interpreter of the thread IR", gpu, options});
}

}  // namespace tegula::interpreter
