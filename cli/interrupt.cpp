#include "interrupt.h"

#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace tegula::cli {
namespace {

/// A signal handler may not request a stop, so every thread blocks the signal and one waits for it.
class Listener {
 public:
  explicit Listener(bool and_termination) {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGINT);
    if (and_termination) sigaddset(&signals_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::thread(&Listener::listen, this).detach();
  }

  std::stop_token renew() {
    const std::scoped_lock lock(mutex_);
    source_ = {};
    return source_.get_token();
  }

 private:
  void listen() {
    for (int signal = 0; sigwait(&signals_, &signal) == 0;) {
      const std::scoped_lock lock(mutex_);
      if (!source_.request_stop()) std::_Exit(interrupted_status);
    }
  }

  sigset_t signals_;
  std::mutex mutex_;
  std::stop_source source_;
};

}  // namespace

std::stop_token stop_on_interrupt(bool and_termination) {
  static auto* const listener = new Listener(and_termination);  // Its thread outlives main.
  return listener->renew();
}

}  // namespace tegula::cli
