#include "device/vulkan/recording.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/extent.h"
#include "core/text.h"

namespace tegula::backend::vulkan {
namespace {

/// With so many ranges in use, a barrier costs less than comparing each with the next launch's.
constexpr std::size_t most_open_ranges = 256;

const VulkanExecutable& kernel_of(const Launch& launch) { return static_cast<const VulkanExecutable&>(*launch.kernel); }

std::uint32_t word(std::int64_t n) { return static_cast<std::uint32_t>(n); }

}  // namespace

void LaunchList::submit(std::span<const Launch> launches, Recorded* recorded) {
  if (launches.size() != steps_.size()) lay_out(launches);
  std::vector<std::size_t> all(launches.size());
  std::iota(all.begin(), all.end(), 0);
  submit_changes(launches, all, recorded);
}

void LaunchList::submit_changes(std::span<const Launch> launches, std::span<const std::size_t> changed,
                                Recorded* recorded) {
  device_.context().require_usable();
  for (const std::size_t i : changed) {
    if (!is_empty(launches[i].grid)) update(launches[i], steps_[i]);
  }
  for (const std::size_t i : changed) {
    if (steps_[i].moved) place_barriers(i);
  }
  if (outdated_) {
    std::vector<Submission> submissions = list_submissions(launches);
    if (recorded != nullptr && submissions != submissions_) recorded->submissions.clear();
    submissions_ = std::move(submissions);
    outdated_ = false;
  }
  std::uint32_t reports = 0;
  for (const std::size_t i : checking_) reports = std::max(reports, launches[i].report + 1);
  device_.queue().dispatch({submissions_, arguments_, reports}, recorded);
  arguments_.mark_sent();
}

void LaunchList::lay_out(std::span<const Launch> launches) {
  const auto alignment =
      static_cast<std::int64_t>(device_.context().adapter().properties.limits.minUniformBufferOffsetAlignment);
  steps_.clear();
  checking_.clear();
  std::int64_t total = 0;
  for (const Launch& launch : launches) {
    const VulkanExecutable& kernel = kernel_of(launch);
    if (kernel.first_check != 0) checking_.push_back(steps_.size());
    Step& step = steps_.emplace_back(Step{word(total), std::vector<Range>(kernel.buffers.size())});
    if (const std::uint64_t counter = device_.queue().counters_address(); kernel.ticketed)
      step.ranges.push_back({counter, counter + 4, true});
    total += round_up(kernel.argument_bytes<codegen::SpirvLaunch>(), alignment);
  }
  arguments_.reset(total);
}

void LaunchList::update(const Launch& launch, Step& step) {
  const VulkanExecutable& kernel = kernel_of(launch);
  kernel.require_arguments(launch, device_.identity().name);
  std::int64_t offset = step.arguments;
  arguments_.put(offset, codegen::SpirvLaunch{.report = device_.queue().report_address(launch.report),
                                              .counters = device_.queue().counters_address(),
                                              .grid = {word(launch.grid.x), word(launch.grid.y), word(launch.grid.z)},
                                              .first_check = kernel.first_check});
  for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
    const auto& [buffer, origin, begin, end] = launch.buffers[i];
    const std::uint64_t start = begin < end ? device_.memory_of(buffer.get(), begin, end).address : 0;
    arguments_.put(offset, start + origin);
    const Range range = begin < end ? Range{start + begin, start + end, kernel.buffers[i].writable} : Range{};
    step.moved |= std::exchange(step.ranges[i], range) != range;
  }
  bool rescaled = step.parts.empty();
  for (const std::uint64_t scalar : launch.scalars) rescaled |= arguments_.put(offset, scalar);
  if (rescaled) step.parts = kernel.workload.divide(launch.grid, launch.scalars, device_.identity().name);
  outdated_ |= rescaled;
}

// A barrier stays once it has been needed, so that buffers which take turns are recorded for only once.
void LaunchList::place_barriers(std::size_t first) {
  while (first > 0 && !steps_[first].waits) --first;
  std::vector<Range> open;
  const auto conflicts = [&](const Range& own) {
    return std::ranges::any_of(open, [&](const Range& other) {
      return (own.writes || other.writes) && own.begin < other.end && other.begin < own.end;
    });
  };
  for (std::size_t i = first; i < steps_.size() && (i == first || !steps_[i].waits); ++i) {
    Step& step = steps_[i];
    if (open.size() > most_open_ranges || std::ranges::any_of(step.ranges, conflicts)) {
      step.waits = outdated_ = true;
      open.clear();
    }
    open.insert(open.end(), step.ranges.begin(), step.ranges.end());
    step.moved = false;
  }
}

std::vector<Submission> LaunchList::list_submissions(std::span<const Launch> launches) const {
  std::vector<Submission> submissions;
  double submitted = 0;
  bool waits = false;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    waits |= steps_[i].waits;
    for (const auto& [first, end, seconds] : steps_[i].parts) {
      if (submissions.empty() || first > 0 || submitted + seconds > codegen::Workload::submission_seconds) {
        submissions.emplace_back();
        submitted = 0;
      }
      submitted += seconds;
      submissions.back().push_back({.pipeline = kernel_of(launches[i]).pipeline.get(),
                                    .arguments = steps_[i].arguments,
                                    .blocks = {word(first), word(end)},
                                    .waits = std::exchange(waits, false)});
    }
  }
  return submissions;
}

void VulkanRecording::replay(std::span<const Launch> launches) {
  fork_guard.require_unforked();
  const std::scoped_lock lock(mutex_);
  list_.submit(launches, &recorded_);
}

void VulkanRecording::replay_changes(std::span<const Launch> launches, std::span<const std::size_t> changed) {
  fork_guard.require_unforked();
  const std::scoped_lock lock(mutex_);
  list_.submit_changes(launches, changed, &recorded_);
}

}  // namespace tegula::backend::vulkan
