// A CUDA card as a device.
#include "device/device.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "codegen/codegen.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "device/checks.h"
#include "device/cuda/compiler.h"
#include "device/cuda/graph.h"
#include "device/cuda/memory.h"
#include "device/disk_cache.h"
#include "device/memory_gauge.h"

namespace tegula::cuda {
namespace {

using backend::Buffer;
using backend::Launch;
using codegen::CheckReport;

int attribute(CUdevice card, CUdevice_attribute which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, card), "asking about the device");
  return value;
}

std::string card_name(CUdevice card) {
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, card), "asking for the device's name");
  return name.data();
}

/// The newest architecture that NVRTC knows and the card runs: machine code serves later cards of one major version.
Card describe(CUdevice card) {
  const double memory_hertz = 1e3 * attribute(card, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  return {.multiprocessors = attribute(card, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .shared_bytes = attribute(card, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .hertz = 1e3 * attribute(card, CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
          .bandwidth = 2 * memory_hertz * attribute(card, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8};
}

Architecture architecture_of(CUdevice card, bool baseline) {
  const int major = attribute(card, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int capability = 10 * major + attribute(card, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (capability < baseline_capability) {
    fail(ErrorCode::unavailable, card_name(card), " is sm_", capability, ", and the CUDA back end needs sm_",
         baseline_capability, " or later; use webgpu");
  }
  int best = 0;
  for (const int known : nvrtc_capabilities()) {
    if (known / 10 == major && known <= capability) best = std::max(best, known);
  }
  if (best == 0) fail(ErrorCode::unavailable, "NVRTC ", nvrtc_version(), " is too old for sm_", capability);
  return {best, baseline};
}

class Device final : public backend::Device, public backend::MemoryGauge, public std::enable_shared_from_this<Device> {
 public:
  /// Needs a `Scope` of `stream`.
  Device(Identity identity, Architecture architecture, std::shared_ptr<const Stream> stream)
      : identity_(std::move(identity)),
        architecture_(architecture),
        stream_(std::move(stream)),
        loans_(std::make_shared<Loans>(stream_)),
        disk_cache_(identity_.options.cache_folder),
        landing_(allocate_pinned(small_download_bytes + reports_bytes)),
        reports_(cuda::allocate(stream_, reports_bytes)) {
    clear_reports(0, backend::max_reports);
  }

  const Identity& identity() const override { return identity_; }

  std::int64_t free_bytes(std::int64_t /*held*/) const override {
    const Stream::Scope scope(*stream_);
    std::size_t free = 0, total = 0;
    check(driver().cuMemGetInfo(&free, &total), "asking for the free memory");
    return static_cast<std::int64_t>(free);
  }

  std::shared_ptr<Buffer> allocate(std::int64_t bytes) override { return cuda::allocate(stream_, bytes); }

  std::shared_ptr<Buffer> borrow(void* address, std::shared_ptr<void> owner) override {
    return loans_->borrow(address, std::move(owner));
  }

  void upload(Buffer& buffer, std::int64_t offset, std::span<const std::byte> bytes) override {
    const Stream::Scope scope(*stream_);
    uploader_.upload(*stream_, address_of(buffer, offset), bytes);
  }

  void download(const Buffer& buffer, std::int64_t offset, std::span<std::byte> bytes) override {
    read(address_of(buffer, offset), bytes);
    loans_->settle();
  }

  void synchronize() override {
    read(0, {});
    loans_->settle();
  }

  std::vector<backend::FailedLaunch> take_failures() override { return checks_.take_failures(); }

  std::shared_ptr<const backend::Executable> compile(const ir::Kernel& kernel) override {
    codegen::Program program = codegen::lower(kernel, identity_.target);
    const Cubin cubin = cuda::compile(codegen::print_cuda(program), architecture_, &disk_cache_,
                                      kernel.hints.prefetch ? program.threads : 0);
    const CheckSite site{address_of(*reports_), checks_.add(program.checks)};
    return std::make_shared<Kernel>(stream_, std::move(program), cubin.image, identity_.target.compute_units, site);
  }

  void run(std::span<const Launch> launches) override {
    const Stream::Scope scope(*stream_);
    Call call;
    for (const Launch& launch : launches) {
      if (is_empty(launch.grid)) continue;
      check_interrupt();
      call.assign(launch);
      call.enqueue(*stream_);
      note_checks({&launch, 1});
    }
  }

  std::unique_ptr<backend::Recording> record() override { return std::make_unique<Recording>(shared_from_this()); }

  double time(const std::function<void()>& work) override {
    const Stream::Scope scope(*stream_);
    const Event start = stream_->mark(CU_EVENT_DEFAULT);
    work();
    const Event stop = stream_->mark(CU_EVENT_DEFAULT);
    synchronize();
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, start.get(), stop.get()), "reading the device's clock");
    return milliseconds / 1e3;
  }

  backend::ForeignStream stream() const override { return reinterpret_cast<backend::ForeignStream>(stream_->handle()); }

  void precede(backend::ForeignStream other) override {
    // DLPack's numbers for the default streams are the driver's own handles for them.
    auto* const handle = reinterpret_cast<CUstream>(other);  // NOLINT(performance-no-int-to-ptr)
    // Ours takes turns with the legacy one by itself.
    if (handle == stream_->handle() || handle == CU_STREAM_LEGACY) return;
    const Stream::Scope scope(*stream_);
    check(driver().cuStreamWaitEvent(handle, stream_->mark().get(), 0), "ordering another library's stream");
  }

 private:
  static constexpr std::size_t small_download_bytes = std::size_t{1} << 20;
  static constexpr std::size_t reports_bytes = backend::max_reports * sizeof(CheckReport);

  class Recording final : public backend::Recording {
   public:
    explicit Recording(std::shared_ptr<Device> device) : device_(std::move(device)) {}

    ~Recording() override {
      const Stream::Scope scope(*device_->stream_);
      graph_.reset();
    }

    void replay(std::span<const Launch> launches) override {
      const std::scoped_lock lock(mutex_);
      // A graph costs more than it saves for a launch or two, and for a list that runs once.
      if (launches.size() <= 2 || !std::exchange(ran_, true)) {
        device_->run(launches);
        return;
      }
      const Stream::Scope scope(*device_->stream_);
      std::unique_ptr<Graph> graph = graph_ ? std::move(graph_) : std::make_unique<Graph>(launches);
      graph->enqueue(*device_->stream_, launches);
      graph_ = std::move(graph);
      device_->note_checks(launches);
    }

   private:
    std::shared_ptr<Device> device_;
    std::mutex mutex_;
    bool ran_ = false;
    std::unique_ptr<Graph> graph_;
  };

  /// Called after `launches` are enqueued, so that whoever sees the count reads the reports after them.
  void note_checks(std::span<const Launch> launches) {
    for (const Launch& launch : launches) {
      if (Kernel::of(launch).has_checks()) expect_reports(launch.report + 1);
    }
  }

  void expect_reports(std::uint32_t count) {
    for (std::uint32_t due = reports_due_; due < count && !reports_due_.compare_exchange_weak(due, count);) {
    }
  }

  void clear_reports(std::int64_t first, std::size_t count) {
    const CUdeviceptr start = address_of(*reports_) + first * sizeof(CheckReport);
    check(driver().cuMemsetD8Async(start, 0, count * sizeof(CheckReport), stream_->handle()), "clearing checks");
  }

  /// Copies to the host, with the reports that kernels may have written, and waits once for both.
  void read(CUdeviceptr source, std::span<std::byte> bytes) {
    const Stream::Scope scope(*stream_);
    const std::scoped_lock lock(landing_mutex_);
    const auto fetch = [&](std::byte* to, CUdeviceptr from, std::size_t size) {
      if (size > 0) check(driver().cuMemcpyDtoHAsync(to, from, size, stream_->handle()), "copying to the host");
    };
    const bool is_small = bytes.size() <= small_download_bytes;
    // A copy to pageable memory waits within the driver, where no interrupt is heard.
    if (!is_small) stream_->wait();
    std::byte* const landed = landing_.get() + small_download_bytes;
    const std::span reports(reinterpret_cast<const CheckReport*>(landed), reports_due_.exchange(0));
    try {
      fetch(landed, address_of(*reports_), reports.size_bytes());
      fetch(is_small ? landing_.get() : bytes.data(), source, bytes.size());
      stream_->wait();
    } catch (const Error&) {
      expect_reports(reports.size());
      throw;
    }
    if (is_small) std::copy_n(landing_.get(), bytes.size(), bytes.data());
    // Only those that failed: work that another thread has enqueued meanwhile may be writing to the rest.
    for (const std::uint32_t report : checks_.note(reports)) clear_reports(report, 1);
  }

  Identity identity_;
  Architecture architecture_;
  std::shared_ptr<const Stream> stream_;
  std::shared_ptr<Loans> loans_;
  backend::DiskCache disk_cache_;
  backend::CheckTable checks_;
  Uploader uploader_;
  std::mutex landing_mutex_;
  PinnedMemory landing_;  // A small download, then the reports.
  std::atomic<std::uint32_t> reports_due_ = 0;
  // Last, since destroying it waits for the copies that use the pinned memory above.
  std::shared_ptr<Buffer> reports_;
};

}  // namespace
}  // namespace tegula::cuda

namespace tegula::backend {

int count_cuda_devices() {
  int count = 0;
  cuda::check(cuda::driver().cuDeviceGetCount(&count), "counting devices");
  if (count == 0) fail(ErrorCode::unavailable, "the NVIDIA driver shows no device");
  return count;
}

std::shared_ptr<Device> open_cuda(int index, const DeviceOptions& options) {
  CUdevice card = 0;
  cuda::check(cuda::driver().cuDeviceGet(&card, index), "finding the device");
  const cuda::Architecture architecture = cuda::architecture_of(card, options.baseline);
  Device::Identity identity{.name = str("cuda:", index),
                            .description = cuda::card_name(card),
                            .target = architecture.target(cuda::describe(card)),
                            .options = options};
  const auto stream = std::make_shared<const cuda::Stream>(card);
  const cuda::Stream::Scope scope(*stream);
  return std::make_shared<cuda::Device>(std::move(identity), architecture, stream);
}

}  // namespace tegula::backend
