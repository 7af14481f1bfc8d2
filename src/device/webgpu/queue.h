// The ordered work of one device: copies, dispatches and waits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "codegen/codegen.h"
#include "device/device.h"
#include "device/webgpu/context.h"

namespace tegula::backend::webgpu {

struct Dispatch {
  WGPUComputePipeline pipeline = nullptr;
  WGPUBindGroup group = nullptr;
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::optional<std::uint32_t> report;  ///< If its kernel has checks.
  double seconds = 0;                   ///< As `Workload` estimates.
};

/// Threads may share it. Dispatches are submitted before `dispatch` returns, so their buffers may then be destroyed.
class Queue {
 public:
  explicit Queue(const Context& context);

  /// A dispatch moves it to its own by a dynamic offset, which costs no write to its uniforms.
  BufferRange first_report() const { return {reports_.get(), 0, sizeof(codegen::CheckReport)}; }
  void clear_report(std::uint32_t report);

  void write(WGPUBuffer buffer, std::int64_t offset, std::span<const std::byte> bytes);
  void dispatch(std::span<const Dispatch> dispatches);

  /// Waits for all work so far, and fills `bytes`, which may be empty. Gives the first reports, as far as kernels may
  /// have written to them since the last call.
  std::vector<codegen::CheckReport> read(WGPUBuffer buffer, std::int64_t offset, std::span<std::byte> bytes);
  /// Waits for all work so far, which frees the memory of destroyed buffers.
  void drain();

  /// The seconds from the start of the first dispatch that `work` makes to the end of its last, by the device's clock.
  /// Nothing if there is no such clock, or it is in use, or `work` dispatches nothing.
  std::optional<double> time(const std::function<void()>& work);

 private:
  struct Copy {
    WGPUBuffer buffer = nullptr;
    std::int64_t offset = 0;
    std::span<std::byte> destination;
  };
  struct Stopwatch {
    Owned<WGPUQuerySet> stamps;
    bool started = false;
  };

  // These need the lock held.
  void write_words(WGPUBuffer buffer, std::int64_t offset, std::span<const std::byte> bytes);
  void write_within_word(WGPUBuffer buffer, std::int64_t offset, std::span<const std::byte> bytes);
  void fetch(std::span<const Copy> copies);
  void submit_pass(std::span<const Dispatch> dispatches);
  void submit(const std::function<void(WGPUCommandEncoder)>& encode);
  void wait_until_in_flight(std::size_t count);

  const Context& context_;
  Owned<WGPUQueue> queue_;
  std::int64_t report_stride_;
  Owned<WGPUBuffer> reports_;

  std::mutex mutex_;
  std::deque<WGPUSubmissionIndex> in_flight_;
  std::int64_t unsubmitted_bytes_ = 0;
  std::uint32_t reports_due_ = 0;
  Owned<WGPUBuffer> staging_;
  Stopwatch stopwatch_;
};

}  // namespace tegula::backend::webgpu
