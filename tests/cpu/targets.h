// The instruction sets that the vector loops were compiled for and that this processor has.
#pragma once

#include <hwy/targets.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "device/cpu/loops.h"

namespace tegula::test {

/// Makes Highway pick one of its targets, for as long as this lives.
class OnlyTarget {
 public:
  explicit OnlyTarget(std::int64_t target) { hwy::SetSupportedTargetsForTest(target); }
  OnlyTarget(const OnlyTarget&) = delete;
  OnlyTarget& operator=(const OnlyTarget&) = delete;
  ~OnlyTarget() { hwy::SetSupportedTargetsForTest(0); }
};

inline std::vector<std::int64_t> runnable_targets() {
  std::vector<std::int64_t> targets;
  for (std::int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    const std::int64_t target = rest & -rest;
    const OnlyTarget only(target);
    if (std::string_view(cpu::instruction_set(false).name) == hwy::TargetName(target)) targets.push_back(target);
  }
  return targets;
}

}  // namespace tegula::test
