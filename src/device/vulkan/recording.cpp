#include "device/vulkan/recording.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/extent.h"
#include "core/text.h"

namespace tegula::backend::vulkan {
namespace {

/// With so many ranges in use, a barrier costs less than comparing each with the next launch's.
constexpr std::size_t most_open_ranges = 256;

const VulkanExecutable& kernel_of(const Launch& launch) { return static_cast<const VulkanExecutable&>(*launch.kernel); }

bool is_empty(const Grid& grid) { return grid.x <= 0 || grid.y <= 0 || grid.z <= 0; }

std::uint32_t word(std::int64_t n) { return static_cast<std::uint32_t>(n); }

}  // namespace

void LaunchList::submit(std::span<const Launch> launches, Recorded* recorded) {
  device_.context().require_usable();
  if (launches.size() != steps_.size()) lay_out(launches);
  std::uint32_t reports = 0;
  for (std::size_t i = 0; i < launches.size(); ++i) {
    if (is_empty(launches[i].grid)) continue;
    outdated_ |= update(launches[i], steps_[i]);
    if (kernel_of(launches[i]).first_check != 0) reports = std::max(reports, launches[i].report + 1);
  }
  if (outdated_) {
    place_barriers();
    std::vector<Dispatch> dispatches = list_dispatches(launches);
    if (recorded != nullptr && dispatches != dispatches_) recorded->submissions.clear();
    dispatches_ = std::move(dispatches);
    outdated_ = false;
  }
  device_.queue().dispatch({dispatches_, arguments_, stale_begin_, stale_end_, reports}, recorded);
  stale_begin_ = INT64_MAX;
  stale_end_ = 0;
}

void LaunchList::lay_out(std::span<const Launch> launches) {
  const auto alignment =
      static_cast<std::int64_t>(device_.context().adapter().properties.limits.minUniformBufferOffsetAlignment);
  steps_.clear();
  std::int64_t total = 0;
  for (const Launch& launch : launches) {
    const VulkanExecutable& kernel = kernel_of(launch);
    Step& step = steps_.emplace_back(Step{word(total), std::vector<Range>(kernel.buffers.size())});
    if (const std::uint64_t counter = device_.queue().counters_address(); kernel.ticketed)
      step.ranges.push_back({counter, counter + 4, true});
    total += round_up(kernel.argument_bytes(), alignment);
  }
  arguments_.assign(total, std::byte{0});
  stale_begin_ = 0;
  stale_end_ = total;
}

template <class T>
bool LaunchList::put(std::int64_t& offset, const T& value) {
  const std::int64_t begin = std::exchange(offset, offset + sizeof value);
  if (std::memcmp(&arguments_[begin], &value, sizeof value) == 0) return false;
  std::memcpy(&arguments_[begin], &value, sizeof value);
  stale_begin_ = std::min(stale_begin_, begin);
  stale_end_ = std::max(stale_end_, offset);
  return true;
}

bool LaunchList::update(const Launch& launch, Step& step) {
  const VulkanExecutable& kernel = kernel_of(launch);
  if (launch.buffers.size() != kernel.buffers.size() || launch.scalars.size() != kernel.scalar_count) {
    fail(ErrorCode::invalid_argument, device_.identity().name, ": a kernel of ", kernel.buffers.size(), " buffers and ",
         kernel.scalar_count, " scalars was given ", launch.buffers.size(), " and ", launch.scalars.size());
  }
  std::int64_t offset = step.arguments;
  put(offset, codegen::SpirvLaunch{.report = device_.queue().report_address(launch.report),
                                   .counters = device_.queue().counters_address(),
                                   .grid = {word(launch.grid.x), word(launch.grid.y), word(launch.grid.z)},
                                   .first_check = kernel.first_check});
  bool moved = false;
  for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
    const auto& [buffer, origin, begin, end] = launch.buffers[i];
    const std::uint64_t start = begin < end ? device_.memory_of(buffer.get(), begin, end).address : 0;
    put(offset, start + origin);
    const Range range = begin < end ? Range{start + begin, start + end, kernel.buffers[i].writable} : Range{};
    moved |= std::exchange(step.ranges[i], range) != range;
  }
  bool rescaled = step.parts.empty();
  for (const std::uint64_t scalar : launch.scalars) rescaled |= put(offset, scalar);
  if (rescaled) step.parts = kernel.workload.divide(launch.grid, launch.scalars, device_.identity().name);
  return moved || rescaled;
}

// A barrier stays once it has been needed, so that buffers which take turns are recorded for only once.
void LaunchList::place_barriers() {
  std::vector<Range> open;
  for (Step& step : steps_) {
    const auto conflicts = [&](const Range& own) {
      return std::ranges::any_of(open, [&](const Range& other) {
        return (own.writes || other.writes) && own.begin < other.end && other.begin < own.end;
      });
    };
    step.waits = step.waits || open.size() > most_open_ranges || std::ranges::any_of(step.ranges, conflicts);
    if (step.waits) open.clear();
    open.insert(open.end(), step.ranges.begin(), step.ranges.end());
  }
}

std::vector<Dispatch> LaunchList::list_dispatches(std::span<const Launch> launches) const {
  std::vector<Dispatch> dispatches;
  dispatches.reserve(steps_.size());
  double submitted = 0;
  bool waits = false;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    waits |= steps_[i].waits;
    for (const auto& [first, end, seconds] : steps_[i].parts) {
      const bool starts = first > 0 || submitted + seconds > codegen::Workload::submission_seconds;
      submitted = (starts ? 0 : submitted) + seconds;
      dispatches.push_back({.pipeline = kernel_of(launches[i]).pipeline.get(),
                            .arguments = steps_[i].arguments,
                            .blocks = {word(first), word(end)},
                            .waits = std::exchange(waits, false),
                            .starts_submission = starts});
    }
  }
  return dispatches;
}

void VulkanRecording::replay(std::span<const Launch> launches) {
  require_unforked();
  const std::scoped_lock lock(mutex_);
  list_.submit(launches, &recorded_);
}

}  // namespace tegula::backend::vulkan
