// The memory that a device's kernels print to, and its way to standard output.
#pragma once

#include <memory>
#include <mutex>

#include "device/device.h"

namespace tegula::backend {

class PrintLog {
 public:
  /// What a kernel's `lang::print_slot` stands for. The memory is allocated at the first call, from any thread.
  Binding binding(Device& device);

  /// Notes that a kernel which prints is enqueued. This and `flush` take turns, under the caller's lock.
  void expect_lines() { expects_lines_ = true; }
  /// Writes out and empties the log, if it may hold something.
  void flush();

 private:
  void clear();

  std::once_flag allocated_;
  Device* device_ = nullptr;
  std::shared_ptr<Buffer> buffer_;
  bool expects_lines_ = false;
};

}  // namespace tegula::backend
