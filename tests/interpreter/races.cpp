#include "interpreter/races.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/extent.h"
#include "core/text.h"

namespace tegula::interpreter {
namespace {

std::string describe(Event event, SharedMemory::Use use) {
  constexpr std::array uses{"a read", "a write", "an atomic"};
  constexpr std::array<const char*, agent_kinds> agents{"thread", "a copy of thread", "TMA for thread",
                                                        "a product of subgroup", "TMA for mbarrier"};
  return str(uses[static_cast<int>(use)], " by ", agents[static_cast<int>(event.agent)], ' ', event.number);
}

}  // namespace

void Clock::add(Event event) {
  if (event.time == 0) return;
  times_.resize(std::max(times_.size(), place(event) + 1));
  times_[place(event)] = std::max(times_[place(event)], event.time);
}

void Clock::add(const Clock& other) {
  times_.resize(std::max(times_.size(), other.times_.size()));
  for (std::size_t i = 0; i < other.times_.size(); ++i) times_[i] = std::max(times_[i], other.times_[i]);
}

bool Knowledge::covers(Event event) const {
  const auto kind = static_cast<std::size_t>(event.agent);
  return (kind < own.size() && own[kind].number == event.number && own[kind].time >= event.time) ||
         shared->covers(event);
}

void Arrivals::add(Knowledge& knowledge) {
  if (knowledge.shared != last_added_) clock_.add(*(last_added_ = knowledge.shared));
  for (const Event event : knowledge.own) clock_.add(event);
  ++knowledge.of(Agent::thread).time;
}

std::shared_ptr<const Clock> Arrivals::take() {
  last_added_ = nullptr;
  return std::make_shared<const Clock>(std::exchange(clock_, {}));
}

SharedMemory::SharedMemory(std::int64_t bytes) : cells_(ceil_div(bytes, cell_bytes)) {
  for (Cell& cell : cells_) cell.data.fill(std::byte{0xff});
}

std::byte* SharedMemory::access(std::int64_t offset, int bytes, Use use, Event event, const Knowledge& knowledge) {
  if (offset < 0 || offset / cell_bytes >= std::ssize(cells_) || offset % bytes != 0) {
    fail(ErrorCode::internal, describe(event, use), " of ", bytes, " bytes at ", offset,
         " is misaligned, or outside shared memory");
  }
  Cell& cell = cells_[offset / cell_bytes];
  const auto mask = static_cast<std::uint16_t>(((1U << bytes) - 1) << offset % cell_bytes);
  const auto must_follow = [&](std::vector<Access>& accesses) {
    for (Access& earlier : accesses) {
      if ((earlier.bytes & mask) == 0 || (use == Use::atomic && earlier.use == Use::atomic)) continue;
      if (!knowledge.covers(earlier.event)) {
        fail(ErrorCode::internal, "a race at byte ", offset, " of shared memory: ", describe(event, use),
             " is not ordered after ", describe(earlier.event, earlier.use));
      }
      if (use == Use::write) earlier.bytes &= ~mask;
    }
    if (use == Use::write) std::erase_if(accesses, [](const Access& earlier) { return earlier.bytes == 0; });
  };
  must_follow(cell.writes);
  if (use != Use::read) must_follow(cell.reads);
  (use == Use::read ? cell.reads : cell.writes).push_back({event, use, mask});
  return &cell.data[offset % cell_bytes];
}

}  // namespace tegula::interpreter
