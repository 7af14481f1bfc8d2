#include "device/webgpu/exit.h"

#include <mutex>
#include <thread>
#include <vector>

#include "core/process.h"

namespace tegula::backend::webgpu {
namespace {

struct Watched {
  std::weak_ptr<WebGpuDevice> device;
  int generation = process_generation();
};

struct Watchlist {
  std::mutex mutex;
  std::vector<Watched> entries;
};

Watchlist& watchlist() {
  static auto* const list = new Watchlist;  // Never destroyed, like the devices.
  return *list;
}

void drain(const Watched& watched) noexcept {
  try {
    const std::shared_ptr<WebGpuDevice> device = watched.device.lock();
    if (device && watched.generation == process_generation()) device->queue().drain();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a lost device has no work left.
  }
}

struct Guard {
  ~Guard() {
    const std::scoped_lock lock(watchlist().mutex);
    try {
      // On another thread, since wgpu's objects on this one are gone.
      for (const Watched& watched : watchlist().entries) std::thread(drain, watched).join();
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

void drain_at_exit(const std::shared_ptr<WebGpuDevice>& device) {
  const std::scoped_lock lock(watchlist().mutex);
  watchlist().entries.push_back({device});
}

}  // namespace tegula::backend::webgpu
