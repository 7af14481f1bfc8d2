// From launches to dispatches: their arguments, the barriers between them, and the submissions that they are cut into.
#pragma once

#include <mutex>

#include "device/incremental_recording.h"
#include "device/vulkan/device.h"

namespace tegula::backend::vulkan {

/// Remembers the last launches that it was given, and redoes only what the next ones change.
class LaunchList {
 public:
  explicit LaunchList(VulkanDevice& device) : device_(device) {}

  void submit(std::span<const Launch> launches, Recorded* recorded);
  /// The same, for launches of which only those at `changed` differ from the last.
  void submit_changes(std::span<const Launch> launches, std::span<const std::size_t> changed, Recorded* recorded);
  std::span<const Submission> submissions() const { return submissions_; }

 private:
  /// Addresses that a launch touches.
  struct Range {
    std::uint64_t begin = 0, end = 0;
    bool writes = false;

    friend bool operator==(const Range&, const Range&) = default;
  };
  struct Step {
    std::uint32_t arguments = 0;  ///< Their offset.
    std::vector<Range> ranges;
    std::vector<codegen::Workload::Part> parts;
    bool moved = true;  ///< Since the barriers were placed.
    bool waits = false;
  };

  void lay_out(std::span<const Launch> launches);
  void update(const Launch& launch, Step& step);
  /// From the barrier before step `first` to the one after it.
  void place_barriers(std::size_t first);
  std::vector<Submission> list_submissions(std::span<const Launch> launches) const;

  /// A write of its own costs about as much as so many more bytes in another.
  static constexpr std::int64_t bytes_a_write = 4096;

  VulkanDevice& device_;
  std::vector<Step> steps_;
  Uniforms arguments_{bytes_a_write};
  std::vector<std::size_t> checking_;  // The launches that have checks.
  std::vector<Submission> submissions_;
  bool outdated_ = true;  // The submissions are.
};

/// Its command buffers are recorded once. Buffers, scalars and reports reach them through a uniform buffer.
class VulkanRecording final : public IncrementalRecording {
 public:
  explicit VulkanRecording(std::shared_ptr<VulkanDevice> device) : device_(std::move(device)), list_(*device_) {}
  ~VulkanRecording() override { device_->queue().retire(std::move(recorded_.arguments)); }

  void replay(std::span<const Launch> launches) override;
  std::uint64_t address_of(const Buffer& buffer) const override { return device_->memory_of(&buffer, 0, 0).address; }
  void replay_changes(std::span<const Launch> launches, std::span<const std::size_t> changed) override;

 private:
  std::shared_ptr<VulkanDevice> device_;
  std::mutex mutex_;
  LaunchList list_;
  Recorded recorded_;
};

}  // namespace tegula::backend::vulkan
