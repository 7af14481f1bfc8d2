// Leaving the interpreter, in a way that survives Ctrl-C, a fork and the interpreter's exit.
#pragma once

#include <nanobind/nanobind.h>

namespace tegula::python {

/// Releases the GIL. A fork waits for the threads that have one of these, since they may hold locks. Once the
/// interpreter exits they stop for good, since Python would unwind their stacks by force.
class GilRelease {
 public:
  GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();

 private:
  PyThreadState* state_;
  bool was_working_;
};

/// While it exists, a thread within a `GilRelease` calls back into Python. It holds no lock, so no fork waits for it.
class Callback {
 public:
  Callback();
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  ~Callback();

 private:
  bool was_working_;
};

class GilAcquire {
  Callback callback_;
  nanobind::gil_scoped_acquire acquired_;
};

/// Within a `GilRelease`, where no lock is held: runs Python's signal handlers, and lets a fork or the exit go ahead.
void yield_to_interpreter();

/// Registers the handlers for signals, forks and the exit.
void watch_interpreter();

}  // namespace tegula::python
