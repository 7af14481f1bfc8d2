// For primitives that take several launches, with scratch arrays between them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/extent.h"
#include "graph/scheduler.h"

namespace tegula::tensor {

/// `shape` as three axes: all before `axis`, that, and all after it.
inline Shape around_axis(const Shape& shape, int axis) {
  return {element_count({shape.begin(), shape.begin() + axis}), shape[axis],
          element_count({shape.begin() + axis + 1, shape.end()})};
}

class Launches {
 public:
  explicit Launches(graph::Scheduler& scheduler) : scheduler_(scheduler) {}

  const Target& target() const { return scheduler_.target(); }
  lang::Operand input(const graph::Use& use) const { return scheduler_.operand(use); }
  lang::Operand result(int value) const { return input(scheduler_.whole(value)); }
  lang::Operand scratch(Dtype dtype, const Shape& shape) { return result(scheduler_.add_scratch({dtype, shape})); }

  /// Records the kernel now, and learns from it what the launch reads and writes.
  void add(const std::string& name, const std::function<Grid()>& kernel,
           std::vector<graph::Step::Overwrite> overwrites = {}) {
    lang::Call call = lang::trace(name, target(), kernel);
    graph::Step step{.name = name, .overwrites = std::move(overwrites)};
    for (std::size_t i = 0; i < call.buffers.size(); ++i)
      (call.kernel.buffers[i].writable ? step.writes : step.reads).push_back(call.buffers[i].slot);
    step.kernel = [call = std::move(call)](const Target&) { return call; };
    scheduler_.add(std::move(step));
  }

 private:
  graph::Scheduler& scheduler_;
};

}  // namespace tegula::tensor
