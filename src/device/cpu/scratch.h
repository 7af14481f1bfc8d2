// Plans a thread's scratch memory while a program is built, so that a tile's memory is reused once nothing reads it.
#pragma once

#include <cstdint>
#include <vector>

namespace tegula::cpu {

class ScratchPlan {
 public:
  using Area = int;

  /// A new area, which lasts until a `sweep` finds it unread.
  Area allocate(std::int64_t bytes);
  std::int64_t offset(Area area) const { return areas_[area].offset; }
  std::int64_t bytes() const { return peak_; }

  /// Counts reads that are yet to be built, or with a negative number, those that have been.
  void expect_reads(Area area, int count) { areas_[area].reads += count; }
  /// Whether the next step may overwrite it. What was made outside a region may be read again on the next trip.
  bool spent(Area area) const { return areas_[area].reads == 0 && areas_[area].depth == depth_; }
  bool carried(Area area) const { return areas_[area].carriers > 0; }
  /// Frees the areas that are spent.
  void sweep();

  /// Bracket the regions of a loop or a branch. The areas that it carries are its to overwrite, and are not freed.
  void enter(const std::vector<Area>& carried);
  void leave(const std::vector<Area>& carried);

 private:
  struct State {
    std::int64_t offset, bytes;
    int depth;
    int reads = 0;
    int carriers = 0;
  };

  std::vector<State> areas_;
  std::vector<Area> live_;  // By offset.
  int depth_ = 0;
  std::int64_t peak_ = 0;
};

}  // namespace tegula::cpu
