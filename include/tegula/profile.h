// Where a computation spends its time.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace tegula {

struct Profile {
  struct Launch {
    std::string name;
    std::string device;
    double seconds = 0;      ///< By the device's clock.
    std::int64_t bytes = 0;  ///< Of its operands, each counted once and whole.
    double flops = 0;        ///< Of its products and convolutions. 0 where there are none, or in a user's kernel.
  };

  /// In the order in which they ran.
  std::vector<Launch> launches;
};

/// Times each launch that `work` makes on this thread. They run one at a time, so each takes a few microseconds longer
/// than in a replayed program. Tensors are computed when they are read, so `work` should read or `eval` its results.
Profile profile(const std::function<void()>& work);

/// A table with a row for each kernel, the dearest first.
std::string to_string(const Profile& profile);
/// JSON in the Trace Event format, which Perfetto opens. Each device is a track, with its launches end to end.
std::string to_trace(const Profile& profile);

}  // namespace tegula
