// NVIDIA's GPUs, as targets. Nothing here needs one.
#pragma once

#include <cstdint>
#include <string>

#include "tegula/target.h"

namespace tegula::cuda {

/// The oldest compute capability that we run on.
inline constexpr int baseline_capability = 80;

/// What differs between the cards of one architecture.
struct Card {
  int multiprocessors = 0;
  std::int64_t shared_bytes = 0;  ///< The most for a block.
  double hertz = 0;
  double bandwidth = 0;
};

struct Architecture {
  int capability = baseline_capability;  ///< 80 for sm_80.
  bool baseline = false;                 ///< As `DeviceOptions::baseline`.

  /// "sm_80", or "sm_90a" where Hopper's own instructions are used.
  std::string name() const;
  Target target(const Card& card) const;
  /// For the usual card of the architecture: an A100 for 80, an H100 for 90.
  Target target() const;
};

}  // namespace tegula::cuda
