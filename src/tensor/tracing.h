#pragma once

#include <cstdint>

namespace tegula::tensor {

/// While it exists, the tensors that this thread makes belong to a trace.
class TraceScope {
 public:
  struct None {};

  TraceScope();
  /// They belong to none, so a trace takes them as constants, which are computed once.
  explicit TraceScope(None);
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;
  ~TraceScope();

  /// 0 outside any.
  static std::uint64_t current();

 private:
  std::uint64_t outer_;
};

}  // namespace tegula::tensor
