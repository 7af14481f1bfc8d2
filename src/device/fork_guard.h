#pragma once

#include <atomic>

#include "core/process.h"
#include "core/text.h"

namespace tegula::backend {

/// Keeps a forked child away from a driver that its parent had started, whose threads and locks it lacks. The driver
/// counts as started when its guard is first asked.
class ForkGuard {
 public:
  explicit constexpr ForkGuard(const char* driver) : driver_(driver) {}

  bool is_forked() {
    if (generation_ < 0) generation_ = process_generation();
    return generation_ != process_generation();
  }

  void require_unforked() {
    if (!is_forked()) return;
    fail(ErrorCode::unavailable, driver_,
         " cannot be used after a fork of the process that opened it; start the child with spawn");
  }

 private:
  const char* driver_;
  std::atomic<int> generation_ = -1;
};

}  // namespace tegula::backend
