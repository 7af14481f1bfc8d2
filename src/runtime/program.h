// A graph, compiled for a device.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "device/failure_log.h"
#include "graph/graph.h"
#include "runtime/replayer.h"
#include "tegula/profile.h"

namespace tegula::runtime {

/// What one run of a program may do differently.
struct RunOptions {
  /// For the last launch, in place of those that it was recorded with.
  std::span<const std::uint64_t> scalars;
  /// By output: the memory to write it to. Without a buffer, or where the output takes an input's place, that is the
  /// program's choice.
  std::span<const graph::Storage> destinations;
  /// Whether more runs are likely to follow. From the second such, the pool keeps a run's memory for the next, however
  /// large that is: asking the driver for gigabytes takes milliseconds, during which the device idles.
  bool recurs = false;
};

/// Threads may share it. Between runs it holds no memory but its constants.
class Program {
 public:
  /// `constants` is empty, or has the memory of each input that is the same in every run, and null for the others.
  Program(const graph::Graph& graph, const Device& device,
          std::vector<std::shared_ptr<const graph::Storage>> constants = {});

  /// Whether a run writes over this input of the graph.
  bool overwrites(int input) const;
  /// Of its products.
  double flops() const;

  /// Enqueues the launches on the inputs that are not constants, and gives the memory of each output. An error from
  /// before it calls `starting` has changed no input.
  std::vector<std::shared_ptr<graph::Storage>> run(std::span<const graph::Storage> inputs,
                                                   const std::function<void()>& starting = {},
                                                   const RunOptions& options = {});

 private:
  void replay(std::span<const graph::Storage> buffers, std::span<const std::uint64_t> scalars,
              std::uint32_t first_report);

  Device device_;
  std::vector<std::shared_ptr<const graph::Storage>> constants_;
  std::shared_ptr<const backend::DataFlow> flow_;
  /// Those of the constants that had not passed when it was compiled.
  std::vector<backend::Status> open_constants_;
  std::vector<bool> written_;  // By buffer of the plan.
  std::vector<std::int64_t> allocations_;
  std::vector<int> outputs_;
  bool prints_ = false;
  std::vector<Profile::Launch> descriptions_;

  std::atomic<std::int64_t> recurring_runs_ = 0;
  std::shared_ptr<void> kept_idle_;

  std::mutex mutex_;
  Replayer replayer_;
};

}  // namespace tegula::runtime
