// From launches to dispatches: their arguments, the barriers between them, and the submissions that they are cut into.
#pragma once

#include <mutex>

#include "device/vulkan/device.h"

namespace tegula::backend::vulkan {

/// Remembers the last launches that it was given, and redoes only what the next ones change.
class LaunchList {
 public:
  explicit LaunchList(VulkanDevice& device) : device_(device) {}

  void submit(std::span<const Launch> launches, Recorded* recorded);
  std::span<const Dispatch> dispatches() const { return dispatches_; }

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
    bool waits = false;
  };

  void lay_out(std::span<const Launch> launches);
  /// Whether the step's ranges or parts have changed.
  bool update(const Launch& launch, Step& step);
  /// Whether the bytes have changed.
  template <class T>
  bool put(std::int64_t& offset, const T& value);
  void place_barriers();
  std::vector<Dispatch> list_dispatches(std::span<const Launch> launches) const;

  VulkanDevice& device_;
  std::vector<Step> steps_;
  std::vector<std::byte> arguments_;
  std::int64_t stale_begin_ = 0, stale_end_ = 0;
  std::vector<Dispatch> dispatches_;
  bool outdated_ = true;  // The dispatches are.
};

/// Its command buffers are recorded once. Buffers, scalars and reports reach them through a uniform buffer.
class VulkanRecording final : public Recording {
 public:
  explicit VulkanRecording(std::shared_ptr<VulkanDevice> device) : device_(std::move(device)), list_(*device_) {}
  ~VulkanRecording() override { device_->queue().retire(std::move(recorded_.arguments)); }

  void replay(std::span<const Launch> launches) override;

 private:
  std::shared_ptr<VulkanDevice> device_;
  std::mutex mutex_;
  LaunchList list_;
  Recorded recorded_;
};

}  // namespace tegula::backend::vulkan
