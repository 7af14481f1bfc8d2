#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "llm/engine/runner.h"
#include "tegula/engine.h"

namespace tegula::llm {

/// Decides which sequences run when. Each round reads some chunks of prompts, in the order of their arrival, and adds a
/// burst of tokens to all the texts that are read. When pages run out, the youngest sequence goes back to the queue.
///
/// Any thread may call `submit` and `stats`, and one at a time the rest.
class Scheduler {
 public:
  /// `decoder` must outlive it.
  Scheduler(const Decoder& decoder, JitCache programs, const CacheLimits& limits, std::int64_t max_waiting);

  std::shared_ptr<Channel> submit(Request request);
  EngineStats stats() const;

  void preallocate();
  /// Sleeps until `step` has something to do. False if it is to stop instead.
  bool wait_for_work(const std::stop_token& stop);
  /// One round. An error goes to the sequence that caused it.
  void step();
  /// Frees the cache. What is running starts again.
  void clear();

 private:
  using Entry = std::shared_ptr<Sequence>;

  /// Steps that were enqueued, and are yet to be read.
  struct Flight {
    std::vector<Entry> batch;
    Tensor log;
    std::int64_t steps = 0;  ///< How many tokens each sequence gets.
    bool decodes = false;
  };

  void take_arrivals();
  void remove_ended();
  /// Takes a running sequence's lease away, and puts it at the front of the queue.
  void requeue(Entry sequence);

  void launch();
  /// False if it enqueued nothing.
  bool read_prompts();
  bool admit_next();
  /// How many of `wanted` steps the whole batch can take at once.
  std::int64_t limit_burst(const std::vector<Entry>& batch, std::int64_t wanted) const;
  void decode(const std::vector<Entry>& batch, std::int64_t wanted);
  void collect();
  void recover();
  void publish();

  const Decoder* decoder_;
  JitCache programs_;
  CacheLimits limits_;
  std::int64_t max_waiting_;

  std::unique_ptr<Runner> runner_;
  std::int64_t admissions_ = 0;  ///< How many were tried on this runner.
  std::deque<Entry> waiting_;
  std::vector<Entry> running_;  ///< The oldest first. Only the last may have chunks left.
  std::vector<Entry> changed_;  ///< Those that have news for their readers.
  /// After an error that any of several sequences may have caused, fewer run at once, until one has it alone.
  std::int64_t max_running_;
  std::vector<Flight> flights_;
  std::chrono::steady_clock::time_point launched_at_;
  std::int64_t burst_ = 1;  ///< How many steps to enqueue between two reads.
  EngineStats counts_;

  /// Guards what follows.
  mutable std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::vector<Entry> arrivals_;
  std::vector<std::shared_ptr<Channel>> open_;
  std::int64_t requests_ = 0;
  EngineStats published_;
};

}  // namespace tegula::llm
