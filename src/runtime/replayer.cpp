#include "runtime/replayer.h"

#include <algorithm>
#include <utility>

#include "device/incremental_recording.h"

namespace tegula::runtime {

using graph::Storage;

void Replayer::add(backend::Launch launch, std::vector<Patch> patches, int report) {
  const std::size_t number = all_.emplace_back(launches_.size());
  for (const Patch& patch : patches) {
    users_.resize(std::max<std::size_t>(users_.size(), patch.buffer + 1));
    users_[patch.buffer].push_back(number);
  }
  if (report >= 0) reports_.emplace_back(number, report);
  launches_.push_back(std::move(launch));
  patches_.push_back(std::move(patches));
}

void Replayer::set_last_scalars(std::span<const std::uint64_t> scalars) {
  if (launches_.empty() || std::ranges::equal(scalars, launches_.back().scalars)) return;
  launches_.back().scalars.assign(scalars.begin(), scalars.end());
  addresses_.clear();  // So that all is replayed.
}

void Replayer::run(backend::Device& device, std::span<const Storage> buffers, std::uint32_t first_report) {
  if (launches_.empty()) return;
  number_reports(first_report);
  // Many programs run only once, and are not worth recording.
  if (!std::exchange(has_run_, true)) return with_buffers(buffers, all_, [&] { device.run(launches_); });
  if (!recording_) recording_ = device.record();
  const auto replay_all = [&] { with_buffers(buffers, all_, [&] { recording_->replay(launches_); }); };
  auto* const incremental = dynamic_cast<backend::IncrementalRecording*>(recording_.get());
  if (incremental == nullptr) return replay_all();

  const std::vector<std::uint64_t> before = std::exchange(addresses_, {});
  std::vector<std::uint64_t> now(users_.size());
  std::vector<std::size_t> changed;
  changed.reserve(reports_.size());
  for (const auto& [launch, report] : reports_) changed.push_back(launch);
  for (std::size_t i = 0; i < now.size(); ++i) {
    if (buffers[i].buffer && !users_[i].empty())
      now[i] = incremental->address_of(*buffers[i].buffer) + buffers[i].offset;
    if (!before.empty() && before[i] != now[i]) changed.insert(changed.end(), users_[i].begin(), users_[i].end());
  }
  if (before.empty() || changed.size() >= launches_.size()) {
    replay_all();
  } else {
    std::ranges::sort(changed);
    changed.erase(std::ranges::unique(changed).begin(), changed.end());
    with_buffers(buffers, changed, [&] { incremental->replay_changes(launches_, changed); });
  }
  addresses_ = std::move(now);
}

void Replayer::lend(std::span<const Storage> buffers, std::uint32_t first_report,
                    const std::function<void(std::span<const backend::Launch>)>& work) {
  number_reports(first_report);
  with_buffers(buffers, all_, [&] { work(launches_); });
}

void Replayer::number_reports(std::uint32_t first_report) {
  if (first_report == 0) return;
  for (const auto& [launch, report] : reports_) launches_[launch].report = first_report + report;
}

void Replayer::with_buffers(std::span<const Storage> buffers, std::span<const std::size_t> launches,
                            const std::function<void()>& work) {
  const auto unbind = [&](Replayer* /*self*/) {
    for (const std::size_t i : launches) {
      for (const Patch& patch : patches_[i]) launches_[i].buffers[patch.argument].buffer.reset();
    }
  };
  const std::unique_ptr<Replayer, decltype(unbind)> bound(this, unbind);
  for (const std::size_t i : launches) {
    for (const Patch& patch : patches_[i]) {
      const auto& [buffer, offset, owned, status] = buffers[patch.buffer];
      launches_[i].buffers[patch.argument] = {buffer, offset + patch.origin, offset + patch.begin, offset + patch.end};
    }
  }
  work();
}

}  // namespace tegula::runtime
