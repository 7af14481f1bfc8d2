// The submissions of one device, which are numbered in order, and what must live until they are done.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "device/vulkan/context.h"

namespace tegula::backend::vulkan {

/// A command buffer, which is used again once its last owner is gone.
using Commands = std::shared_ptr<std::remove_pointer_t<VkCommandBuffer>>;

/// Only `retire` may be called by several threads at once.
class Timeline {
 public:
  explicit Timeline(const Context& context);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  /// Unless `repeats`, the commands are submitted just once.
  Commands record(bool repeats, const std::function<void(VkCommandBuffer)>& encode);
  /// Gives the submission's number.
  std::uint64_t submit(std::vector<Commands> commands);
  std::uint64_t last() const { return last_; }
  bool is_idle() const { return done() >= last_; }
  /// An interrupt ends the wait.
  void wait(std::uint64_t submission);

  /// Lets go of `object` once the submissions so far are done.
  void retire(std::shared_ptr<const void> object);

 private:
  std::uint64_t done() const;
  void collect(std::uint64_t done);

  const Context& context_;
  VkQueue queue_ = VK_NULL_HANDLE;
  Owned<VkSemaphore> semaphore_;
  Owned<VkCommandPool> pool_;
  std::atomic<std::uint64_t> last_ = 0;

  std::mutex mutex_;  // For the two below.
  std::vector<VkCommandBuffer> spare_;
  std::deque<std::pair<std::uint64_t, std::shared_ptr<const void>>> retired_;
};

}  // namespace tegula::backend::vulkan
