// A device reports a failed check once, when it is next waited for. Results remember it, so that none reads as good.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "device/print_log.h"
#include "tegula/error.h"

namespace tegula::backend {

/// How the work between two waits turned out.
class Verdict {
 public:
  /// False while the work has not been waited for.
  bool passed() const { return settled_ && !error_; }
  void throw_if_failed() const;

 private:
  friend class Referee;

  std::optional<Error> error_;
  std::atomic<bool> settled_ = false;
};

/// Gives the verdicts of one device. Threads may share it.
class Referee {
 public:
  /// Calls `enqueue`, and gives the verdict that its work will share.
  std::shared_ptr<const Verdict> watch(const std::function<void()>& enqueue);

  /// Calls `wait`, which waits for the device, and settles the verdict of the work so far by whether that throws.
  void settle(const std::function<void()>& wait);

  /// Work that prints is watched too, and `settle` shows its lines.
  PrintLog& prints() { return prints_; }

 private:
  PrintLog prints_;
  std::mutex mutex_;
  std::shared_ptr<Verdict> open_;
};

}  // namespace tegula::backend
