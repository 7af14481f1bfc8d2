// Traces a failed check from the launch that raised it to the results that depend on that launch, and to no others.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "device/print_log.h"

namespace tegula::backend {

/// Which of a program's launches can fail, and how values pass from its inputs through its launches to its outputs.
struct DataFlow {
  /// A launch, or one of the independent parts of a launch.
  struct Node {
    std::vector<int> reads;
    std::vector<int> writes;
    int report = -1;  ///< Its place among the program's reports, if it has checks.
  };

  int values = 0;
  int reports = 0;
  std::vector<int> inputs;
  std::vector<Node> nodes;
  std::vector<int> launch_reports;  ///< By launch, as in its nodes.
  std::vector<int> outputs;
};

/// Whether the checks that a result depends on have passed. By default it depends on none.
class Status {
 public:
  Status() = default;

  /// False until the device has been waited for.
  bool passed() const;
  /// Does not wait.
  void throw_if_failed() const;
  /// That of another output of the same run.
  Status of_output(int output) const { return {run_, output}; }

 private:
  friend class FailureLog;
  struct Failure;
  struct Run;

  Status(std::shared_ptr<const Run> run, int output) : run_(std::move(run)), output_(output) {}
  std::shared_ptr<Failure> failure() const;

  std::shared_ptr<const Run> run_;
  int output_ = 0;
};

/// The runs of one device whose checks are still open. Threads may share it.
class FailureLog {
 public:
  explicit FailureLog(Device& device) : device_(device) {}

  /// Calls `enqueue` with the first of `flow->reports` free reports, and gives the status of output 0. If one of
  /// `inputs` is known to have failed, throws that instead.
  Status submit(std::shared_ptr<const DataFlow> flow, std::vector<Status> inputs,
                const std::function<void(std::uint32_t)>& enqueue);

  /// Calls `wait`, which waits for the device. All statuses so far are then known, and printed lines are shown.
  void settle(const std::function<void()>& wait);
  void settle();

  /// Throws the first known failure among the calling thread's launches that has not been thrown before.
  void throw_unreported();

  /// Work that prints goes through `submit` too.
  PrintLog& prints() { return prints_; }

 private:
  struct OpenRun {
    std::shared_ptr<Status::Run> run;
    std::shared_ptr<const DataFlow> flow;
    std::vector<Status> inputs;
    std::uint32_t first_report = 0;
    std::uint64_t thread = 0;
  };

  // These need the lock held.
  void close_runs();
  void propagate(const OpenRun& open, const std::vector<FailedLaunch>& failed);

  Device& device_;
  PrintLog prints_;
  std::mutex mutex_;
  std::vector<OpenRun> open_;
  std::uint32_t next_report_ = 1;
  std::vector<std::shared_ptr<Status::Failure>> unreported_;
};

}  // namespace tegula::backend
