#include "gil.h"

#include <atomic>
#include <bitset>
#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

#include "core/interrupt.h"

namespace tegula::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using namespace std::chrono_literals;

/// The threads that are within a `GilRelease`, and not held up by one.
std::atomic<int> working = 0;
std::atomic<int> callbacks = 0;
std::atomic<int> forks = 0;  // Under way.
std::atomic<bool> exiting = false;
std::atomic<unsigned long> main_thread = 0;
/// Python's functions for signals. They live as long as the interpreter.
nb::handle get_signal_handler, default_interrupt_handler;

thread_local bool is_working = false;
thread_local int own_callbacks = 0;
/// Whether this thread is the one that forks or exits.
thread_local bool in_charge = false;

bool must_stop() { return exiting && !in_charge; }

/// Holds this thread, which has no GIL, while another forks. After the exit has begun, that is for good.
void give_way() {
  while ((forks > 0 || exiting) && !in_charge) {
    --working;
    if (exiting) callbacks -= std::exchange(own_callbacks, 0);
    while (forks > 0 || exiting) std::this_thread::sleep_for(exiting ? 1h : 1ms);
    ++working;
  }
}

/// Gives the state before.
bool set_working(bool now) {
  if (now != is_working) working += now ? 1 : -1;
  return std::exchange(is_working, now);
}

/// Needs the GIL, and releases it meanwhile.
void wait_for_none(const std::atomic<int>& count, std::chrono::seconds patience) {
  const nb::gil_scoped_release released;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (count > 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

void before_fork() {
  in_charge = true;
  ++forks;
  while (working > 0) wait_for_none(working, 1s);
}

void after_fork_in_parent() {
  --forks;
  in_charge = exiting;
}

void after_fork_in_child() {
  forks = 0;
  working = 0;
  callbacks = own_callbacks;
  in_charge = exiting;
  main_thread = PyThread_get_thread_ident();
}

void stop_other_threads() {
  in_charge = true;
  exiting = true;
  if (working == 0 && callbacks == 0 && nb::cast<int>(nb::module_::import_("threading").attr("active_count")()) == 1)
    return;
  {
    // A thread that has just left a call needs the GIL to get out of the binding's frames.
    const nb::gil_scoped_release released;
    std::this_thread::sleep_for(20ms);
  }
  // One that has called back into Python may never return.
  wait_for_none(callbacks, 1s);
  wait_for_none(working, 10s);
}

/// Python lets go of its exit handlers' arguments when all of them have run. Until then one may still need a thread.
void register_exit() {
  static bool handlers_have_run = false;
  const nb::capsule last(&handlers_have_run, [](void*) noexcept {
    if (handlers_have_run) stop_other_threads();
  });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([](nb::handle) { handlers_have_run = true; }), last);
}

/// Runs no Python code, since locks are held. So it hears only the signals whose handler is Ctrl-C's own.
bool is_interrupt_pending() noexcept {
  if (exiting) return must_stop();
  if (!is_working || PyThread_get_thread_ident() != main_thread) return false;
  const nb::gil_scoped_acquire acquired;
  std::bitset<NSIG> interrupting;
  bool has_other_handlers = false;
  int last = 0;
  for (int signal = 1; signal < NSIG; ++signal) {
    const auto handler = nb::steal(PyObject_CallFunction(get_signal_handler.ptr(), "i", signal));
    interrupting[signal] = handler.is(default_interrupt_handler);
    if (interrupting[signal]) last = signal;
    has_other_handlers |= !interrupting[signal] && PyCallable_Check(handler.ptr()) != 0;
  }
  // Asking clears a signal, which Python is still to raise.
  if (interrupting[SIGINT] && PyOS_InterruptOccurred() != 0) return PyErr_SetInterruptEx(SIGINT) == 0;
  // Python tells of any other signal only by running all handlers.
  if (has_other_handlers || interrupting.reset(SIGINT).none() || PyErr_CheckSignals() == 0) return false;
  PyErr_Clear();
  return PyErr_SetInterruptEx(last) == 0;
}

}  // namespace

GilRelease::GilRelease() : state_(PyEval_SaveThread()), was_working_(set_working(true)) { give_way(); }

GilRelease::~GilRelease() {
  if (must_stop()) give_way();
  PyEval_RestoreThread(state_);
  set_working(was_working_);
}

Callback::Callback() : was_working_(is_working) {
  if (was_working_) give_way();
  ++callbacks;
  ++own_callbacks;
  set_working(false);
}

Callback::~Callback() {
  set_working(was_working_);
  --callbacks;
  --own_callbacks;
  if (was_working_) give_way();
}

void yield_to_interpreter() {
  const GilAcquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void watch_interpreter() {
  const nb::module_ signal = nb::module_::import_("_signal");
  get_signal_handler = nb::getattr(signal, "getsignal").release();
  default_interrupt_handler = nb::getattr(signal, "default_int_handler").release();
  main_thread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  set_interrupt_hook(is_interrupt_pending);

  nb::module_::import_("os").attr("register_at_fork")("before"_a = nb::cpp_function(before_fork),
                                                      "after_in_parent"_a = nb::cpp_function(after_fork_in_parent),
                                                      "after_in_child"_a = nb::cpp_function(after_fork_in_child));
  register_exit();
}

}  // namespace tegula::python
