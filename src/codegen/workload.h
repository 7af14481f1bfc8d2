// How much work a launch is. A desktop resets a GPU that one submission keeps busy for about two seconds, so whoever
// submits launches divides them by this.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "lang/ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// Estimates a kernel's time from its operations, and from how often its loops run in a block amid the grid. The device
/// is taken to be among the slowest with its number of compute units.
class Workload {
 public:
  Workload() = default;
  Workload(const ir::Kernel& kernel, const Target& target);

  /// A launch, or some of the blocks of one that is too long for a submission.
  struct Part {
    std::int64_t first = 0, end = 0;
    double seconds = 0;
  };
  /// The parts run in order. `grid` is not empty. If it is too large, `blame` begins the error.
  std::vector<Part> divide(const Grid& grid, std::span<const std::uint64_t> scalars, std::string_view blame) const;

  /// A submission holds launches up to this time, or else just one.
  static constexpr double submission_seconds = 0.1;

 private:
  /// An integer or a bool that a loop's bounds depend on.
  struct Term {
    ir::Opcode code = ir::Opcode::load;  ///< A `load` stands for anything that only the run knows.
    Dtype from = int32;
    Dtype to = int32;
    std::int64_t attribute = 0;
    std::vector<int> operands;
  };
  struct Loop {
    std::vector<int> bounds;  ///< The terms of its start, stop and step. The kernel's body has none.
    std::vector<int> sizes;   ///< Those of the axes that its tiles lie along.
    double operations = 0;    ///< In one step, without those of `inner`.
    double repeats = 1;       ///< If it has no bounds.
    std::vector<Loop> inner;
  };
  class Survey;
  class Estimate;

  std::vector<Term> terms_;
  Loop body_;
  int compute_units_ = 1;
  double unit_rate_ = 1e9;  // Operations a second.
};

}  // namespace tegula::codegen
