#include "device/vulkan/timeline.h"

#include <algorithm>

#include "core/interrupt.h"

namespace tegula::backend::vulkan {
namespace {

/// How long a wait goes without hearing an interrupt.
constexpr std::uint64_t patience_nanoseconds = 50'000'000;

}  // namespace

Timeline::Timeline(const Context& context) : context_(context) {
  vk().GetDeviceQueue(context.device(), context.adapter().queue_family, 0, &queue_);
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  semaphore_ = context.create(vk().CreateSemaphore, vk().DestroySemaphore,
                              {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type});
  pool_ = context.create(vk().CreateCommandPool, vk().DestroyCommandPool,
                         {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                          .queueFamilyIndex = context.adapter().queue_family});
}

Timeline::~Timeline() {
  if (!fork_guard.is_forked()) vk().QueueWaitIdle(queue_);
  retired_.clear();
}

Commands Timeline::record(bool repeats, const std::function<void(VkCommandBuffer)>& encode) {
  context_.require_usable();
  VkCommandBuffer handle = VK_NULL_HANDLE;
  if (const std::scoped_lock lock(mutex_); !spare_.empty()) {
    handle = spare_.back();
    spare_.pop_back();
  }
  if (handle == VK_NULL_HANDLE) {
    const VkCommandBufferAllocateInfo info{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_.get(), .commandBufferCount = 1};
    context_.check(vk().AllocateCommandBuffers(context_.device(), &info, &handle), "record work");
  }
  Commands commands(handle, [this](VkCommandBuffer unused) {
    if (fork_guard.is_forked()) return;
    const std::scoped_lock lock(mutex_);
    spare_.push_back(unused);
  });
  const VkCommandBufferBeginInfo begin{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
      .flags = repeats ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  context_.check(vk().BeginCommandBuffer(handle, &begin), "record work");
  encode(handle);
  context_.check(vk().EndCommandBuffer(handle), "record work");
  return commands;
}

std::uint64_t Timeline::submit(std::vector<Commands> commands) {
  context_.require_usable();
  std::vector<VkCommandBuffer> handles(commands.size());
  std::ranges::transform(commands, handles.begin(), [](const Commands& one) { return one.get(); });
  const std::uint64_t number = last_ + 1;
  VkSemaphore semaphore = semaphore_.get();
  const VkTimelineSemaphoreSubmitInfo signal{.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                             .signalSemaphoreValueCount = 1,
                                             .pSignalSemaphoreValues = &number};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &signal,
                          .commandBufferCount = static_cast<std::uint32_t>(handles.size()),
                          .pCommandBuffers = handles.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &semaphore};
  context_.check(vk().QueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "submit work");
  last_ = number;
  retire(std::make_shared<std::vector<Commands>>(std::move(commands)));
  return number;
}

std::uint64_t Timeline::done() const {
  std::uint64_t value = 0;
  // A lost device does nothing more. Waits and submissions tell the caller so.
  const VkResult result = vk().GetSemaphoreCounterValue(context_.device(), semaphore_.get(), &value);
  return result == VK_ERROR_DEVICE_LOST ? UINT64_MAX : value;
}

void Timeline::wait(std::uint64_t submission) {
  context_.require_usable();
  if (done() < submission) check_interrupt();  // A long run of short waits must hear one too.
  VkSemaphore semaphore = semaphore_.get();
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &semaphore,
                                 .pValues = &submission};
  VkResult result = VK_SUCCESS;
  while ((result = vk().WaitSemaphores(context_.device(), &info, patience_nanoseconds)) == VK_TIMEOUT)
    check_interrupt();
  context_.check(result, "wait for work");
  // Some drivers end the waits of a lost device by giving its semaphores the largest value.
  const std::uint64_t reached = done();
  if (reached == UINT64_MAX) context_.check(VK_ERROR_DEVICE_LOST, "wait for work");
  collect(reached);
}

void Timeline::retire(std::shared_ptr<const void> object) {
  if (fork_guard.is_forked()) return;
  {
    const std::scoped_lock lock(mutex_);
    retired_.emplace_back(last_, std::move(object));
  }
  collect(done());
}

void Timeline::collect(std::uint64_t done) {
  std::vector<std::shared_ptr<const void>> unused;  // Destroyed without the lock, which command buffers take.
  const std::scoped_lock lock(mutex_);
  for (; !retired_.empty() && retired_.front().first <= done; retired_.pop_front()) {
    unused.push_back(std::move(retired_.front().second));
  }
}

}  // namespace tegula::backend::vulkan
