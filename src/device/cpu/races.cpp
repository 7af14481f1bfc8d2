#include "device/cpu/races.h"

#include <algorithm>

namespace tegula::cpu {
namespace {

bool writes(Site::Kind kind) { return kind == Site::write || kind == Site::atomic_write; }

bool conflict(Site::Kind a, Site::Kind b) { return (writes(a) || writes(b)) && std::min(a, b) < Site::atomic_write; }

}  // namespace

std::optional<RaceFinder::Mark> RaceFinder::visit(std::uintptr_t cell, const Site& site, std::uint32_t block) {
  if (block != block_) {
    block_ = block;
    acquired_ = 0;
    unsearched_ = {};
    latest_reached_ = {};
  }
  auto& [marks, release] = pages_[cell / page_cells][cell % page_cells];
  if (site.atomic.acquires() && release != 0) {
    acquired_ = add_event(release);
    unsearched_.push(release);
  }
  for (const Mark& earlier : marks) {
    if (earlier.site != nullptr && conflict(earlier.site->kind, site.kind) && !follows(earlier)) return earlier;
  }
  // An access that this one does not follow may race with more than this one can.
  if (Mark& kept = marks[site.kind]; kept.site == nullptr || follows(kept)) {
    kept = {&site, block, static_cast<std::uint32_t>(events_.size())};
  }
  // As in C++, an update passes earlier releases on, and a store ends them.
  if (site.kind == Site::write || site.atomic.kind == ir::Atomic::store) release = 0;
  if (site.atomic.releases()) release = add_event(release);
  return std::nullopt;
}

std::uint32_t RaceFinder::add_event(std::uint32_t other_cause) {
  events_.push_back({block_, {acquired_, other_cause}});
  return static_cast<std::uint32_t>(events_.size() - 1);
}

bool RaceFinder::follows(const Mark& mark) {
  if (mark.block == block_) return true;
  while (latest_reached_[mark.block] < mark.time) {
    if (unsearched_.empty() || unsearched_.top() < mark.time) return false;
    const std::uint32_t number = unsearched_.top();
    unsearched_.pop();
    Event& event = events_[number];
    if (event.reached_by == block_) continue;
    event.reached_by = block_;
    latest_reached_[event.block] = std::max(latest_reached_[event.block], number);
    for (const std::uint32_t cause : event.causes) unsearched_.push(cause);
  }
  return true;
}

}  // namespace tegula::cpu
