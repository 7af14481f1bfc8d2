#include "device/cpu/scratch.h"

#include <algorithm>

#include "core/extent.h"
#include "device/cpu/strided.h"

namespace tegula::cpu {

ScratchPlan::Area ScratchPlan::allocate(std::int64_t bytes) {
  bytes = round_up(bytes, cache_line);
  std::int64_t offset = 0;
  auto next = live_.begin();
  for (; next != live_.end() && offset + bytes > areas_[*next].offset; ++next) {
    offset = areas_[*next].offset + areas_[*next].bytes;
  }
  const auto area = static_cast<Area>(areas_.size());
  areas_.push_back({offset, bytes, depth_});
  live_.insert(next, area);
  peak_ = std::max(peak_, offset + bytes);
  return area;
}

void ScratchPlan::sweep() {
  std::erase_if(live_, [&](Area area) { return spent(area) && !carried(area); });
}

void ScratchPlan::enter(const std::vector<Area>& carried) {
  ++depth_;
  for (const Area area : carried) {
    areas_[area].depth = depth_;
    ++areas_[area].carriers;
  }
}

void ScratchPlan::leave(const std::vector<Area>& carried) {
  --depth_;
  for (const Area area : carried) {
    areas_[area].depth = depth_;
    --areas_[area].carriers;
  }
}

}  // namespace tegula::cpu
