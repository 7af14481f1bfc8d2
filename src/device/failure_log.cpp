#include "device/failure_log.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/text.h"

namespace tegula::backend {
namespace {

/// Failures that nobody asks about are forgotten beyond this many, the oldest first. Their results still know them.
constexpr std::size_t most_unreported = 256;

/// Unlike the system's ids, never used again.
std::uint64_t thread_number() {
  static std::atomic<std::uint64_t> count = 0;
  thread_local const std::uint64_t number = ++count;
  return number;
}

}  // namespace

struct Status::Failure {
  Error error;
  std::uint64_t thread;
  std::atomic<bool> reported = false;
};

struct Status::Run {
  std::atomic<bool> settled = false;
  std::vector<std::shared_ptr<Failure>> failures;  ///< By output, or empty if there is none.
};

std::shared_ptr<Status::Failure> Status::failure() const {
  return run_ && run_->settled && !run_->failures.empty() ? run_->failures[output_] : nullptr;
}

bool Status::passed() const { return !run_ || (run_->settled && !failure()); }

void Status::throw_if_failed() const {
  const std::shared_ptr<Failure> found = failure();
  if (!found) return;
  fail(found->error.code(), found->reported.exchange(true) ? "this tensor depends on work that failed: " : "",
       found->error.what());
}

Status FailureLog::submit(std::shared_ptr<const DataFlow> flow, std::vector<Status> inputs,
                          const std::function<void(std::uint32_t)>& enqueue) {
  const std::scoped_lock lock(mutex_);
  if (next_report_ + flow->reports > max_reports || open_.size() >= max_reports) {
    device_.synchronize();
    close_runs();
  }
  for (const Status& input : inputs) input.throw_if_failed();

  const auto run = std::make_shared<Status::Run>();
  const std::uint32_t first = std::exchange(next_report_, next_report_ + flow->reports);
  open_.push_back({run, std::move(flow), std::move(inputs), first, thread_number()});
  enqueue(first);
  return {run, 0};
}

void FailureLog::settle(const std::function<void()>& wait) {
  const std::scoped_lock lock(mutex_);
  wait();
  close_runs();
}

void FailureLog::settle() {
  settle([&] { device_.synchronize(); });
}

void FailureLog::throw_unreported() {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Status::Failure> first;
  std::erase_if(unreported_, [&](const std::shared_ptr<Status::Failure>& failure) {
    if (failure->thread != thread_number()) return failure->reported.load();
    if (!first && !failure->reported.exchange(true)) first = failure;
    return true;
  });
  if (first) throw Error(first->error);
}

void FailureLog::close_runs() {
  const std::vector<FailedLaunch> failed = device_.take_failures();
  for (const OpenRun& open : open_) {
    // An input that had failed before was refused, so nothing fails without a new failure.
    if (!failed.empty()) propagate(open, failed);
    open.run->settled = true;
  }
  open_.clear();
  next_report_ = 1;
  prints_.flush();
}

void FailureLog::propagate(const OpenRun& open, const std::vector<FailedLaunch>& failed) {
  const DataFlow& flow = *open.flow;
  std::vector<std::shared_ptr<Status::Failure>> by_value(flow.values);
  std::vector<std::shared_ptr<Status::Failure>> by_report(flow.reports);
  for (std::size_t i = 0; i < open.inputs.size(); ++i) by_value[flow.inputs[i]] = open.inputs[i].failure();
  for (const DataFlow::Node& launch : flow.nodes) {
    // What goes wrong in a launch that reads a failed value is only a consequence.
    const auto spoilt = std::ranges::find_if(launch.reads, [&](int value) { return by_value[value] != nullptr; });
    std::shared_ptr<Status::Failure> failure = spoilt == launch.reads.end() ? nullptr : by_value[*spoilt];
    if (!failure && launch.report >= 0) {
      const auto own = std::ranges::find(failed, open.first_report + launch.report, &FailedLaunch::report);
      if (own == failed.end()) continue;
      std::shared_ptr<Status::Failure>& shared = by_report[launch.report];
      if (!shared) {
        shared = std::make_shared<Status::Failure>(own->error, open.thread);
        if (unreported_.size() == most_unreported) unreported_.erase(unreported_.begin());
        unreported_.push_back(shared);
      }
      failure = shared;
    }
    for (const int value : launch.writes) {
      if (!by_value[value]) by_value[value] = failure;
    }
  }
  for (const int value : flow.outputs) open.run->failures.push_back(by_value[value]);
}

}  // namespace tegula::backend
