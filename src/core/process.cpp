#include "core/process.h"

#include <pthread.h>

namespace tegula {

int process_generation() {
  static int generation = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

}  // namespace tegula
