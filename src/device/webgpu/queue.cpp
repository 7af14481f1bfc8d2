#include "device/webgpu/queue.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "codegen/workload.h"
#include "core/extent.h"
#include "core/interrupt.h"
#include "core/text.h"

namespace tegula::backend::webgpu {
namespace {

/// WebGPU copies whole words.
constexpr std::int64_t word_bytes = 4;
/// The most that passes through staging memory at once.
constexpr std::size_t chunk_bytes = std::size_t{15} << 20;
constexpr std::size_t max_in_flight = 32;
/// The device works on one submission while the host encodes the next, so an idle device gets a short one first, and
/// none has more dispatches than this.
constexpr std::size_t max_batch = 256;
constexpr std::size_t first_batch = 16;

std::int64_t word_start(std::int64_t offset) { return offset - offset % word_bytes; }

/// The size of the whole words that hold `size` bytes from `offset` on.
std::int64_t covering_bytes(std::int64_t offset, std::int64_t size) {
  return round_up(offset % word_bytes + size, word_bytes);
}

/// How many of `dispatches` a desktop's watchdog allows in one submission: at least one.
std::size_t count_within_time(std::span<const Dispatch> dispatches) {
  std::size_t count = 1;
  for (double seconds = dispatches[0].seconds; count < dispatches.size(); ++count) {
    seconds += dispatches[count].seconds;
    if (seconds > codegen::Workload::submission_seconds) break;
  }
  return count;
}

template <class T>
std::span<std::byte> bytes_of(T& object) {
  return std::as_writable_bytes(std::span(&object, 1));
}

}  // namespace

Queue::Queue(const Context& context)
    : context_(context),
      queue_(wgpuDeviceGetQueue(context.device())),
      report_stride_(round_up(sizeof(codegen::CheckReport), context.limits().minStorageBufferOffsetAlignment)),
      reports_(context.create_buffer(max_reports * report_stride_,
                                     WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst)) {
  // wgpu zeroes memory at what it takes for its first use, and overlooks a use at a dynamic offset.
  write(reports_.get(), 0, std::vector<std::byte>(max_reports * report_stride_));
}

void Queue::clear_report(std::uint32_t report) {
  codegen::CheckReport blank;
  write(reports_.get(), report * report_stride_, bytes_of(blank));
}

void Queue::write(WGPUBuffer buffer, std::int64_t offset, std::span<const std::byte> bytes) {
  fork_guard.require_unforked();
  const std::scoped_lock lock(mutex_);
  while (!bytes.empty()) {
    std::size_t size = std::min(bytes.size(), chunk_bytes) / word_bytes * word_bytes;
    if (size == 0 || offset % word_bytes != 0) {
      size = std::min<std::size_t>(bytes.size(), word_bytes - offset % word_bytes);
      write_within_word(buffer, offset, bytes.first(size));
    } else {
      write_words(buffer, offset, bytes.first(size));
    }
    offset += static_cast<std::int64_t>(size);
    bytes = bytes.subspan(size);
  }
}

void Queue::write_words(WGPUBuffer buffer, std::int64_t offset, std::span<const std::byte> bytes) {
  wgpuQueueWriteBuffer(queue_.get(), buffer, offset, bytes.data(), bytes.size());
  context_.check("copy to the device");
  // Each write holds staging memory until it has been submitted and done.
  unsubmitted_bytes_ += round_up(std::ssize(bytes), 4096);
  if (std::cmp_less(unsubmitted_bytes_, chunk_bytes)) return;
  submit({});
  wait_until_in_flight(1);
}

void Queue::write_within_word(WGPUBuffer buffer, std::int64_t offset, std::span<const std::byte> bytes) {
  std::array<std::byte, word_bytes> word{};
  fetch(std::array{Copy{buffer, word_start(offset), word}});
  std::ranges::copy(bytes, word.begin() + offset % word_bytes);
  write_words(buffer, word_start(offset), word);
}

void Queue::dispatch(std::span<const Dispatch> dispatches) {
  const std::scoped_lock lock(mutex_);
  std::size_t batch = in_flight_.empty() && !stopwatch_.stamps ? first_batch : max_batch;
  while (!dispatches.empty()) {
    const std::size_t count = count_within_time(dispatches.first(std::min(batch, dispatches.size())));
    submit_pass(dispatches.first(count));
    dispatches = dispatches.subspan(count);
    batch = std::min(3 * batch, max_batch);
  }
}

void Queue::submit_pass(std::span<const Dispatch> dispatches) {
  submit([&](WGPUCommandEncoder encoder) {
    const WGPUComputePassTimestampWrites stamps{
        .querySet = stopwatch_.stamps.get(),
        .beginningOfPassWriteIndex = stopwatch_.started ? WGPU_QUERY_SET_INDEX_UNDEFINED : 0,
        .endOfPassWriteIndex = 1};
    const WGPUComputePassDescriptor descriptor{.timestampWrites = stopwatch_.stamps ? &stamps : nullptr};
    const Owned<WGPUComputePassEncoder> pass(wgpuCommandEncoderBeginComputePass(encoder, &descriptor));
    for (const Dispatch& dispatch : dispatches) {
      wgpuComputePassEncoderSetPipeline(pass.get(), dispatch.pipeline);
      const auto offset = static_cast<std::uint32_t>(dispatch.report.value_or(0) * report_stride_);
      wgpuComputePassEncoderSetBindGroup(pass.get(), 0, dispatch.group, dispatch.report ? 1 : 0, &offset);
      wgpuComputePassEncoderDispatchWorkgroups(pass.get(), dispatch.x, dispatch.y, 1);
      if (dispatch.report) reports_due_ = std::max(reports_due_, *dispatch.report + 1);
    }
    wgpuComputePassEncoderEnd(pass.get());
  });
  stopwatch_.started = stopwatch_.stamps != nullptr;
}

std::vector<codegen::CheckReport> Queue::read(WGPUBuffer buffer, std::int64_t offset, std::span<std::byte> bytes) {
  fork_guard.require_unforked();
  const std::scoped_lock lock(mutex_);
  for (; bytes.size() > chunk_bytes; offset += chunk_bytes, bytes = bytes.subspan(chunk_bytes)) {
    fetch(std::array{Copy{buffer, offset, bytes.first(chunk_bytes)}});
  }
  // The reports ride along, so that a small read is one round trip.
  std::vector<std::byte> spaced(reports_due_ * report_stride_);
  std::vector<Copy> copies;
  if (!bytes.empty()) copies.push_back({buffer, offset, bytes});
  if (!spaced.empty()) copies.push_back({reports_.get(), 0, spaced});
  fetch(copies);
  std::vector<codegen::CheckReport> reports(std::exchange(reports_due_, 0));
  for (std::size_t i = 0; i < reports.size(); ++i)
    std::memcpy(&reports[i], &spaced[i * report_stride_], sizeof reports[i]);
  return reports;
}

void Queue::drain() {
  fork_guard.require_unforked();
  const std::scoped_lock lock(mutex_);
  fetch({});
}

void Queue::fetch(std::span<const Copy> copies) {
  if (copies.empty()) {
    if (unsubmitted_bytes_ > 0) submit({});
    wait_until_in_flight(0);
    return;
  }
  std::vector<std::int64_t> places{0};
  for (const Copy& copy : copies) {
    places.push_back(places.back() + covering_bytes(copy.offset, std::ssize(copy.destination)));
  }
  const std::int64_t total = places.back();
  if (!staging_ || std::cmp_less(wgpuBufferGetSize(staging_.get()), total)) {
    staging_ = context_.create_buffer(ceil_pow2(total), WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
  }
  submit([&](WGPUCommandEncoder encoder) {
    for (std::size_t i = 0; i < copies.size(); ++i) {
      wgpuCommandEncoderCopyBufferToBuffer(encoder, copies[i].buffer, word_start(copies[i].offset), staging_.get(),
                                           places[i], places[i + 1] - places[i]);
    }
  });

  // No interrupt is heard from here on, so little is left to wait for: the copy, and the submission before it.
  wait_until_in_flight(2);
  // Only a thread that holds the lock polls, so the callback runs on this one, during the wait.
  bool mapped = false;
  const auto note = [](WGPUMapAsyncStatus status, WGPUStringView, void* flag, void*) {
    *static_cast<bool*>(flag) = status == WGPUMapAsyncStatus_Success;
  };
  wgpuBufferMapAsync(staging_.get(), WGPUMapMode_Read, 0, total,
                     {.mode = WGPUCallbackMode_AllowProcessEvents, .callback = note, .userdata1 = &mapped});
  wgpuDevicePoll(context_.device(), 1, &in_flight_.back());
  in_flight_.clear();
  context_.check("copy from the device");
  if (!mapped) fail(ErrorCode::device_lost, context_.name(), ": cannot map the device's memory");

  const auto* staged = static_cast<const std::byte*>(wgpuBufferGetConstMappedRange(staging_.get(), 0, total));
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const std::span<std::byte> destination = copies[i].destination;
    std::memcpy(destination.data(), staged + places[i] + copies[i].offset % word_bytes, destination.size());
  }
  wgpuBufferUnmap(staging_.get());
}

// Earlier writes go with any submission, even one with nothing to encode.
void Queue::submit(const std::function<void(WGPUCommandEncoder)>& encode) {
  Owned<WGPUCommandBuffer> commands;
  if (encode) {
    const Owned<WGPUCommandEncoder> encoder(wgpuDeviceCreateCommandEncoder(context_.device(), nullptr));
    encode(encoder.get());
    commands.reset(wgpuCommandEncoderFinish(encoder.get(), nullptr));
  }
  context_.check("submit work");
  WGPUCommandBuffer only = commands.get();
  in_flight_.push_back(wgpuQueueSubmitForIndex(queue_.get(), commands ? 1 : 0, &only));
  unsubmitted_bytes_ = 0;
  wait_until_in_flight(max_in_flight);
}

void Queue::wait_until_in_flight(std::size_t count) {
  context_.check("wait for work");
  for (; in_flight_.size() > count; in_flight_.pop_front()) {
    check_interrupt();
    wgpuDevicePoll(context_.device(), 1, &in_flight_.front());
  }
}

std::optional<double> Queue::time(const std::function<void()>& work) {
  std::unique_lock lock(mutex_);
  if (stopwatch_.stamps || !context_.has(WGPUFeatureName_TimestampQuery)) {
    lock.unlock();
    work();
    return std::nullopt;
  }
  const WGPUQuerySetDescriptor descriptor{.type = WGPUQueryType_Timestamp, .count = 2};
  Owned<WGPUQuerySet> stamps(wgpuDeviceCreateQuerySet(context_.device(), &descriptor));
  context_.check("start a timer");
  stopwatch_.stamps = std::move(stamps);
  lock.unlock();
  try {
    work();
  } catch (...) {
    lock.lock();
    stopwatch_ = {};
    throw;
  }
  lock.lock();
  const Stopwatch stopwatch = std::exchange(stopwatch_, {});
  if (!stopwatch.started) return std::nullopt;

  std::array<std::uint64_t, 2> ticks{};
  const Owned<WGPUBuffer> resolved =
      context_.create_buffer(sizeof ticks, WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc);
  submit([&](WGPUCommandEncoder encoder) {
    wgpuCommandEncoderResolveQuerySet(encoder, stopwatch.stamps.get(), 0, 2, resolved.get(), 0);
  });
  fetch(std::array{Copy{resolved.get(), 0, bytes_of(ticks)}});
  if (ticks[1] <= ticks[0]) return std::nullopt;
  return static_cast<double>(ticks[1] - ticks[0]) * wgpuQueueGetTimestampPeriod(queue_.get()) * 1e-9;
}

}  // namespace tegula::backend::webgpu
