#include "device/exit.h"

#include <mutex>
#include <thread>
#include <vector>

#include "core/interrupt.h"

namespace tegula::backend {
namespace {

struct Watchlist {
  std::mutex mutex;
  std::vector<std::weak_ptr<Device>> entries;
};

Watchlist& watchlist() {
  static auto* const list = new Watchlist;  // Never destroyed, like the devices.
  return *list;
}

void drain(const std::weak_ptr<Device>& watched) noexcept {
  try {
    const Uninterrupted to_the_end;
    if (const std::shared_ptr<Device> device = watched.lock()) device->synchronize();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a device that is lost, or was forked, has no work left.
  }
}

struct Guard {
  ~Guard() {
    const std::scoped_lock lock(watchlist().mutex);
    try {
      // On another thread, since a driver's objects on this one are gone.
      for (const auto& watched : watchlist().entries) std::thread(drain, watched).join();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the process ends all the same.
    }
  }
};

// A driver makes static objects as it goes, so no `atexit` handler is sure to come before them. The objects of the
// exiting thread do, and that is usually the one that loads this library.
[[maybe_unused]] const bool guarded = [] {
  thread_local const Guard guard;
  return true;
}();

}  // namespace

void drain_at_exit(const std::shared_ptr<Device>& device) {
  const std::scoped_lock lock(watchlist().mutex);
  watchlist().entries.push_back(device);
}

}  // namespace tegula::backend
