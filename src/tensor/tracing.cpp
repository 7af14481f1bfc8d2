#include "tensor/tracing.h"

#include <atomic>
#include <utility>

namespace tegula::tensor {
namespace {

std::atomic<std::uint64_t> traces = 0;
thread_local std::uint64_t current_trace = 0;
thread_local const Target* exported_target = nullptr;

}  // namespace

TraceScope::TraceScope() : TraceScope(0) {}

TraceScope::TraceScope(std::uint64_t trace) : outer_(std::exchange(current_trace, trace != 0 ? trace : ++traces)) {}

TraceScope::TraceScope(None /*none*/) : outer_(std::exchange(current_trace, 0)) {}

TraceScope::~TraceScope() { current_trace = outer_; }

std::uint64_t TraceScope::current() { return current_trace; }

ExportScope::ExportScope(const Target& target) : outer_(std::exchange(exported_target, &target)) {}

ExportScope::~ExportScope() { exported_target = outer_; }

bool ExportScope::is_active() { return exported_target != nullptr; }

const Target& ExportScope::target_for(const Device& device) { return is_active() ? *exported_target : device.target(); }

}  // namespace tegula::tensor
