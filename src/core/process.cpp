#include "core/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace tegula {

int core_count() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

int current_core() {
#ifdef __linux__
  return sched_getcpu();
#else
  return -1;
#endif
}

void leave_core([[maybe_unused]] int core) {
#ifdef __linux__
  cpu_set_t allowed;
  if (core < 0 || core != current_core() || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

bool request_amx() {
#if defined(__linux__) && defined(__x86_64__)
  constexpr int request_permission = 0x1023, tile_data = 18;  // Old headers lack ARCH_REQ_XCOMP_PERM.
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

int process_generation() {
  static int generation = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

void skip_exit_handlers_after_fork() {
#ifdef __GLIBC__
  static constexpr auto leave = [](int status, void* /*unused*/) {
    std::fflush(nullptr);
    _exit(status);
  };
  // The handler that is registered last runs first.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { on_exit(leave, nullptr); });
#endif
}

}  // namespace tegula
