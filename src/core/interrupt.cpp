#include "core/interrupt.h"

#include <atomic>
#include <chrono>

#include "core/text.h"

namespace tegula {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<InterruptHook> installed = nullptr;
thread_local int shields = 0;

}  // namespace

void set_interrupt_hook(InterruptHook hook) { installed = hook; }

bool is_interrupted() noexcept {
  const InterruptHook hook = installed.load(std::memory_order_relaxed);
  if (hook == nullptr || shields > 0) return false;
  thread_local Clock::time_point due;
  const Clock::time_point now = Clock::now();
  if (now < due) return false;
  // Once it has said yes, it is asked again at once, in case someone on the way up carries on.
  if (hook()) return true;
  due = now + std::chrono::milliseconds(100);
  return false;
}

void throw_interrupt() { fail(ErrorCode::cancelled, "interrupted"); }

Uninterrupted::Uninterrupted() { ++shields; }
Uninterrupted::~Uninterrupted() { --shields; }

}  // namespace tegula
