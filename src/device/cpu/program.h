// A kernel as the CPU runs it.
#pragma once

#include <cstdint>
#include <vector>

#include "device/cpu/access.h"
#include "device/cpu/frame.h"
#include "device/cpu/loops.h"
#include "device/device.h"
#include "lang/ir.h"

namespace tegula::cpu {

struct Program final : backend::Executable {
  // Where the launch's values go among the scalar registers.
  static constexpr int first_block_id = 0;
  static constexpr int first_grid_size = 3;
  static constexpr int first_parameter = 6;

  Steps steps;
  std::vector<std::uint64_t> scalars;  ///< The registers, with the constants in place.
  int tiles = 0;
  std::int64_t scratch_bytes = 0;
  std::vector<bool> writes;  ///< For each buffer.
  /// Roughly how many operations on elements one block performs. With a loop it is unbounded.
  double work = 0;
};

/// Gives a step to run before a load, a store or an atomic.
using Watcher = std::function<Step(const ir::Op&, const Access&)>;

Program compile(const ir::Kernel& kernel, const InstructionSet& instructions, const Watcher& watcher = {});

/// There is nothing to gain from remembering launches.
class Relaunch final : public backend::Recording {
 public:
  explicit Relaunch(backend::Device& device) : device_(device) {}
  void replay(std::span<const backend::Launch> launches) override { device_.run(launches); }

 private:
  backend::Device& device_;
};

}  // namespace tegula::cpu
