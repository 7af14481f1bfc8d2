#include "interrupt.h"

#include <csignal>
#include <cstdlib>
#include <thread>

namespace tegula::cli {

std::stop_token stop_on_interrupt() {
  // A signal handler may not request a stop, so every thread blocks the signal and one waits for it.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  const std::stop_source source;
  std::thread([signals, stop = source]() mutable {
    int signal = 0;
    sigwait(&signals, &signal);
    stop.request_stop();
    sigwait(&signals, &signal);
    std::_Exit(interrupted_status);
  }).detach();
  return source.get_token();
}

}  // namespace tegula::cli
