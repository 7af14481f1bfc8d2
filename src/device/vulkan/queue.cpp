#include "device/vulkan/queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/extent.h"
#include "core/interrupt.h"
#include "device/device.h"

namespace tegula::backend::vulkan {
namespace {

using codegen::CheckReport;

constexpr std::int64_t reports_bytes = max_reports * sizeof(CheckReport);
constexpr std::int64_t counters_bytes = 8;
/// The most that passes through staging memory at once.
constexpr std::int64_t chunk_bytes = std::int64_t{16} << 20;
/// The most that one command can carry within itself.
constexpr std::int64_t inline_bytes = 65536;
constexpr std::uint64_t max_in_flight = 64;
/// Every device takes so many workgroups along an axis.
constexpr std::int64_t max_row_blocks = 65'535;

constexpr VkPipelineStageFlags kernels = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kernels_and_copies = kernels | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags all_writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kernel_accesses = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;

void barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkAccessFlags writes, VkPipelineStageFlags to,
             VkAccessFlags accesses) {
  const VkMemoryBarrier order{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = writes, .dstAccessMask = accesses};
  vk().CmdPipelineBarrier(commands, from, to, 0, 1, &order, 0, nullptr, 0, nullptr);
}

void before_copies(VkCommandBuffer commands) {
  barrier(commands, kernels_and_copies, all_writes, VK_PIPELINE_STAGE_TRANSFER_BIT,
          VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
}

void copy(VkCommandBuffer commands, const Memory& from, std::int64_t source, const Memory& to, std::int64_t destination,
          std::size_t size) {
  const VkBufferCopy region{static_cast<VkDeviceSize>(source), static_cast<VkDeviceSize>(destination), size};
  vk().CmdCopyBuffer(commands, from.buffer, to.buffer, 1, &region);
}

/// For whole words.
void write_inline(VkCommandBuffer commands, const Memory& memory, std::int64_t offset,
                  std::span<const std::byte> bytes) {
  for (std::int64_t done = 0; done < std::ssize(bytes); done += inline_bytes) {
    vk().CmdUpdateBuffer(commands, memory.buffer, offset + done, std::min(inline_bytes, std::ssize(bytes) - done),
                         &bytes[done]);
  }
}

}  // namespace

Queue::Queue(const Context& context, const Allocator& allocator)
    : context_(context),
      allocator_(allocator),
      reports_(allocator.allocate(reports_bytes + counters_bytes, Placement::device)),
      stamps_(context.create(
          vk().CreateQueryPool, vk().DestroyQueryPool,
          {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2})),
      timeline_(context) {
  submit_after_all(
      [&](VkCommandBuffer commands) { vk().CmdFillBuffer(commands, reports_->buffer, 0, VK_WHOLE_SIZE, 0); });
}

std::uint64_t Queue::report_address(std::uint32_t report) const {
  return reports_->address + report * sizeof(CheckReport);
}

std::uint64_t Queue::counters_address() const { return reports_->address + reports_bytes; }

void Queue::clear_report(std::uint32_t report) {
  const CheckReport blank;
  write(*reports_, report * std::int64_t{sizeof blank}, std::as_bytes(std::span(&blank, 1)));
}

std::uint64_t Queue::submit(std::vector<Commands> commands) {
  if (timeline_.last() > max_in_flight) timeline_.wait(timeline_.last() - max_in_flight);
  return timeline_.submit(std::move(commands));
}

std::uint64_t Queue::submit_after_all(const std::function<void(VkCommandBuffer)>& encode) {
  return submit({timeline_.record(false, [&](VkCommandBuffer commands) {
    before_copies(commands);
    encode(commands);
  })});
}

void Queue::write(const Memory& memory, std::int64_t offset, std::span<const std::byte> bytes) {
  context_.require_usable();
  if (bytes.empty()) return;
  const std::scoped_lock lock(mutex_);
  const bool is_small = std::ssize(bytes) <= inline_bytes;
  // Work under way may still use what the memory held. Only a large copy is worth waiting for that.
  if (memory.mapped != nullptr && (!is_small || timeline_.is_idle())) {
    timeline_.wait(timeline_.last());
    std::memcpy(memory.mapped + offset, bytes.data(), bytes.size());
  } else if (is_small && offset % 4 == 0 && bytes.size() % 4 == 0) {
    submit_after_all([&](VkCommandBuffer commands) { write_inline(commands, memory, offset, bytes); });
  } else {
    for (std::int64_t done = 0; done < std::ssize(bytes); done += chunk_bytes) {
      stage(memory, offset + done, bytes.subspan(done, std::min(chunk_bytes, std::ssize(bytes) - done)));
    }
  }
}

void Queue::stage(const Memory& memory, std::int64_t offset, std::span<const std::byte> bytes) {
  Stage& stage = stages_[0];
  if (stage.used + std::ssize(bytes) > chunk_bytes) {
    timeline_.wait(stages_[1].submission);
    std::swap(stage, stages_[1]);
    stage.used = 0;
  }
  if (!stage.memory) stage.memory = allocator_.allocate(chunk_bytes, Placement::upload);
  std::memcpy(stage.memory->mapped + stage.used, bytes.data(), bytes.size());
  stage.submission = submit_after_all(
      [&](VkCommandBuffer commands) { copy(commands, *stage.memory, stage.used, memory, offset, bytes.size()); });
  stage.used += round_up(std::ssize(bytes), 256);
}

void Queue::reserve(std::shared_ptr<const ArgumentBuffer>& buffer, std::int64_t bytes) {
  if (buffer && buffer->capacity >= bytes) return;
  auto made = std::make_shared<ArgumentBuffer>();
  made->capacity = ceil_pow2(bytes);
  made->memory =
      allocator_.allocate(made->capacity + max_argument_bytes, Placement::device, VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT);
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
  made->pool = context_.create(
      vk().CreateDescriptorPool, vk().DestroyDescriptorPool,
      {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &size});
  VkDescriptorSetLayout layout = context_.set_layout();
  const VkDescriptorSetAllocateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                         .descriptorPool = made->pool.get(),
                                         .descriptorSetCount = 1,
                                         .pSetLayouts = &layout};
  context_.check(vk().AllocateDescriptorSets(context_.device(), &info, &made->set), "bind arguments");
  const VkDescriptorBufferInfo range{made->memory->buffer, 0, max_argument_bytes};
  const VkWriteDescriptorSet binding{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = made->set,
                                     .descriptorCount = 1,
                                     .descriptorType = size.type,
                                     .pBufferInfo = &range};
  vk().UpdateDescriptorSets(context_.device(), 1, &binding, 0, nullptr);
  retire(std::exchange(buffer, std::move(made)));
}

void Queue::encode(VkCommandBuffer commands, std::span<const Dispatch> dispatches, VkDescriptorSet set) const {
  barrier(commands, kernels_and_copies, all_writes, kernels, kernel_accesses | VK_ACCESS_UNIFORM_READ_BIT);
  const Dispatch* last = nullptr;
  for (const Dispatch& dispatch : dispatches) {
    if (dispatch.waits && last != nullptr)
      barrier(commands, kernels, VK_ACCESS_SHADER_WRITE_BIT, kernels, kernel_accesses);
    if (last == nullptr || dispatch.pipeline != last->pipeline) {
      vk().CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch.pipeline);
    }
    vk().CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, context_.layout(), 0, 1, &set, 1,
                               &dispatch.arguments);
    if (last == nullptr || dispatch.blocks != last->blocks) {
      vk().CmdPushConstants(commands, context_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof dispatch.blocks,
                            &dispatch.blocks);
    }
    const std::int64_t count = dispatch.blocks.end - dispatch.blocks.first;
    const std::int64_t rows = ceil_div(count, max_row_blocks);
    vk().CmdDispatch(commands, ceil_div(count, rows), rows, 1);
    last = &dispatch;
  }
}

void Queue::stamp(VkCommandBuffer commands, std::uint32_t which) const {
  vk().CmdResetQueryPool(commands, stamps_.get(), which, 1);
  vk().CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, stamps_.get(), which);
}

void Queue::dispatch(const Work& work, Recorded* recorded) {
  if (work.submissions.empty()) return;
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const ArgumentBuffer>& arguments = recorded != nullptr ? recorded->arguments : passing_arguments_;
  reserve(arguments, work.arguments.size());
  reports_due_ = std::max(reports_due_, work.reports);

  std::vector<Commands> batch;
  const bool is_stale = !work.arguments.stale().empty();
  if (is_stale || stopwatch_ == Stopwatch::ready) {
    // The arguments change in the queue's order, so work that is still running sees the old ones.
    batch.push_back(timeline_.record(false, [&](VkCommandBuffer commands) {
      if (is_stale) before_copies(commands);
      for (const Uniforms::Range& range : work.arguments.stale())
        write_inline(commands, *arguments->memory, range.begin, work.arguments.bytes(range));
      if (stopwatch_ == Stopwatch::ready) stamp(commands, 0);
    }));
  }
  for (std::size_t index = 0; index < work.submissions.size(); ++index) {
    const auto record = [&] {
      return timeline_.record(recorded != nullptr, [&](VkCommandBuffer commands) {
        encode(commands, work.submissions[index], arguments->set);
      });
    };
    if (recorded != nullptr && index == recorded->submissions.size()) recorded->submissions.push_back(record());
    batch.push_back(recorded != nullptr ? recorded->submissions[index] : record());
    const bool is_timed = index + 1 == work.submissions.size() && stopwatch_ != Stopwatch::unused;
    if (is_timed) batch.push_back(timeline_.record(false, [&](VkCommandBuffer commands) { stamp(commands, 1); }));
    submit(std::exchange(batch, {}));
    if (is_timed) stopwatch_ = Stopwatch::running;
  }
}

std::vector<CheckReport> Queue::read(const Memory* memory, std::int64_t offset, std::span<std::byte> bytes) {
  context_.require_usable();
  const std::scoped_lock lock(mutex_);
  for (; std::ssize(bytes) > chunk_bytes && memory->mapped == nullptr;
       offset += chunk_bytes, bytes = bytes.subspan(chunk_bytes)) {
    check_interrupt();
    fetch(memory, offset, bytes.first(chunk_bytes), {});
  }
  // The reports ride along, so that a small read is one round trip.
  std::vector<CheckReport> reports(reports_due_);
  fetch(memory, offset, bytes, std::as_writable_bytes(std::span(reports)));
  reports_due_ = 0;
  return reports;
}

void Queue::fetch(const Memory* memory, std::int64_t offset, std::span<std::byte> bytes, std::span<std::byte> reports) {
  if (bytes.empty() && reports.empty()) return timeline_.wait(timeline_.last());
  if (!landing_) landing_ = allocator_.allocate(reports_bytes + chunk_bytes, Placement::download);
  const bool is_staged = !bytes.empty() && memory->mapped == nullptr;
  timeline_.wait(submit_after_all([&](VkCommandBuffer commands) {
    if (!reports.empty()) copy(commands, *reports_, 0, *landing_, 0, reports.size());
    if (is_staged) copy(commands, *memory, offset, *landing_, reports_bytes, bytes.size());
    barrier(commands, kernels_and_copies, all_writes, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  }));
  std::copy_n(landing_->mapped, reports.size(), reports.begin());
  if (!bytes.empty())
    std::copy_n(is_staged ? landing_->mapped + reports_bytes : memory->mapped + offset, bytes.size(), bytes.begin());
}

void Queue::drain() {
  context_.require_usable();
  const std::scoped_lock lock(mutex_);
  timeline_.wait(timeline_.last());
}

std::optional<double> Queue::time(const std::function<void()>& work) {
  std::unique_lock lock(mutex_);
  const Adapter& adapter = context_.adapter();
  const bool is_free = stopwatch_ == Stopwatch::unused && adapter.timestamp_bits > 0;
  if (is_free) stopwatch_ = Stopwatch::ready;
  lock.unlock();
  try {
    work();
  } catch (...) {
    lock.lock();
    if (is_free) stopwatch_ = Stopwatch::unused;
    throw;
  }
  lock.lock();
  if (!is_free || std::exchange(stopwatch_, Stopwatch::unused) != Stopwatch::running) return std::nullopt;

  timeline_.wait(timeline_.last());
  std::array<std::uint64_t, 2> ticks{};
  context_.check(vk().GetQueryPoolResults(context_.device(), stamps_.get(), 0, 2, sizeof ticks, ticks.data(),
                                          sizeof ticks[0], VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                 "read the clock");
  const std::uint64_t elapsed = (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - adapter.timestamp_bits);
  if (elapsed == 0) return std::nullopt;
  return static_cast<double>(elapsed) * adapter.properties.limits.timestampPeriod * 1e-9;
}

}  // namespace tegula::backend::vulkan
