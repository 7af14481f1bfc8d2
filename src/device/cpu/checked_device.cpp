// The CPU with every access watched, for `DeviceOptions::checked`.
#include "device/cpu/checked_device.h"

#include <algorithm>
#include <cstdlib>
#include <list>
#include <mutex>
#include <numeric>
#include <utility>

#include "core/text.h"
#include "device/cpu/access.h"
#include "device/cpu/program.h"
#include "device/cpu/races.h"
#include "device/manifest.h"

namespace tegula::cpu {
namespace {

using backend::Binding;
using backend::Launch;
using backend::Manifest;

/// "element [2, 5] of 'x'", for the byte at `offset` from the argument's origin.
std::string describe(const Manifest::Argument& argument, std::int64_t offset) {
  const auto& [name, dtype, shape, strides, fresh] = argument;
  std::vector<std::size_t> axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, std::greater(), [&](std::size_t axis) { return std::abs(strides[axis]); });
  for (const std::size_t axis : axes) {
    offset -= (shape[axis] - 1) * std::min<std::int64_t>(strides[axis], 0) * itemsize(dtype);
  }
  Shape position(shape.size());
  for (const std::size_t axis : axes) {
    const std::int64_t stride = std::abs(strides[axis]) * itemsize(dtype);
    const std::int64_t steps = stride == 0 ? 0 : std::min(offset / stride, shape[axis] - 1);
    offset -= steps * stride;
    position[axis] = strides[axis] < 0 ? shape[axis] - 1 - steps : steps;
  }
  return str("element ", position, " of ", name);
}

/// Memory that knows which of its bytes a kernel was given to write, and left unwritten.
class ShadowedBuffer final : public backend::Buffer {
 public:
  ShadowedBuffer(std::shared_ptr<backend::Buffer> memory, std::int64_t bytes)
      : memory_(std::move(memory)), unwritten_(bytes) {}
  void* address() const override { return memory_->address(); }

  void empty(const Launch& launch, std::size_t argument) {
    const Binding& binding = launch.buffers[argument];
    std::fill(unwritten_.begin() + binding.begin, unwritten_.begin() + binding.end, true);
    results_.remove_if([&](const Result& result) { return result.begin < binding.end && binding.begin < result.end; });
    results_.push_back({launch.manifest, argument, binding.origin, binding.begin, binding.end});
  }

  void write(std::int64_t offset, std::int64_t bytes) { std::fill_n(unwritten_.begin() + offset, bytes, false); }

  /// Says who should have written the first of these bytes that nobody has.
  std::optional<std::string> omission(std::int64_t offset, std::int64_t bytes) const {
    const std::int64_t end = offset + bytes;
    while (offset < end && !unwritten_[offset]) ++offset;
    if (offset == end) return std::nullopt;
    for (const auto& [manifest, argument, origin, first, last] : results_) {
      if (offset < first || offset >= last) continue;
      return str("kernel '", manifest->kernel, "' has not written ",
                 describe(manifest->arguments[argument], offset - origin));
    }
    return "no kernel has written it";
  }

 private:
  struct Result {
    std::shared_ptr<const Manifest> manifest;
    std::size_t argument;
    std::int64_t origin, begin, end;
  };

  std::shared_ptr<backend::Buffer> memory_;
  std::vector<bool> unwritten_;
  std::list<Result> results_;
};

/// Null for borrowed memory, all of which counts as written.
ShadowedBuffer* shadow_of(const Binding& binding) { return dynamic_cast<ShadowedBuffer*>(binding.buffer.get()); }

struct WatchedProgram final : backend::Executable {
  std::shared_ptr<const Program> program;
  int finest = 8;  ///< The bytes of the smallest element that it writes, or reads where it may write.
};

/// Watches one launch, and keeps the first fault.
class Inspection {
 public:
  Inspection(const Launch& launch, const WatchedProgram& watched) : launch_(launch), watched_(watched) {
    for (std::size_t i = 0; launch.manifest && i < launch.buffers.size(); ++i) {
      ShadowedBuffer* shadow = shadow_of(launch.buffers[i]);
      if (shadow != nullptr && launch.manifest->arguments[i].fresh) shadow->empty(launch, i);
    }
  }

  void watch(const Site& site, const Access& access, const Frame& frame) {
    if (!launch_.manifest) return;  // A trial of the tuner's.
    const std::uint64_t* id = frame.scalars + Program::first_block_id;
    const auto block = static_cast<std::uint32_t>((id[2] * launch_.grid.y + id[1]) * launch_.grid.x + id[0]);
    const Binding& binding = launch_.buffers[access.memory];
    ShadowedBuffer* shadow = shadow_of(binding);
    const int bytes = access.form.itemsize;
    const bool replaces =
        site.kind == Site::write || site.atomic.kind == ir::Atomic::store || site.atomic.kind == ir::Atomic::exchange;
    for_each_address(access, frame, [&](std::byte* address) {
      const std::int64_t offset = address - frame.memories[access.memory].origin;
      const auto report = [&](const std::string& rest) {
        if (fault_) return;
        fault_ = str(to_string(site.location), "in kernel '", launch_.manifest->kernel, "', ", act(site, block), ' ',
                     describe(launch_.manifest->arguments[access.memory], offset), rest);
      };
      for (int part = 0; !fault_ && watched_.program->writes[access.memory] && part < bytes; part += watched_.finest) {
        const std::uintptr_t cell = reinterpret_cast<std::uintptr_t>(address + part) / watched_.finest;
        if (const auto rival = races_.visit(cell, site, block)) {
          const auto& [file, line] = rival->site->location;
          report(str(", which ", act(*rival->site, rival->block), " at ", file, ':', line,
                     "; no release and acquire put the two in order"));
        }
      }
      if (shadow == nullptr) return;
      if (replaces) return shadow->write(binding.origin + offset, bytes);
      if (fault_) return;
      if (const auto omission = shadow->omission(binding.origin + offset, bytes)) {
        report(str(", which was never written: ", *omission));
      }
    });
  }

  const std::optional<std::string>& fault() const { return fault_; }

 private:
  /// "block [3, 1] writes".
  std::string act(const Site& site, std::int64_t block) const {
    const Grid& grid = launch_.grid;
    Shape id{block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    id.resize(grid.z > 1 ? 3 : grid.y > 1 ? 2 : 1);
    constexpr std::array verbs{"writes", "reads", "atomically updates", "atomically reads"};
    return str("block ", id, ' ', verbs[site.kind]);
  }

  const Launch& launch_;
  const WatchedProgram& watched_;
  RaceFinder races_;
  std::optional<std::string> fault_;
};

Site site_of(const ir::Op& op) {
  if (op.code != ir::Opcode::atomic) return {op.code == ir::Opcode::load ? Site::read : Site::write, {}, op.location};
  return {op.atomic.kind == ir::Atomic::load ? Site::atomic_read : Site::atomic_write, op.atomic, op.location};
}

class CheckedDevice final : public backend::Device {
 public:
  CheckedDevice(Identity identity, std::shared_ptr<backend::Device> runner)
      : identity_(std::move(identity)), runner_(std::move(runner)) {}

  const Identity& identity() const override { return identity_; }

  std::shared_ptr<backend::Buffer> allocate(std::int64_t bytes) override {
    return std::make_shared<ShadowedBuffer>(runner_->allocate(bytes), bytes);
  }

  std::shared_ptr<backend::Buffer> borrow(void* address, std::shared_ptr<void> owner) override {
    return runner_->borrow(address, std::move(owner));
  }

  void upload(backend::Buffer& buffer, std::int64_t offset, std::span<const std::byte> bytes) override {
    const std::scoped_lock lock(mutex_);
    if (auto* shadow = dynamic_cast<ShadowedBuffer*>(&buffer)) shadow->write(offset, std::ssize(bytes));
    runner_->upload(buffer, offset, bytes);
  }

  void download(const backend::Buffer& buffer, std::int64_t offset, std::span<std::byte> bytes) override {
    const std::scoped_lock lock(mutex_);
    const auto* shadow = dynamic_cast<const ShadowedBuffer*>(&buffer);
    if (const auto omission = shadow != nullptr ? shadow->omission(offset, std::ssize(bytes)) : std::nullopt) {
      fail(ErrorCode::invalid_argument, "the host reads memory that was never written: ", *omission);
    }
    runner_->download(buffer, offset, bytes);
  }

  std::shared_ptr<const backend::Executable> compile(const ir::Kernel& kernel) override {
    const auto watched = std::make_shared<WatchedProgram>();
    const auto watcher = [&](const ir::Op& op, const Access& access) -> Step {
      if (kernel.buffers[access.memory].writable) watched->finest = std::min(watched->finest, access.form.itemsize);
      return [this, site = site_of(op), access](Frame& frame) { inspection_->watch(site, access, frame); };
    };
    watched->program =
        std::make_shared<Program>(cpu::compile(kernel, instruction_set(identity_.options.baseline), watcher));
    return watched;
  }

  void run(std::span<const Launch> launches) override {
    const std::scoped_lock lock(mutex_);
    for (const Launch& launch : launches) {
      const auto& watched = static_cast<const WatchedProgram&>(*launch.kernel);
      Inspection inspection(launch, watched);
      inspection_ = &inspection;
      const Launch unwrapped{watched.program, launch.grid, launch.buffers, launch.scalars, {}, launch.report};
      runner_->run({&unwrapped, 1});
      inspection_ = nullptr;
      std::ranges::move(runner_->take_failures(), std::back_inserter(failures_));
      if (const auto& fault = inspection.fault())
        failures_.push_back({launch.report, {ErrorCode::invalid_argument, *fault}});
    }
  }

  std::unique_ptr<backend::Recording> record() override { return std::make_unique<Relaunch>(*this); }

  void synchronize() override { const std::scoped_lock lock(mutex_); }

  std::vector<backend::FailedLaunch> take_failures() override {
    const std::scoped_lock lock(mutex_);
    return std::exchange(failures_, {});
  }

  double time(const std::function<void()>& work) override { return runner_->time(work); }

 private:
  Identity identity_;
  std::shared_ptr<backend::Device> runner_;
  std::mutex mutex_;  // Guards all below, and the shadows.
  Inspection* inspection_ = nullptr;
  std::vector<backend::FailedLaunch> failures_;
};

}  // namespace

std::shared_ptr<backend::Device> open_checked(backend::Device::Identity identity) {
  auto runner = backend::open_cpu({.threads = 1, .baseline = identity.options.baseline});
  return std::make_shared<CheckedDevice>(std::move(identity), std::move(runner));
}

}  // namespace tegula::cpu
