#pragma once

#include <cstdint>

namespace tegula::tensor {

/// While it exists, the tensors that this thread makes belong to a trace.
class TraceScope {
 public:
  TraceScope();
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;
  ~TraceScope();

  /// 0 outside any.
  static std::uint64_t current();

 private:
  std::uint64_t outer_;
};

}  // namespace tegula::tensor
