// Any graph, compiled for a device: programs, and the branches and loops between them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/stages.h"
#include "runtime/program.h"

namespace tegula::runtime {

/// Its members mean what those of `Program` do, and without regions it is one. The host steps the loops. It waits for
/// the device only to read a predicate.
class StagedProgram {
 public:
  StagedProgram(const graph::Graph& graph, const Device& device,
                std::vector<std::shared_ptr<const graph::Storage>> constants = {});

  bool overwrites(int input) const { return whole_ ? whole_->overwrites(input) : written_[input]; }
  /// Infinite if it has regions, since nothing bounds their time.
  double flops() const;
  /// With regions, the memory of the outputs is always its own choice.
  std::vector<std::shared_ptr<graph::Storage>> run(std::span<const graph::Storage> inputs,
                                                   const std::function<void()>& starting = {},
                                                   const RunOptions& options = {});

 private:
  using Slots = std::vector<graph::Storage>;

  struct Routine {
    std::unique_ptr<StagedProgram> program;
    std::vector<int> inputs;  ///< But for constants.
    std::vector<int> outputs;

    void operator()(Slots& slots) const;
  };
  struct Stage : graph::Stage {
    std::vector<Routine> compiled;
  };

  void run(const Stage& stage, Slots& slots) const;
  void scan(const Stage& stage, Slots& slots) const;

  Device device_;
  std::optional<Program> whole_;
  std::vector<Stage> stages_;
  std::vector<std::shared_ptr<const graph::Storage>> constants_;  // By slot.
  std::vector<int> inputs_, outputs_;
  std::vector<bool> written_;
};

}  // namespace tegula::runtime
