#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "device/device.h"
#include "graph/graph.h"

namespace tegula::runtime {

/// Runs one list of launches again and again, on buffers that may differ each time. It holds those only during a call.
class Replayer {
 public:
  /// An argument of a launch that lies in one of the buffers, so many bytes from its start.
  struct Patch {
    std::size_t argument;
    int buffer;
    std::int64_t origin, begin, end;
  };

  /// With a `report` of 0 or more, the launch reports to the one that is so far behind a run's first.
  void add(backend::Launch launch, std::vector<Patch> patches, int report);
  /// Gives the last launch other scalars, from the next run on.
  void set_last_scalars(std::span<const std::uint64_t> scalars);

  void run(backend::Device& device, std::span<const graph::Storage> buffers, std::uint32_t first_report);
  /// Leaves it to `work` to run them.
  void lend(std::span<const graph::Storage> buffers, std::uint32_t first_report,
            const std::function<void(std::span<const backend::Launch>)>& work);

 private:
  void number_reports(std::uint32_t first_report);
  void with_buffers(std::span<const graph::Storage> buffers, std::span<const std::size_t> launches,
                    const std::function<void()>& work);

  std::vector<backend::Launch> launches_;
  std::vector<std::vector<Patch>> patches_;      // By launch.
  std::vector<std::size_t> all_;                 // The numbers of all launches,
  std::vector<std::vector<std::size_t>> users_;  // and of those that use each buffer.
  std::vector<std::pair<std::size_t, int>> reports_;
  bool has_run_ = false;
  std::unique_ptr<backend::Recording> recording_;
  /// Of the buffers, as an incremental recording has them. Empty until it has, and after a failure.
  std::vector<std::uint64_t> addresses_;
};

}  // namespace tegula::runtime
