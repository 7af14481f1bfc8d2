// Threads that help the caller through a job, and are quick to join the next.
#pragma once

#include <functional>
#include <memory>

namespace tegula::cpu {

/// Its threads start with the first job, and again in a forked child. One job runs at a time.
class ThreadPool {
 public:
  /// Takes the number of a thread: 0 for the caller's. It may not throw.
  using Job = std::function<void(int)>;

  /// `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  /// Runs `job` here, and on each other thread that arrives before that call returns. So the job must share out its
  /// own work, and nobody waits for a thread to wake.
  void run(const Job& job);

 private:
  class Crew;
  void disown_after_fork();

  int threads_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace tegula::cpu
