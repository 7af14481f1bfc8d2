// The CPU as a device. Work is done by the time that the call which asks for it returns.
#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <mutex>
#include <utility>

#include "core/extent.h"
#include "core/hardware.h"
#include "core/interrupt.h"
#include "core/process.h"
#include "core/text.h"
#include "device/checks.h"
#include "device/cpu/checked_device.h"
#include "device/cpu/host.h"
#include "device/cpu/program.h"
#include "device/cpu/thread_pool.h"
#include "device/device.h"
#include "device/memory_gauge.h"

namespace tegula::cpu {
namespace {

using backend::Binding;
using backend::Launch;

static_assert(std::endian::native == std::endian::little, "a scalar's bits are read from the start of its register");

class HostBuffer final : public backend::Buffer {
 public:
  HostBuffer(void* address, std::shared_ptr<void> owner) : address_(address), owner_(std::move(owner)) {}
  void* address() const override { return address_; }

 private:
  void* address_;
  std::shared_ptr<void> owner_;
};

std::byte* address_of(const backend::Buffer& buffer, std::int64_t offset) {
  return static_cast<std::byte*>(buffer.address()) + offset;
}

std::byte* address_of(const Binding& binding, std::int64_t offset) {
  return binding.buffer ? address_of(*binding.buffer, offset) : nullptr;
}

bool overlap(const Binding& a, const Binding& b) {
  return std::less{}(address_of(a, a.begin), address_of(b, b.end)) &&
         std::less{}(address_of(b, b.begin), address_of(a, a.end));
}

/// What one thread runs blocks in.
class alignas(64) Workspace {
 public:
  /// Comes before `run`, on a thread that may throw.
  void reserve(const Program& program) {
    const auto registers = std::ssize(program.scalars) * sizeof(std::uint64_t) + program.tiles * sizeof(Strided);
    const std::int64_t bytes = work_bytes + program.scratch_bytes + static_cast<std::int64_t>(registers);
    if (bytes <= bytes_) return;
    memory_ = allocate_bytes(ceil_pow2(bytes));
    bytes_ = ceil_pow2(bytes);
  }

  Frame open(const Program& program, const Launch& launch, const Memory* memories) const {
    Frame frame{.scratch = memory_.get() + work_bytes, .work = memory_.get(), .memories = memories};
    frame.scalars = &element<std::uint64_t>(frame.scratch + program.scratch_bytes);
    frame.tiles = reinterpret_cast<Strided*>(std::ranges::copy(program.scalars, frame.scalars).out);
    std::fill_n(frame.tiles, program.tiles, Strided{});
    std::ranges::copy(std::array{launch.grid.x, launch.grid.y, launch.grid.z},
                      frame.scalars + Program::first_grid_size);
    std::ranges::copy(launch.scalars, frame.scalars + Program::first_parameter);
    return frame;
  }

 private:
  std::shared_ptr<std::byte> memory_;
  std::int64_t bytes_ = 0;
};

/// The blocks of one launch, which threads claim in order: many at a time at first, and fewer towards the end.
class BlockQueue {
 public:
  BlockQueue(const Grid& grid, int threads) : grid_(grid), shares_(threads == 1 ? 1 : 2 * threads) {}

  /// The thread that `listens` for an interrupt stops them all.
  void drain(const Program& program, Frame frame, bool listens) {
    const std::int64_t count = block_count(grid_);
    for (std::int64_t first = next_; first < count;) {
      const std::int64_t end = first + ceil_div(count - first, shares_);
      if (!next_.compare_exchange_weak(first, end)) continue;
      for (; first < end; ++first) {
        if (listens && is_interrupted()) interrupted_ = true;
        if (interrupted_.load(std::memory_order_relaxed)) return;
        run_block(program, frame, first);
      }
      first = next_;
    }
  }

  bool interrupted() const { return interrupted_; }

  /// Of the first block that had one, so that the error does not depend on timing.
  const Failure& failure() const { return failure_; }

 private:
  void run_block(const Program& program, Frame& frame, std::int64_t block) {
    const std::int64_t row = block / grid_.x;
    std::ranges::copy(std::array{block % grid_.x, row % grid_.y, row / grid_.y},
                      frame.scalars + Program::first_block_id);
    run(program.steps, frame);
    if (frame.failure.message == nullptr) return;
    const std::scoped_lock lock(mutex_);
    if (block < failed_block_) {
      failed_block_ = block;
      failure_ = frame.failure;
    }
    frame.failure = {};
  }

  Grid grid_;
  std::int64_t shares_;
  std::mutex mutex_;
  std::int64_t failed_block_ = INT64_MAX;
  Failure failure_;
  std::atomic<bool> interrupted_ = false;
  alignas(64) std::atomic<std::int64_t> next_ = 0;
};

/// A usual core at 3 GHz starts two vector multiply-adds a cycle. Some eight cores draw all that memory gives.
Rates typical_rates(int threads, const InstructionSet& instructions) {
  constexpr double clock = 3e9;
  const int lanes = instructions.vector_bytes / itemsize(float32);
  return {.bandwidth = 4 * clock * std::min(threads, 8),
          .cache_bandwidth = 10 * clock * threads,
          .flops = 4 * lanes * clock * threads,
          .launch_seconds = 1e-6,
          .barrier_seconds = 0};  // A block is one thread.
}

class CpuDevice final : public backend::Device, public backend::MemoryGauge {
 public:
  CpuDevice(const DeviceOptions& options, int threads)
      : instructions_(instruction_set(options.baseline)),
        identity_{
            .name = "cpu",
            .description = str(processor_name(), " (", instructions_.name, to_string(instructions_.extensions), ")"),
            .target = {.compute_units = threads,
                       .local_bytes = core_cache_bytes(),
                       .rates = typical_rates(threads, instructions_)},
            .options = options},
        workspaces_(threads),
        pool_(threads) {}

  const Identity& identity() const override { return identity_; }

  std::int64_t free_bytes(std::int64_t held) const override { return host_memory_bytes() - held; }

  std::shared_ptr<backend::Buffer> allocate(std::int64_t bytes) override {
    const std::shared_ptr<std::byte> memory = allocate_bytes(bytes);
    return borrow(memory.get(), memory);
  }

  std::shared_ptr<backend::Buffer> borrow(void* address, std::shared_ptr<void> owner) override {
    return std::make_shared<HostBuffer>(address, std::move(owner));
  }

  void upload(backend::Buffer& buffer, std::int64_t offset, std::span<const std::byte> bytes) override {
    const std::scoped_lock lock(mutex_);
    std::ranges::copy(bytes, address_of(buffer, offset));
  }

  void download(const backend::Buffer& buffer, std::int64_t offset, std::span<std::byte> bytes) override {
    const std::scoped_lock lock(mutex_);
    std::copy_n(address_of(buffer, offset), bytes.size(), bytes.begin());
  }

  std::shared_ptr<const backend::Executable> compile(const ir::Kernel& kernel) override {
    return std::make_shared<Program>(cpu::compile(kernel, instructions_));
  }

  void run(std::span<const Launch> launches) override {
    const std::scoped_lock lock(mutex_);
    for (const Launch& launch : launches) {
      if (block_count(launch.grid) > 0) execute(static_cast<const Program&>(*launch.kernel), launch);
    }
  }

  std::unique_ptr<backend::Recording> record() override { return std::make_unique<Relaunch>(*this); }

  void synchronize() override { const std::scoped_lock lock(mutex_); }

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
  void bind(const Program& program, const std::vector<Binding>& bindings) {
    memories_.clear();
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      bool constant = !program.writes[i];
      for (std::size_t j = 0; constant && j < bindings.size(); ++j) {
        constant = !program.writes[j] || !overlap(bindings[i], bindings[j]);
      }
      memories_.push_back({address_of(bindings[i], bindings[i].origin), constant});
    }
  }

  void execute(const Program& program, const Launch& launch) {
    constexpr double worth_sharing = 1 << 15;  // Less work is done before another core has heard of it.
    const std::int64_t blocks = block_count(launch.grid);
    const bool alone = blocks == 1 || program.work * static_cast<double>(blocks) < worth_sharing;
    const int threads = alone ? 1 : identity_.target.compute_units;
    for (int thread = 0; thread < threads; ++thread) workspaces_[thread].reserve(program);
    bind(program, launch.buffers);

    BlockQueue queue(launch.grid, threads);
    const auto job = [&](int thread) {
      queue.drain(program, workspaces_[thread].open(program, launch, memories_.data()), thread == 0);
    };
    if (threads == 1) {
      job(0);
    } else {
      pool_.run(std::cref(job));
    }
    const Failure& failure = queue.failure();
    if (queue.interrupted()) throw_interrupt();
    if (failure.message != nullptr) {
      failures_.push_back({launch.report, backend::check_error(*failure.message, failure.values)});
    }
  }

  InstructionSet instructions_;
  Identity identity_;
  std::mutex mutex_;  // Guards all below, and orders the work.
  std::vector<Workspace> workspaces_;
  std::vector<Memory> memories_;
  std::vector<backend::FailedLaunch> failures_;
  ThreadPool pool_;
};

}  // namespace
}  // namespace tegula::cpu

std::shared_ptr<tegula::backend::Device> tegula::backend::open_cpu(const DeviceOptions& options) {
  require(options.threads >= 0, "cpu: threads must not be negative, but is ", options.threads);
  const auto device = std::make_shared<cpu::CpuDevice>(options, options.threads > 0 ? options.threads : core_count());
  return options.checked ? cpu::open_checked(device->identity()) : device;
}
