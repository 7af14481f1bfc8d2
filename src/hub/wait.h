#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace tegula::hub {

/// Throws if the caller wants the download to end. Whatever takes time calls it often.
using Poll = std::function<void()>;

inline constexpr std::chrono::milliseconds poll_interval{50};

inline void wait(std::chrono::milliseconds time, const Poll& poll) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < end) {
    poll();
    std::this_thread::sleep_for(poll_interval);
  }
}

}  // namespace tegula::hub
