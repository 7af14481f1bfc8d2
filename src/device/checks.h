// Turns a kernel's failed `check` into the error that the host throws.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"

namespace tegula::codegen {
struct CheckReport;
}

namespace tegula::backend {

/// An `out_of_range` error that reads `message`, each "{}" replaced by the next of `values`.
Error check_error(std::string_view message, const std::array<std::int64_t, 2>& values);

/// Numbers the checks of all the kernels of one device, and reads their reports. Threads may share it.
class CheckTable {
 public:
  /// The code of the first of `messages`; the others follow it. No code is 0, and equal lists get equal codes.
  std::uint32_t add(const std::vector<std::string>& messages);

  /// The error for a report whose code is not 0.
  Error error(const codegen::CheckReport& report) const;

  /// Notes the failures among a device's first reports, and gives their places.
  std::vector<std::uint32_t> note(std::span<const codegen::CheckReport> reports);
  std::vector<FailedLaunch> take_failures();

 private:
  mutable std::mutex mutex_;
  std::map<std::vector<std::string>, std::uint32_t> first_codes_;
  std::vector<std::string> messages_;  // By code, less 1.
  std::vector<FailedLaunch> failures_;
};

}  // namespace tegula::backend
