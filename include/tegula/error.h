#pragma once

#include <stdexcept>
#include <string>

namespace tegula {

enum class ErrorCode {
  invalid_argument,
  out_of_range,  ///< An index or a length beyond its bound, found on the host or by a kernel.
  unsupported,
  unavailable,  ///< A device, a library or a server that cannot be reached.
  not_found,
  invalid_file,
  io,
  out_of_memory,
  device_lost,
  cancelled,
  internal,  ///< A fault in Tegula itself.
};

/// Every failure that Tegula reports. The message names the operator or file, and the values at fault.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tegula
