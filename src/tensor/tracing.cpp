#include "tensor/tracing.h"

#include <atomic>
#include <utility>

namespace tegula::tensor {
namespace {

std::atomic<std::uint64_t> traces = 0;
thread_local std::uint64_t current_trace = 0;

}  // namespace

TraceScope::TraceScope() : outer_(std::exchange(current_trace, ++traces)) {}

TraceScope::TraceScope(None /*none*/) : outer_(std::exchange(current_trace, 0)) {}

TraceScope::~TraceScope() { current_trace = outer_; }

std::uint64_t TraceScope::current() { return current_trace; }

}  // namespace tegula::tensor
