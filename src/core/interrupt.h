// Lets a long call be ended from outside, as by Ctrl-C in Python.
#pragma once

namespace tegula {

/// Says whether the calling thread's work is to end. It is asked with locks held, so it must not use Tegula.
using InterruptHook = bool (*)() noexcept;
void set_interrupt_hook(InterruptHook hook);

/// Asks the hook, at most ten times a second on each thread, so it is cheap enough for any loop over launches.
bool is_interrupted() noexcept;
/// Throws the `cancelled` error of an interrupt.
[[noreturn]] void throw_interrupt();

inline void check_interrupt() {
  if (is_interrupted()) throw_interrupt();
}

/// While it exists this thread is not interrupted, since its work could neither be undone nor done again.
class Uninterrupted {
 public:
  Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted();
};

}  // namespace tegula
