#pragma once

#include <cstdint>

#include "tegula/device.h"

namespace tegula::tensor {

/// While it exists, the tensors that this thread makes belong to a trace.
class TraceScope {
 public:
  struct None {};

  TraceScope();
  /// They belong to none, so a trace takes them as constants, which are computed once.
  explicit TraceScope(None);
  /// They belong to a trace that has begun before, or with 0 to a new one.
  explicit TraceScope(std::uint64_t trace);
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;
  ~TraceScope();

  /// 0 outside any.
  static std::uint64_t current();

 private:
  std::uint64_t outer_;
};

/// While it exists, what this thread traces is to run on `target`, whatever device its tensors are on.
class ExportScope {
 public:
  explicit ExportScope(const Target& target);
  ExportScope(const ExportScope&) = delete;
  ExportScope& operator=(const ExportScope&) = delete;
  ~ExportScope();

  static bool is_active();
  /// What operators on `device` must choose their kernels for.
  static const Target& target_for(const Device& device);

 private:
  const Target* outer_;
};

}  // namespace tegula::tensor
