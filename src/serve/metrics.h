#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "tegula/engine.h"

namespace tegula::serve {

using Clock = std::chrono::steady_clock;

/// Threads may share it.
class Metrics {
 public:
  void count_response(int status);
  /// Each takes the time at which the request came.
  void count_first_token(Clock::time_point start) { observe(first_token_, start); }
  void count_last_token(Clock::time_point start) { observe(last_token_, start); }

  /// In Prometheus's text format.
  std::string report(const std::optional<llm::EngineStats>& engine) const;

 private:
  static constexpr std::array bounds{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0};
  struct Histogram {
    std::array<std::int64_t, bounds.size() + 1> counts{};
    std::int64_t microseconds = 0;
  };

  void observe(Histogram& histogram, Clock::time_point start);

  mutable std::mutex mutex_;
  std::map<int, std::int64_t> responses_;
  Histogram first_token_, last_token_;
};

}  // namespace tegula::serve
