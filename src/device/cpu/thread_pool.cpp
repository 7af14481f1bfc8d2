#include "device/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <system_error>
#include <thread>
#include <tuple>
#include <vector>

#include "core/process.h"

namespace tegula::cpu {
namespace {

using Signal = std::atomic<std::uint32_t>;

/// Spins for about the gap between two launches of a program, then sleeps.
void await_change(const Signal& signal, std::uint32_t old) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  do {
    for (int spin = 0; spin < 32; ++spin) {
      if (signal.load(std::memory_order_acquire) != old) return;
      hwy::Pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  signal.wait(old);
}

}  // namespace

class ThreadPool::Crew {
 public:
  explicit Crew(int threads) {
    workers_.reserve(threads);
    try {
      for (int number = 1; number < threads; ++number) workers_.emplace_back([this, number] { serve(number); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): any number of threads can finish a job.
    }
  }

  ~Crew() {
    stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  bool inherited() const { return generation_ != process_generation(); }

  void run(const Job& job) {
    job_ = &job;
    callers_core_ = current_core();
    attendance_ = open;
    announce();
    job(0);
    for (std::uint32_t busy = attendance_ -= open; busy != 0; busy = attendance_) await_change(attendance_, busy);
  }

 private:
  static constexpr std::uint32_t open = 1U << 31;

  void announce() {
    ++announcements_;
    announcements_.notify_all();
  }

  bool join_job() {
    std::uint32_t state = attendance_;
    while (state >= open && !attendance_.compare_exchange_weak(state, state + 1)) {
    }
    return state >= open;
  }

  void serve(int number) {
    for (std::uint32_t seen = 0;;) {
      await_change(announcements_, seen);
      seen = announcements_;
      if (stopping_) return;
      // Linux often wakes a thread on its waker's core, and leaves the two there for longer than a job takes.
      leave_core(callers_core_);
      if (!join_job()) continue;
      (*job_)(number);
      if (--attendance_ == 0) attendance_.notify_one();
    }
  }

  alignas(64) Signal announcements_ = 0;
  alignas(64) Signal attendance_ = 0;  // How many workers are in the job, and whether it is `open` to more.
  const Job* job_ = nullptr;
  std::atomic<int> callers_core_ = -1;
  std::atomic<bool> stopping_ = false;
  int generation_ = process_generation();
  std::vector<std::thread> workers_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

ThreadPool::~ThreadPool() { disown_after_fork(); }

void ThreadPool::run(const Job& job) {
  disown_after_fork();
  if (!crew_) crew_ = std::make_unique<Crew>(threads_);
  crew_->run(job);
}

/// A child has none of its parent's threads, so it can never join them.
void ThreadPool::disown_after_fork() {
  if (crew_ && crew_->inherited()) std::ignore = crew_.release();
}

}  // namespace tegula::cpu
