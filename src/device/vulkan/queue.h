// The ordered work of one device: copies, dispatches and waits.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "codegen/codegen.h"
#include "device/shader.h"
#include "device/vulkan/allocator.h"
#include "device/vulkan/timeline.h"

namespace tegula::backend::vulkan {

/// The most that one launch's arguments take. Every device's uniform buffers hold as much.
inline constexpr std::int64_t max_argument_bytes = 16384;

struct Dispatch {
  VkPipeline pipeline = VK_NULL_HANDLE;
  std::uint32_t arguments = 0;  ///< Their offset.
  codegen::SpirvBlocks blocks;
  bool waits = false;  ///< For those before it.

  friend bool operator==(const Dispatch&, const Dispatch&) = default;
};

using Submission = std::vector<Dispatch>;

/// Device memory for the arguments of a list of dispatches.
struct ArgumentBuffer {
  std::int64_t capacity = 0;
  std::shared_ptr<const Memory> memory;
  Owned<VkDescriptorPool> pool;
  VkDescriptorSet set = VK_NULL_HANDLE;
};

/// What the queue keeps for dispatches that come again.
struct Recorded {
  std::shared_ptr<const ArgumentBuffer> arguments;
  std::vector<Commands> submissions;  ///< To be cleared when the dispatches change.
};

struct Work {
  std::span<const Submission> submissions;
  const Uniforms& arguments;
  std::uint32_t reports = 0;  ///< How many of the first reports the kernels may write.
};

/// Threads may share it. Each call has submitted its work when it returns, so its memory may then be retired.
class Queue {
 public:
  Queue(const Context& context, const Allocator& allocator);

  std::uint64_t report_address(std::uint32_t report) const;
  std::uint64_t counters_address() const;
  void clear_report(std::uint32_t report);

  void write(const Memory& memory, std::int64_t offset, std::span<const std::byte> bytes);
  /// Without `recorded`, all the arguments must be stale.
  void dispatch(const Work& work, Recorded* recorded);
  /// Waits for all work so far, and fills `bytes`, which may be empty. Gives the first reports, as far as kernels may
  /// have written to them since the last call.
  std::vector<codegen::CheckReport> read(const Memory* memory, std::int64_t offset, std::span<std::byte> bytes);
  /// Waits for all work so far, which frees the memory that was retired.
  void drain();
  void retire(std::shared_ptr<const void> object) { timeline_.retire(std::move(object)); }

  /// The seconds from the start of the first dispatch that `work` makes to the end of its last, by the device's clock.
  /// Nothing if there is no such clock, or it is in use, or `work` dispatches nothing.
  std::optional<double> time(const std::function<void()>& work);

 private:
  /// The host fills one while the device reads the other.
  struct Stage {
    std::shared_ptr<const Memory> memory;
    std::int64_t used = 0;
    std::uint64_t submission = 0;
  };
  enum class Stopwatch : std::uint8_t { unused, ready, running };

  // These need the lock held.
  std::uint64_t submit(std::vector<Commands> commands);
  std::uint64_t submit_after_all(const std::function<void(VkCommandBuffer)>& encode);
  void stage(const Memory& memory, std::int64_t offset, std::span<const std::byte> bytes);
  void fetch(const Memory* memory, std::int64_t offset, std::span<std::byte> bytes, std::span<std::byte> reports);
  void reserve(std::shared_ptr<const ArgumentBuffer>& buffer, std::int64_t bytes);
  void encode(VkCommandBuffer commands, std::span<const Dispatch> dispatches, VkDescriptorSet set) const;
  void stamp(VkCommandBuffer commands, std::uint32_t which) const;

  const Context& context_;
  const Allocator& allocator_;
  std::shared_ptr<const Memory> reports_;  // Then the counters.
  Owned<VkQueryPool> stamps_;

  std::mutex mutex_;
  std::array<Stage, 2> stages_;
  std::shared_ptr<const Memory> landing_;  // The reports, then a piece of a download.
  std::shared_ptr<const ArgumentBuffer> passing_arguments_;
  std::uint32_t reports_due_ = 0;
  Stopwatch stopwatch_ = Stopwatch::unused;
  Timeline timeline_;  // Last, since destroying it waits for the work that uses all the above.
};

}  // namespace tegula::backend::vulkan
